"""Ids are text, so `7`, `7.0` and `007` never match. This finds where they were meant to."""

import logging
import re
import unicodedata

import numpy as np

from fedsocial_common.data.ids import Ids, Names, positions
from fedsocial_common.errors import InputError

log = logging.getLogger("fedsocial")

_BY_CHANCE = 0.05  # of the rows. Where ids are short and their case matters, some do resemble others


def require_same_spelling(ids: Ids, name: str, listed: Names, other: str, role: str) -> None:
    """Refuse a column of which a real share would match the list only if it were spelt otherwise."""
    strangers = np.flatnonzero(positions(ids.names, listed) < 0)
    if not len(strangers):
        return
    spelt = {_loosely(text): text for text in listed.tolist()}
    respelt = [k for k in strangers.tolist() if _loosely(ids.names[k]) in spelt]
    if not respelt:
        return
    rows, example = int(np.bincount(ids.codes, minlength=len(ids.names))[respelt].sum()), ids.names[respelt[0]]
    problem = (
        f"{name} spells {rows:,} of its {len(ids):,} {role} ids otherwise than {other} does, as in "
        f"{ascii(example)[:60]} for {ascii(spelt[_loosely(example)])[:60]}"
    )
    if rows > _BY_CHANCE * len(ids):
        raise InputError(f"{problem}. Ids are text, so write them the same way in both.")
    log.warning("%s. Ids are text, so they don't match.", problem)


def _loosely(text: str) -> str:
    """Without case, padding, leading zeros, a final `.0`, or differences in how Unicode composes a letter."""
    text = unicodedata.normalize("NFKC", text).casefold().strip(" \t'\"")
    return re.sub(r"(?<=\d)[.,]0+$", "", text).lstrip("0")
