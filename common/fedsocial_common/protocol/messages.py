"""What the server and a client say to each other.

A client's side of it is `Joined`, an `Upload` that carries a `Release`, as a keyholder `Opened` or `Voided`, sealed
`Parcels` if it shares with friends, `Done`, and `Refused`.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Self

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedsocial_common.privacy.masks import Words
from fedsocial_common.privacy.release import Release
from fedsocial_common.store.storage import Arrays

JOIN, TRAIN, INTERIM, FINISH = "query.join", "train", "query.interim", "query.finish"
ROLL_CALL, OPEN, VOID, REFUND = "query.roll_call", "query.open", "query.void", "query.refund"
OFFER_LINKS, OFFER_VECTORS, TAKE_VECTORS = "query.offer_links", "query.offer_vectors", "query.take_vectors"
PROBE, PROBE_WORDS = "(probe)", 4  # the purpose and the size of a release that holds no data, whose sum is zero
_RAW, _NUMBERS = "raw", re.compile(r"\|[biu]1|<[iuf][248]")


class Refusal(StrEnum):
    """Each follows from the request, the client's settings and its ledger's record of this run, never from its data."""

    MODE = "its operator hasn't allowed this privacy mode"
    MODEL = "its operator hasn't allowed this model"
    BUDGET = "this would pass its privacy limit"
    TASK = "its files are not for this task"
    OTHER_RUN = "its run folder belongs to another run"
    NOT_JOINED = "it hasn't joined this run"
    ATTEMPT = "it has already answered this attempt or a later one"
    DECIDED = "it has decided otherwise on this attempt, or on a later one"
    GROUP = "the sum would be of too few clients to hide it, or isn't from its roster"
    KEYHOLDERS = "the keyholders are too few for it to rely on"
    NOISE = "the noise would be too little, or the release too cheap"
    MALFORMED = "it can't read the request"
    FAILED = "it has a fault of its own; see its log"


class Header(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def pack(self, arrays: Mapping[str, NDArray[Any]] | ArrayRecord | None = None) -> RecordDict:
        content, config = RecordDict(), ConfigRecord()
        config[type(self).__name__] = self.model_dump_json()
        content["config"], content["arrays"] = config, record_of(arrays or {})
        return content

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        """Raises KeyError or ValueError if the content is anything else."""
        return cls.model_validate_json(str(_record(content, "config", ConfigRecord)[cls.__name__]))

    @classmethod
    def heads(cls, content: RecordDict) -> bool:
        return cls.__name__ in content.get("config", ())


class Joined(Header):
    """A client's answer to the spec. `attempt` and `spent` are its ledger's record of this run."""

    name: str
    roster: str
    colluders: int = Field(ge=0, lt=2**31)
    attempt: int = Field(ge=0, lt=2**52)
    spent: float = Field(ge=0)
    shares_with_friends: bool


class Request(Header):
    """Asks for one release, and comes with the shared parameters that it needs."""

    run: str
    spec: str  # the hash of the run's settings and catalogue
    attempt: int = Field(ge=1, lt=2**53)  # a
    purpose: str
    round: int = Field(ge=0)
    parameters: str  # their `fingerprint`
    size: int = Field(ge=0, le=2**27)  # in words
    noise: float | None = Field(ge=1e-9, le=1e9)  # σ, over the clipping bound; None is exact
    colluders: int = Field(ge=0, lt=2**31)  # t: a client relies on others' noise, so all allow for what any fears
    keyholders: tuple[str, ...]  # K
    fewest: int = Field(ge=1)  # m, the fewest uploads that may be summed

    def digest(self, roster: str) -> str:
        """D. Pads cancel only among clients who were told the same, and have the same roster."""
        return hashlib.sha256(json.dumps([roster, self.model_dump_json()]).encode()).hexdigest()


class Upload(Header):
    attempt: int

    def carrying(self, release: Release) -> RecordDict:
        return self.pack({"words": release.words})


class Open(Header):
    """Asks a keyholder for its pads over S, the clients whose uploads were `summed`."""

    request: Request
    summed: tuple[str, ...]


class Opened(Header):
    """Comes with the sum of a keyholder's pads, as `words`."""

    attempt: int


class Void(Header):
    """Asks a keyholder never to open an attempt."""

    run: str
    attempt: int = Field(ge=1, lt=2**53)
    digest: str = Field(max_length=64)


class Voided(Header):
    signature: str = Field(max_length=256)


class Refund(Header):
    """Shows a client the keyholders' signatures on a void."""

    run: str
    signatures: dict[str, str]


class Finish(Header):
    """Comes with the shared parameters: the final ones, or those at the end of a stage.

    By purpose, `participation` is the share of the sums that held this client's upload, and `bought` is their ρ.
    """

    spec: str
    rounds: int = Field(ge=0)
    participation: dict[str, float]
    bought: dict[str, float]


class Done(Header):
    """The answer that says nothing."""


class Parcels(Header):
    """Comes with an array of sealed bytes for each other client, or from each."""


class Refused(Header):
    code: Refusal


def invitation(spec_text: str) -> RecordDict:
    return RecordDict({"config": ConfigRecord({"RunSpec": spec_text})})


def spec_text(content: RecordDict) -> str:
    return str(_record(content, "config", ConfigRecord)["RunSpec"])


def record_of(arrays: Mapping[str, NDArray[Any]] | ArrayRecord) -> ArrayRecord:
    """Flower's usual form is an .npy file, whose header takes longer to write and parse than a small array does."""
    if isinstance(arrays, ArrayRecord) and all(array.stype == _RAW for array in arrays.values()):
        return arrays
    record = ArrayRecord()
    for name, given in arrays.items():
        array = given.numpy() if isinstance(given, Array) else given
        record[name] = Array(array.dtype.str, array.shape, _RAW, array.tobytes())
    return record


def record_in(content: RecordDict) -> ArrayRecord:
    record: ArrayRecord = _record(content, "arrays", ArrayRecord)
    return record


def arrays_of(content: RecordDict) -> Arrays:
    """Raises KeyError or ValueError if the content is anything else."""
    return {name: _view(array).copy() for name, array in record_in(content).items()}


def words_of(content: RecordDict) -> Words:
    """Read-only, since they aren't copied. Raises KeyError or ValueError if the content is anything else."""
    words = _view(record_in(content)["words"])
    if words.dtype != np.uint64 or words.ndim != 1:
        raise ValueError("not words")
    return words


def fingerprint(record: ArrayRecord) -> str:
    whole = hashlib.sha256()
    for name, array in sorted(record.items()):
        whole.update(json.dumps([name, array.dtype, array.shape, len(array.data)]).encode())
        whole.update(array.data)
    return whole.hexdigest()


def _record(content: RecordDict, name: str, kind: type) -> Any:
    if not isinstance(record := content[name], kind):
        raise ValueError(f"not a record of {name}")
    return record


def _view(array: Array) -> NDArray[Any]:
    if array.stype != _RAW or not _NUMBERS.fullmatch(array.dtype):
        raise ValueError("not an array")
    return np.frombuffer(array.data, array.dtype).reshape(array.shape)
