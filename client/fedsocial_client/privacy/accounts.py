"""The ledger's record of one run. It doesn't grow with the rounds."""

from dataclasses import dataclass, field
from datetime import date
from typing import Annotated

from pydantic import Field

Rho = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class Pending:
    """The last charge, which a void can still take back."""

    attempt: Count
    digest: str
    keyholders: dict[str, str]  # K, with each one's public key at the time
    purpose: str
    before: Rho | None  # the purpose's ρ without this charge; None for an exact release


@dataclass(frozen=True)
class Decision:
    """A keyholder's. It opened the attempt for the set S whose hash is `summed`, or with None it voided it."""

    attempt: Count
    digest: str
    summed: str | None


@dataclass
class Account:
    """What the run cost each of its admitted `users`. Where they aren't known, that is None, and it cost everyone."""

    attempt: Count
    rho: dict[str, Rho]  # by purpose, with the pending charge
    exact_releases: Count
    began: str = field(default_factory=lambda: date.today().isoformat())
    spec: str = ""
    reserved: Rho = 0
    users: Count | None = None
    closed: bool = True
    voids_left: Count = 0
    pending: Pending | None = None
    decision: Decision | None = None

    @property
    def spent(self) -> float:
        return sum(self.rho.values())
