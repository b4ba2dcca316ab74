"""The files that a command reads, how their rows are understood, and how a simulation divides them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from fedsocial_common.settings.base import Listed, Numbered, Settings, numbers_by_name

MOST_CLIENTS = 10_000
MOST_STRENGTH = 1e15  # so that no sum of strengths overflows

TimeFormat = Literal["day-first", "month-first", "year-first", "spreadsheet", "numbers"]
AsText = Annotated[str, BeforeValidator(str)]  # TOML and Python may give a number or a date


class PublicFiles(Settings):
    """public files"""

    catalogue: Path | None = Field(None, description="the public list of item ids, or of labels, one on each line")
    item_features: Path | None = Field(
        None, description="what is public about items: item, then columns of numbers, words, or words joined by |"
    )
    feature_names: Path | None = Field(None, description="for classification, the public list of feature names")
    start_from: Path | None = Field(None, description="an earlier run whose shared parameters this one starts from")


class RowOptions(Settings):
    """How the rows of DATA, --valid and --test are understood."""

    weights: Numbered = Field((), description="the strength of each kind of `event`, as in view=1,purchase=5")
    missing: AsText | None = Field(None, description="skip the rows that have this in place of a value, such as -1")
    skip_incomplete: bool = Field(False, description="skip the rows that lack a user, an item or a value")
    time_format: TimeFormat | None = Field(None, description="how to read times that could mean two things")

    @field_validator("weights")
    @classmethod
    def _kinds_with_numbers(cls, weights: tuple[str, ...]) -> tuple[str, ...]:
        _by_kind(weights)
        return weights

    @property
    def weight_of_kind(self) -> dict[str, float]:
        """The kinds are in lower case."""
        return _by_kind(self.weights)


class DataFiles(RowOptions):
    """data options"""

    friends: Path | None = Field(None, description="who names whom: user, friend and perhaps client")
    features: Path | None = Field(None, description="for classification, each user's features")
    valid: Path | None = Field(None, description="rows to weigh models on, in place of a held-out slice of DATA")
    columns: Listed[str] | None = Field(None, description="DATA's columns in order, with _ for one to skip")


class Division(Settings):
    """dividing the users"""

    clients: int = Field(
        10, ge=1, le=MOST_CLIENTS, description="how many clients the users are divided among, unless DATA names them"
    )
    partition: Literal["random", "community", "taste"] = Field(
        "random", description="community keeps friends together, and taste makes clients whose users differ"
    )
    sizes: Literal["equal", "zipf"] = Field("equal", description="under zipf, client k has 1/k of the first's users")
    dirichlet: float = Field(
        0.5, ge=1e-3, le=1e6, description="for --partition taste: near 0, each client has one taste; at 100, all mix"
    )


class Simulation(Division):
    """simulation options"""

    test_from: AsText | None = Field(None, description="train on the rows before this date, and test on the rest")


def _by_kind(weights: tuple[str, ...]) -> dict[str, float]:
    return numbers_by_name(weights, noun="kind", example="view=1,purchase=5", most=MOST_STRENGTH)
