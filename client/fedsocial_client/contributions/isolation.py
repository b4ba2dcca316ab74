"""Runs a private pass of the model so that nothing in it ties one user to another: neither an error nor a thread."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from fedsocial_common.privacy.clipping import Terms

log = logging.getLogger("fedsocial")

Users = TypeVar("Users")


def despite_errors(
    contribute: Callable[[Users], Terms], chunks: Iterable[Users], singly: Callable[[Users], Iterable[Users]]
) -> Iterator[Terms]:
    """A chunk that raises is done again user by user. One who raises alone adds nothing, as if a value were NaN.

    The server could choose parameters that raise an error for some users' data only, so it must see none.
    """
    left_out, cause = 0, ""
    for chunk in chunks:
        whole = _tried(contribute, chunk)
        for result in (_tried(contribute, user) for user in singly(chunk)) if isinstance(whole, str) else [whole]:
            if isinstance(result, str):
                left_out, cause = left_out + 1, result
            else:
                yield result
    if left_out:
        log.warning("%d users add nothing to this round, since the model raised %s for them.", left_out, cause)


def _tried(contribute: Callable[[Users], Terms], users: Users) -> Terms | str:
    try:
        with _one_thread():
            return contribute(users)
    except Exception as error:
        return repr(error)  # the error itself would keep the pass's tensors alive


@contextmanager
def _one_thread() -> Iterator[None]:
    """PyTorch divides a sum among its threads by the number of users, and the division changes the rounding."""
    if (threads := torch.get_num_threads()) > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)
