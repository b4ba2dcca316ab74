"""What the operator of a client or a server decides."""

from pathlib import Path

from pydantic import Field, field_validator

from fedsocial_common.settings.base import Listed, Settings


class Sharing(Settings):
    """friends on other clients"""

    share_with_friends: bool = Field(False, description="exchange the vectors of users who name each other")


class Limits(Settings):
    """the client's own limits"""

    max_epsilon: float = Field(4.0, gt=0, le=1e6, description="the most ε that all runs with this kit may cost a user")
    max_delta: float = Field(1e-5, gt=0, lt=1, description="the δ at which that limit is stated")
    colluders: int = Field(1, ge=0, description="how many other clients may be in league with the server")
    allow: Listed[str] = Field((), description="secure, or a package.module:Class that the server may ask for")
    size_class: int | None = Field(
        None,
        ge=1,
        le=2**40,
        description="a power of two: answer as slowly as a site of so many rows (default: the least that DATA fits)",
    )

    @field_validator("size_class")
    @classmethod
    def _power_of_two(cls, size: int | None) -> int | None:
        if size and size.bit_count() != 1:
            raise ValueError(f"give a power of two, such as {1 << size.bit_length()}")
        return size


class Expected(Settings):
    """what the client expects of the run"""

    scale: tuple[float, float] | None = Field(
        None, description="check DATA against this scale before dialling, and join no run with another"
    )
    catalogue: Path | None = Field(None, description="the same for the public list of item ids, or of labels")
    feature_names: Path | None = Field(None, description="the same for the public list of feature names")
    as_is: bool = Field(False, description="take part though DATA seems to be spelt or scaled otherwise than the run")


class Recovery(Settings):
    """when the server is gone for good"""

    finish_now: bool = Field(False, description="dial nobody, and finish with the last parameters that came")


class Waiting(Settings):
    """waiting"""

    patience: float = Field(600.0, gt=0, description="seconds to wait for the other side before giving up")


class Pacing(Settings):
    """rounds"""

    round_timeout: float = Field(120.0, gt=0, description="seconds after which a round goes on without a client")
    quorum: int | None = Field(None, ge=1, description="the fewest clients to go on with (default: more than half)")
    linger: float = Field(60.0, ge=0, description="seconds to wait at the end for absent clients to fetch the model")


class Turnout(Settings):
    """unreliable clients"""

    dropout: float = Field(0.0, ge=0, le=0.5, description="the chance that a client misses an attempt at a release")
    sample: float = Field(1.0, gt=0, le=1, description="the share of the clients that is asked for each release")
