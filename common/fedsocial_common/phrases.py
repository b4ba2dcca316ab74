"""Counts and examples, as messages give them."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(texts: Sequence[str], count: int = 3) -> str:
    """A few short examples for a message."""
    return ", ".join(repr(text[:60]) for text in texts[:count]) + " and others" * (len(texts) > count)
