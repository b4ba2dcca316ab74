"""The largest input that is read. docs/data.md states these."""

from fedsocial_common.errors import InputError

ROWS = 100_000_000
CATALOGUE = 10_000_000
FEATURE_VALUES = 250_000_000
LINE_LENGTH = 1_000_000
ID_LENGTH = 1_000
COPIED_BYTES = 20_000_000_000


def check(name: str, count: int, limit: int, what: str = "rows") -> None:
    if count > limit:
        raise InputError(f"{name} has more {what} than the limit of {limit:,}. Use a part of it.")
