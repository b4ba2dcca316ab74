"""What the operator of a client or a server decides."""

from pydantic import Field

from fedsocial_common.settings.base import Listed, Settings


class Sharing(Settings):
    """friends on other clients"""

    share_with_friends: bool = Field(False, description="exchange the vectors of users who name each other")


class Limits(Settings):
    """the client's own limits"""

    max_epsilon: float = Field(4.0, gt=0, le=1e6, description="the most ε that all runs with this kit may spend")
    max_delta: float = Field(1e-5, gt=0, lt=1, description="the δ at which that limit is stated")
    colluders: int = Field(1, ge=0, description="how many other clients may be in league with the server")
    allow: Listed[str] = Field((), description="secure, or a package.module:Class that the server may ask for")


class Expected(Settings):
    """what the client expects of the run"""

    scale: tuple[float, float] | None = Field(
        None, description="check DATA against this scale before dialling, and join no run with another"
    )


class Waiting(Settings):
    """waiting"""

    patience: float = Field(600.0, gt=0, description="seconds to wait for the other side before giving up")


class Pacing(Settings):
    """rounds"""

    round_timeout: float = Field(120.0, gt=0, description="seconds after which a round goes on without a client")
    quorum: int | None = Field(None, ge=1, description="the fewest clients to go on with (default: more than half)")
    linger: float = Field(60.0, ge=0, description="seconds to wait at the end for absent clients to fetch the model")
