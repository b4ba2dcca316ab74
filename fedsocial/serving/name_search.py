"""Finds users and items by what a person types: best matches first, whatever the case, accents and punctuation."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

import numpy as np

# Letters whose stroke or ligature Unicode doesn't split off, as people type them without it.
_TYPED_AS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "’": "'"}
    | dict.fromkeys(map(chr, range(0x300, 0x370)))  # the combining accents
)
_NAMESAKES = 1000  # how many equal names are looked through for the one that is spelt just as typed


class NameSearch:
    """Among matches of one kind, the order is that of `ids`."""

    def __init__(self, ids: Sequence[str], titles: Mapping[str, str]) -> None:
        titled = [each for each in ids if each in titles] if titles else []
        # An item is found by its title first, and by its id too.
        self._ids = [*ids, *titled]
        self._names = [*(map(titles.get, ids, ids) if titled else ids), *titled]
        folded = _folded("\n".join(map(_single_spaced, self._names)))
        self._spelt, self._bare = _Lines(folded), _Lines(_bare(folded))

    def find(self, typed: str, limit: int) -> list[str]:
        """The ids whose name is what was typed, then starts with it, has a word that does, or holds it anywhere."""
        text = _folded(_single_spaced(typed))
        if not text:
            return list(dict.fromkeys(self._ids[:limit]))
        bare = _bare(text)
        equal = sorted(
            islice(self._spelt.holding(f"\n{text}\n"), _NAMESAKES),
            key=lambda line: (self._names[line] != typed, self._names[line] != typed.strip()),
        )
        lines = chain(
            equal,
            self._bare.holding(f"\n{bare}\n") if bare else (),
            *(self._spelt.holding(before + text) for before in ("\n", " ", "")),
            self._bare.holding(bare) if bare else (),
        )
        found: dict[str, None] = {}
        for line in lines:
            found[self._ids[line]] = None
            if len(found) == limit:
                break
        return list(found)


class _Lines:
    """All names as one text, which `find` goes through many times faster than a loop goes through a list."""

    def __init__(self, lines: str) -> None:
        self._text = f"\n{lines}\n".encode(errors="surrogatepass")
        self._breaks = np.flatnonzero(np.frombuffer(self._text, np.uint8) == ord("\n"))

    def holding(self, text: str) -> Iterator[int]:
        wanted, start = text.encode(errors="surrogatepass"), 0
        while (at := self._text.find(wanted, start)) >= 0:
            line = int(self._breaks.searchsorted(at, "right")) - 1
            yield line
            start = self._breaks[line + 1] + (not text.startswith("\n"))


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _folded(text: str) -> str:
    """Unicode's compatibility caseless form, without accents."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()).translate(_TYPED_AS)


def _bare(text: str) -> str:
    """Without spaces and punctuation, so that `acdc` finds AC/DC."""
    return text.translate({ord(each): None for each in set(text) if unicodedata.category(each)[0] in "PZ"})
