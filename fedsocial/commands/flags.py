"""Turns groups of settings into flags, and flags and a TOML file back into settings."""

import argparse
import shlex
import tomllib
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from fedsocial_common.errors import InputError
from fedsocial_common.settings.base import Settings, flag, refuse_unknown

_PLACEHOLDERS = {int: "N", float: "X", Path: "FILE", str: "NAME"}
_OWN_PLACEHOLDERS = {
    "start_from": "RUN",
    "test_from": "DATE",
    "weights": "KIND=NUMBER,...",
    "missing": "VALUE",
    "shares": "PURPOSE=SHARE,...",
    "item": "ID",
}


def add_settings(parser: argparse.ArgumentParser, *groups: type[Settings]) -> None:
    for group in groups:
        section = parser.add_argument_group(group.__doc__)
        for name, field in group.model_fields.items():
            shown = "" if field.default in (None, False, ()) else f" (default: {field.default})"
            section.add_argument(
                flag(name), default=argparse.SUPPRESS, help=f"{field.description}{shown}", **_shape(name, field)
            )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of these settings; flags overrule it")
    parser.set_defaults(groups=groups)


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a table of ratings, plays or labels, a built-in set's name, or - for standard input",
    )


def add_out(parser: argparse.ArgumentParser, placeholder: str = "RUN") -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=placeholder, help="the folder to write")


def add_test(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--test", metavar="FILE|FRACTION", help="rows to score on (default: the held-out slices)")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="the run folder of a client or a simulation")


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["csv", "json"], default="csv", help="of the table (default: csv)")


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Only those that the user gave, all checked."""
    given = {} if arguments.config is None else _read_toml(arguments.config)
    refuse_unknown(given, *arguments.groups)
    for group in arguments.groups:
        given |= {name: getattr(arguments, name) for name in group.model_fields if hasattr(arguments, name)}
        group.pick(given)
    return given


def spelt_out(command: str, arguments: argparse.Namespace, given: dict[str, Any], own: list[Any]) -> str:
    """The command that repeats an experiment, with the settings of any --config as flags, and then its `own`."""
    words = ["fedsocial", command, arguments.data]
    for name, value in ({"test": arguments.test} | given).items():
        if isinstance(value, dict):
            value = [f"{kind}={weight}" for kind, weight in value.items()]
        parts = list(map(str, value)) if isinstance(value, list) else [str(value)]
        if value is True:
            words.append(flag(name))
        elif value is not None and value is not False and parts:
            words += [flag(name), *(parts if name == "scale" else [",".join(parts)])]
    return shlex.join(map(str, [*words, *own, "--out", arguments.out]))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read --config {path} as TOML in UTF-8: {error}") from error
    return {name.replace("-", "_"): value for name, value in table.items()}


def _shape(name: str, field: FieldInfo) -> dict[str, Any]:
    kind = field.annotation
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if kind is bool:
        return {"action": "store_true"}
    if get_origin(kind) is Literal:
        return {"choices": get_args(kind)}
    if kind == tuple[float, float]:
        return {"nargs": 2, "metavar": ("LOW", "HIGH")}
    return {"metavar": _OWN_PLACEHOLDERS.get(name) or _PLACEHOLDERS.get(kind, "NAME,...")}  # type: ignore[arg-type]
