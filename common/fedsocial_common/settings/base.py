"""What every group of settings has in common."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from fedsocial_common.errors import InputError

T = TypeVar("T")
Listed = Annotated[tuple[T, ...], BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)]
# Entries NAME=NUMBER, which TOML and Python may give as a mapping.
Numbered = Annotated[
    Listed[str],
    BeforeValidator(lambda given: [f"{k}={v}" for k, v in given.items()] if hasattr(given, "items") else given),
]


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


def flag(name: str) -> str:
    return ("-" if len(name) == 1 else "--") + name.replace("_", "-")


def numbers_by_name(entries: Iterable[str], *, noun: str, example: str, most: float) -> dict[str, float]:
    """From entries like the `example`'s. The names are in lower case."""
    found = {}
    for entry in entries:
        name, _, text = entry.rpartition("=")
        name = name.strip().lower()
        try:
            number = float(text)
        except ValueError:
            number = float("nan")
        if not name or not abs(number) <= most:
            raise ValueError(f"{entry!r} is not {noun.upper()}=NUMBER. Write it as in {example}")
        if name in found:
            raise ValueError(f"the {noun} {name!r} has two weights")
        found[name] = number
    return found


def refuse_unknown(given: Mapping[str, Any], *groups: type[Settings]) -> None:
    known = [name for group in groups for name in group.model_fields]
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"There is no setting {unknown[0]!r} here. The settings are: {', '.join(known)}.")
