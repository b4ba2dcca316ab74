"""What the server and a client say to each other. A client's side of it is `Joined`, a `Refusal`, an `Upload`
that carries a `Release`, sealed `Parcels` if it shares with friends, and `Done`."""

import hashlib
import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedsocial_common.privacy.release import Release
from fedsocial_common.store.storage import Arrays

JOIN, TRAIN, FINISH = "query.join", "train", "query.finish"
OFFER_LINKS, OFFER_VECTORS, TAKE_VECTORS = "query.offer_links", "query.offer_vectors", "query.take_vectors"
_RAW, _NUMBERS = "raw", re.compile(r"\|[biu]1|<[iuf][248]")


class Refusal(StrEnum):
    """Each follows from the request, the client's settings and its ledger, never from its users' data."""

    MODE = "its operator hasn't allowed this privacy mode"
    MODEL = "its operator hasn't allowed this model"
    BUDGET = "this would pass its privacy limit"
    TASK = "its files are not for this task"
    OTHER_RUN = "its run folder belongs to another run"
    NOT_JOINED = "it hasn't joined this run"
    ATTEMPT = "it has already answered this attempt or a later one"
    GROUP = "the group is too small to hide it, or isn't from its roster"
    NOISE = "the shares of the noise would be too small"
    MALFORMED = "it can't read the request"
    FAILED = "it has a fault of its own; see its log"


class Header(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def pack(self, arrays: Mapping[str, NDArray[Any]] | None = None) -> RecordDict:
        record = ArrayRecord({name: _encoded(array) for name, array in (arrays or {}).items()})
        return RecordDict({"config": ConfigRecord({type(self).__name__: self.model_dump_json()}), "arrays": record})

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        """Raises KeyError or ValueError if the content is anything else."""
        return cls.model_validate_json(str(content.config_records["config"][cls.__name__]))


class Joined(Header):
    """A client's answer to the spec. `attempt` and `spent` are its ledger's account of this run."""

    name: str
    roster: str
    colluders: int = Field(ge=0)
    attempt: int = Field(ge=0, lt=2**53)
    spent: float = Field(ge=0)
    shares_with_friends: bool


class Request(Header):
    """Asks for one release. `noise` is the deviation of the group's noise over the clipping bound; None is exact.

    A client relies on the others' shares of that noise, so all allow for the most `colluders` that any of them fears.
    """

    spec: str
    attempt: int = Field(ge=1, lt=2**53)
    purpose: str
    round: int = Field(ge=0)
    group: tuple[str, ...]
    colluders: int = Field(ge=0)
    noise: float | None = Field(ge=1e-9, le=1e9)


class Upload(Header):
    attempt: int

    def carrying(self, release: Release) -> RecordDict:
        return self.pack({"words": release.words})


class Finish(Header):
    """Comes with the final shared parameters. `groups` has those who made the last release of each purpose."""

    spec: str
    groups: dict[str, tuple[str, ...]]
    rounds: int
    plan: dict[str, float]


class Done(Header):
    """The client has stored the final shared parameters."""


class Parcels(Header):
    """Comes with an array of sealed bytes for each other client, or from each."""


class Refused(Header):
    code: Refusal


def invitation(spec_text: str) -> RecordDict:
    return RecordDict({"config": ConfigRecord({"RunSpec": spec_text})})


def spec_text(content: RecordDict) -> str:
    return str(content.config_records["config"]["RunSpec"])


def arrays_of(content: RecordDict) -> Arrays:
    """Raises ValueError if the content is anything else."""
    return {name: _decoded(array) for name, array in content.array_records["arrays"].items()}


def digest(request: Request, arrays: Arrays) -> bytes:
    """A hash of all that a client was told for one release. Masks cancel only among those told the same."""
    whole = hashlib.sha256(request.model_dump_json().encode())
    for name, array in sorted(arrays.items()):
        whole.update(f"\n{name} {array.dtype.str} {array.shape}\n".encode())
        whole.update(array.tobytes())
    return whole.digest()


def _encoded(array: NDArray[Any]) -> Array:
    """Flower's usual form is an .npy file, whose header takes longer to write and parse than a small array does."""
    return Array(array.dtype.str, array.shape, _RAW, array.tobytes())


def _decoded(array: Array) -> NDArray[Any]:
    if array.stype != _RAW or not _NUMBERS.fullmatch(array.dtype):
        raise ValueError("not an array")
    return np.frombuffer(array.data, array.dtype).reshape(array.shape).copy()
