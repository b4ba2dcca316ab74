"""Every setting, declared once. Flags, the TOML file, the Python API and `flwr run` all come through here."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from fedsocial_common.errors import InputError

T = TypeVar("T")
Listed = Annotated[tuple[T, ...], BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)]
Mode = Literal["private", "secure", "paper"]
Part = Literal["attention", "vectors", "relations", "second-layer", "pseudo-items"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def pick(cls, given: Mapping[str, Any]) -> Self:
        """This group's settings, from among all that were given."""
        try:
            return cls.model_validate({name: value for name, value in given.items() if name in cls.model_fields})
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ")
            value = textwrap.shorten(str(problem["input"]), 200)
            where = f"{flag(str(problem['loc'][0]))} {value}: " if problem["loc"] else ""
            raise InputError(f"{where}{cause}.") from None


class Training(Settings):
    """training options"""

    task: Literal["rating", "ranking", "classification"] = Field("rating", description="what to learn")
    scale: tuple[float, float] | None = Field(None, description="the lowest and the highest rating")
    multi_label: bool = Field(False, description="a user may have several labels")
    model: str = Field(
        "fesog",
        description="fesog, geniepath (the default for classification), geniepath-lazy, fedgnn, fedmf, "
        "or your own as package.module:Class",
    )
    variant: Literal["tuned", "published"] = Field("tuned", description="the model's equations")
    layers: int = Field(2, ge=1, le=32, description="GeniePath's depth")
    heads: int = Field(1, ge=1, le=16, description="GeniePath's attention heads")
    width: int | None = Field(None, ge=1, le=1024, description="the length of a vector (default: by task and mode)")
    without: Listed[Part] = Field((), description="parts to leave out, for an ablation")
    privacy: Mode = Field("private", description="what the server may see")
    epsilon: float = Field(4.0, ge=1e-3, le=1e6, description="the run's privacy budget ε for each user")
    delta: float = Field(1e-5, gt=0, lt=1, description="the δ at which ε is stated")
    runs: int = Field(1, ge=1, le=1000, description="how many runs share that ε equally; this is one of them")
    rounds: int | None = Field(None, ge=1, le=10**6, description="gradient rounds (default: by task and mode)")
    seed: int | None = Field(None, ge=0, lt=2**63, description="fixes the start and, in a simulation, the noise")

    @model_validator(mode="before")
    @classmethod
    def _model_by_task(cls, given: Any) -> Any:
        classifies = isinstance(given, dict) and given.get("task") == "classification"
        return {"model": "geniepath"} | given if classifies else given

    @model_validator(mode="after")
    def _scale_rises(self) -> Self:
        if self.scale is not None and self.scale[0] >= self.scale[1]:
            raise ValueError("--scale takes the lowest rating and then the highest, which must differ")
        return self

    @property
    def private(self) -> bool:
        return self.privacy == "private"


class PublicFiles(Settings):
    """public files"""

    catalogue: Path | None = Field(None, description="the public list of item ids, or of labels, one on each line")
    feature_names: Path | None = Field(None, description="for classification, the public list of feature names")
    start_from: Path | None = Field(None, description="an earlier run whose shared parameters this one starts from")


class DataFiles(Settings):
    """data options"""

    friends: Path | None = Field(None, description="who names whom: user, friend and perhaps client")
    features: Path | None = Field(None, description="for classification, each user's features")
    valid: Path | None = Field(None, description="rows to weigh models on, in place of a held-out slice of DATA")
    columns: Listed[str] | None = Field(None, description="DATA's columns in order, with _ for one to skip")


class Simulation(Settings):
    """simulation options"""

    clients: int = Field(10, ge=1, le=10_000, description="how many clients the users are divided among")
    partition: Literal["random", "community"] = Field("random", description="community keeps friends together")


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


class Hardware(Settings):
    """hardware"""

    device: Literal["cpu", "cuda"] = Field("cpu", description="where the clients' passes run")


class Waiting(Settings):
    """waiting"""

    patience: float = Field(600.0, gt=0, description="seconds to wait for the other side before giving up")


class Pacing(Settings):
    """rounds"""

    round_timeout: float = Field(120.0, gt=0, description="seconds after which a round goes on without a client")
    quorum: int | None = Field(None, ge=1, description="the fewest clients to go on with (default: more than half)")
    linger: float = Field(60.0, ge=0, description="seconds to wait at the end for absent clients to fetch the model")


CLIENT_GROUPS = (DataFiles, Expected, Limits, Sharing, Waiting, Hardware)
SIMULATION_GROUPS = (DataFiles, Training, PublicFiles, Simulation, Sharing)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse_unknown(given: Mapping[str, Any], *groups: type[Settings]) -> None:
    known = [name for group in groups for name in group.model_fields]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"There is no setting {unknown[0]!r} here. The settings are: {', '.join(known)}.")
