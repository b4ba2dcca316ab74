"""Ids are text. Inside the product a column of them is a sorted vocabulary and a position for each row."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Names = NDArray[np.object_]
Positions = NDArray[np.int64]


@dataclass(frozen=True)
class Ids:
    """`names` is sorted by code point and has no repeats; row k holds the id `names[codes[k]]`."""

    names: Names
    codes: Positions

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Ids":
        column = as_names(texts)
        names = as_names(sorted(set(column)))
        return cls(names, positions(column, names))

    @classmethod
    def joined(cls, columns: Sequence["Ids"]) -> "Ids":
        """One column after another."""
        names = as_names(sorted({name for column in columns for name in column.names.tolist()}))
        return cls(names, np.concatenate([column.within(names) for column in columns]))

    def __len__(self) -> int:
        return len(self.codes)

    def texts(self) -> Names:
        return self.names[self.codes]

    def within(self, vocabulary: Names) -> Positions:
        """Each row's position in another vocabulary, or -1."""
        return positions(self.names, vocabulary)[self.codes]

    def take(self, rows: NDArray[np.bool_] | Positions) -> "Ids":
        """Some of the rows, with only the names that they use."""
        codes = self.codes[rows]
        if 8 * len(codes) < len(self.names):  # sorting a few rows is quicker than a pass over all names
            used, codes = np.unique(codes, return_inverse=True)
            return Ids(self.names[used], codes)
        is_used = np.bincount(codes, minlength=len(self.names)) > 0
        return Ids(self.names[is_used], (np.cumsum(is_used) - 1)[codes])


def as_names(texts: Iterable[str]) -> Names:
    return np.array(list(texts), dtype=object)


def positions(names: Names, vocabulary: Names) -> Positions:
    """Where each name stands in the vocabulary, or -1."""
    if len(names) == len(vocabulary) and (names == vocabulary).all():
        return np.arange(len(names))
    index = {name: position for position, name in enumerate(vocabulary.tolist())}
    return np.array([index.get(name, -1) for name in names.tolist()], dtype=np.int64)


def rank_within(groups: Positions) -> Positions:
    """For each row, how many rows before it are of the same group."""
    order, rank = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    sizes = np.bincount(groups)
    rank[order] = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return rank


def keys(names: Names) -> NDArray[np.uint64]:
    """A hash of each id, so that what is drawn for a user never depends on the user's position."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names.tolist())
    return np.frombuffer(digests, "<u8")


def hash_uniform(keys: NDArray[np.uint64], salt: int) -> NDArray[np.float64]:
    """A number in [0, 1) that follows from the key and the salt alone (the SplitMix64 finaliser)."""
    mixed = keys + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53)


def in_use(codes: Positions) -> tuple[Positions, Positions]:
    """As `np.unique(codes, return_inverse=True)`, without sorting."""
    counts = np.bincount(codes)
    used, place = np.flatnonzero(counts > 0), np.empty(len(counts), np.int64)
    place[used] = np.arange(len(used))
    return used, place[codes]
