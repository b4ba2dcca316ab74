"""Work spread over a Ray cluster: the one at an address, or with none, one that is started on this machine."""

import itertools
import logging
import os
import pickle
import socket
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, TypeVar
from unittest.mock import patch

from fedsocial_common.errors import FedsocialError, InputError

try:
    import ray
    from ray import cloudpickle
    from ray.exceptions import RayError, RayTaskError
except ImportError as error:
    raise InputError('--ray needs the extra `ray`. Install it in a clone of fedsocial: pip install ".[ray]"') from error

log = logging.getLogger("fedsocial")

Item = TypeVar("Item")
Result = TypeVar("Result")

_DIAL_SECONDS = 10


@contextmanager
def cluster(address: str | None) -> Iterator[int]:
    """Gives the number of cores."""
    with redirect_stdout(sys.stderr):  # Ray prints its warnings where our tables go
        try:
            _join(address)
            cores, nodes = int(ray.cluster_resources().get("CPU", 0)), sum(node["Alive"] for node in ray.nodes())
            if not cores:
                raise InputError("The Ray cluster has no cores to work on. Add a node with `ray start --address`.")
            log.info("Running on Ray. Nodes: %d. Cores: %d.", nodes, cores)
            yield cores
        finally:
            ray.shutdown()


def store(value: object) -> Any:
    """A reference for `fetch`. Given arrays rather than bytes, Ray would hand them out read-only."""
    return ray.put(cloudpickle.dumps(value))


def fetch(reference: Any) -> Any:
    return pickle.loads(ray.get(reference))


def map_on_ray(function: Callable[[Item], Result], items: Sequence[Item], address: str | None) -> Iterator[Result]:
    """Yields results as they finish. Each item may hold a whole data set, so only a few are handed out ahead."""
    with cluster(address) as cores:
        call: Any = ray.remote(max_retries=1)(lambda item: function(pickle.loads(item)))
        waiting = iter(items)
        running = [call.remote(store(item)) for item in itertools.islice(waiting, 2 * cores)]
        while running:
            [finished], running = ray.wait(running)
            running += [call.remote(store(item)) for item in itertools.islice(waiting, 1)]
            try:
                yield ray.get(finished)
            except RayError as error:
                if isinstance(error, RayTaskError) and isinstance(error.cause, FedsocialError):
                    raise error.cause from None
                raise failed(str(error)) from error


def failed(reason: str) -> FedsocialError:
    return FedsocialError(
        f"A Ray worker failed. Each node needs this version of fedsocial, and enough memory. Ray says:\n{reason}"
    )


def _join(address: str | None) -> None:
    with ExitStack() as meanwhile:
        if address is None:
            # Ray lets anyone who reaches it run code, so it is kept on loopback. The server of its dashboard is left
            # out: even with usage reports off, that one asks the metadata services of clouds where it is running.
            meanwhile.enter_context(patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
            meanwhile.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            meanwhile.enter_context(patch("ray._private.node.Node.start_api_server"))
        else:
            _dial(address)
        meanwhile.enter_context(warnings.catch_warnings(action="ignore", category=FutureWarning))
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError) as error:
            raise FedsocialError(f"Ray didn't start: {error}") from error


def _dial(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    advice = "Give the HOST:PORT that `ray start --head` printed."
    if not (host and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise InputError(f"--ray {address} isn't an address. {advice}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _DIAL_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"--ray {address}: nothing answers there ({error}). {advice}") from error
