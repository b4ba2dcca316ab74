"""Whom the server asks for a release: the uploaders, the keyholders K, the colluders t and the fewest uploads m."""

import math
import statistics
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from fedsocial_server.attendance import Attendance

_REMEMBERED = 7  # attempts whose turnout sets m
# m is this many deviations under the expected turnout. More would add noise, and fewer would add free retries.
_CAUTION = 1.0
_STRAYS = 0.01  # so many more of the clients may drop out without a retry
_MISSES_BEFORE_A_REST = 3


@dataclass(frozen=True)
class Group:
    uploaders: list[str]
    keyholders: list[str]
    colluders: int
    fewest: int


@dataclass
class Groups:
    """`sample` is the share of the clients that is asked each time."""

    attendance: Attendance
    quorum: int
    sample: float = 1.0
    seed: int | None = None
    lone_exact_sums: bool = False  # a simulation may have one client, which is centralised training
    misses: Counter[str] = field(default_factory=Counter)  # in a row

    def __post_init__(self) -> None:
        self._missed_shares = deque([0.0], _REMEMBERED)
        self._attempts, self._rest_until = 0, dict[str, int]()
        self._random = np.random.default_rng(self.seed)

    def for_release(self, uploaders: Collection[str], keyholders: Collection[str], *, exact: bool) -> Group | None:
        """None if there are too few. A client that keeps missing rests for twice as long each time, if it can."""
        resting = {name for name, until in self._rest_until.items() if until > self._attempts}
        for spared in (resting, set()) if resting else (resting,):
            group = self._feasible(set(uploaders) - spared, set(keyholders) - spared, exact, self.quorum)
            if group is not None:
                asked = self._sampled(group.uploaders, group.fewest)
                least = max(group.fewest, min(self.quorum, len(asked)) if self.sample == 1 else 0)
                return Group(asked, group.keyholders, group.colluders, max(len(asked) - self._slack(len(asked)), least))
        return None

    def for_trial(self, uploaders: Collection[str], keyholders: Collection[str]) -> Group | None:
        """Its sum is thrown away, so the noise of a small m does no harm."""
        return self._feasible(set(uploaders), set(keyholders), exact=False, quorum=1)

    def note(self, asked: Collection[str], keyholders: Collection[str], missed: Collection[str]) -> None:
        """`missed` are those whose upload didn't come, or who weren't there to open."""
        self._attempts += 1
        self._missed_shares.append(sum(name in missed for name in asked) / len(asked))
        for name in {*asked, *keyholders}:
            self.misses[name] = self.misses[name] + 1 if name in missed else 0
            if self.misses[name] >= _MISSES_BEFORE_A_REST:
                self._rest_until[name] = self._attempts + 2 ** (self.misses[name] - _MISSES_BEFORE_A_REST)

    def _feasible(self, uploaders: set[str], keyholders: set[str], exact: bool, quorum: int) -> Group | None:
        """With the largest t that works, so that a wary client is left out only if it would stop the others."""
        members, joined = self.attendance.members, self.attendance.joined
        present = sorted(keyholders & members.keyholders.keys() & joined.keys())
        fears = {name: joined[name].colluders for name in sorted(uploaders & joined.keys())}
        for colluders in sorted(set(fears.values()), reverse=True):
            # K must stay trustworthy without any one member, so that the rest can void when one has gone.
            for_all = members.trustworthy(present[1:], client="", colluders=colluders)
            asked = [name for name, fear in fears.items() if fear <= colluders and (for_all or name in present)]
            least = members.least_uploads(exact=exact and not self.lone_exact_sums, colluders=colluders)
            if len(asked) >= max(least, quorum):
                return Group(asked, present, colluders, least)
        return None

    def _sampled(self, names: list[str], least: int) -> list[str]:
        if self.sample == 1:
            return names
        chosen = self._random.choice(len(names), max(round(self.sample * len(names)), least), replace=False)
        return [names[place] for place in sorted(chosen)]

    def _slack(self, asked: int) -> int:
        """How many may drop out. The median of the last shares that did is not misled by one outage."""
        share = statistics.median_low(self._missed_shares)
        expected = asked * share + _CAUTION * math.sqrt(asked * share * (1 - share))
        return round(expected) + int(_STRAYS * asked)
