"""How a client says no."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.protocol.messages import Refusal


class RefusedError(FedsocialError):
    """The server gets the `code` alone. The message is for the client's operator."""

    def __init__(self, code: Refusal, message: str) -> None:
        super().__init__(message)
        self.code = code
        if code in (Refusal.TASK, Refusal.OTHER_RUN):
            self.exit_status = InputError.exit_status


@contextmanager
def reading(what: str) -> Iterator[None]:
    """For a block that looks at what the server sent, and never at the users' data."""
    try:
        yield
    except (InputError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise RefusedError(
            Refusal.MALFORMED,
            f"The server's {what} is malformed ({cause[:200]!r}), and this client spent nothing on it. Check that "
            "both sites have the same version of fedsocial, then give the same command again.",
        ) from error
