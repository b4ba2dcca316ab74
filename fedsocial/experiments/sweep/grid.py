"""From `--vary` to the points of a sweep's grid, each checked before anything runs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedsocial_common.errors import InputError
from fedsocial_common.settings.base import refuse_unknown
from fedsocial_common.settings.groups import SIMULATION_GROUPS
from fedsocial_common.settings.idle import idle_settings, refuse_idle

Values = dict[str, Any]

MOST_RUNS = 10_000
_JOINED = ("without", "columns", "scale", "weights", "shares")  # their own commas would part the values


def read_varied(options: Sequence[str]) -> dict[str, list[Any]]:
    """Each option is `NAME=VALUE,...`. A value of several parts joins them with `+`, and `none` is the default."""
    varied: dict[str, list[Any]] = {}
    for option in options:
        name, _, texts = option.partition("=")
        name = name.strip().replace("-", "_")
        refuse_unknown({name: None}, *SIMULATION_GROUPS)
        if not all(text.strip() for text in texts.split(",")):
            raise InputError(f"--vary {option} lacks a value. Write it as in --vary epsilon=1,2,4.")
        if name in varied:
            raise InputError(f"--vary names {name} twice. Give all its values at once.")
        varied[name] = [_value(name, text.strip()) for text in texts.split(",")]
        if len(set(varied[name])) < len(varied[name]):
            raise InputError(f"--vary {option} has a value twice. For repeats, use --repeats.")
    return varied


def grid(varied: dict[str, list[Any]], given: Mapping[str, Any], repeats: int) -> list[Values]:
    """Every combination. Where ε is varied, so is the mode: `secure` is added, as what no noise would give.

    Where a setting would change nothing, as ε does under `secure`, one point with None stands for all its values.
    """
    if repeats < 1:
        raise InputError(f"--repeats {repeats}: ask for at least one.")
    if (runs := math.prod(map(len, varied.values())) * repeats) > MOST_RUNS:
        raise InputError(f"That is {runs:,} runs, and the limit is {MOST_RUNS:,}. Vary less, or repeat less.")
    if "seed" in varied and repeats > 1:
        raise InputError("Repeats count up from the seed, so those of a varied seed would overlap. Give --repeats 1.")
    points = _combinations(varied)
    refuse_idle(*({**given, **values} for values in points))
    if "epsilon" in varied:
        added = [] if "start_from" in {*given, *varied} else ["secure"]  # a run starts only from one of its own mode
        others = dict.fromkeys([*varied.get("privacy", []), *added]).keys() - {"private"}
        points = _combinations(varied | {"privacy": ["private"]})
        points += _combinations(varied | {"privacy": sorted(others, reverse=True)})
    merged = [values | dict.fromkeys(idle_settings({**given, **values}).keys() & values.keys()) for values in points]
    return list({repr(values): values for values in merged}.values())


def as_words(values: Values) -> Values:
    """As `--vary` takes them, and fit for JSON and a table."""
    return {name: _word(value) for name, value in values.items()}


def _word(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return "+".join(map(str, value)) or "none"
    return str(value) if isinstance(value, Path) else value


def _value(name: str, text: str) -> Any:
    [group] = [group for group in SIMULATION_GROUPS if name in group.model_fields]
    given = {} if text == "none" else {name: text.split("+") if name in _JOINED else text}
    return getattr(group.pick(given), name)


def _combinations(varied: dict[str, list[Any]]) -> list[Values]:
    return [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]
