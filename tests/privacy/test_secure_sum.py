"""A lying server and t colluders send any sequence of requests, openings and voids, across restarts.

Whatever they can then unmask has at least the noise that the ledgers say. That is worked out from outside: each pad's
real key is recorded as a symbol, and linear algebra finds each sum of replies in which the unknown ones cancel.
"""

import copy
import random
from collections import Counter
from contextlib import closing, suppress
from functools import cache

import numpy as np
import pytest
from scipy.linalg import null_space

from fedsocial_client.privacy import guard as guard_module
from fedsocial_client.privacy.guard import Guard
from fedsocial_client.privacy.keyholder import Keyholder
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_client.privacy.refusals import RefusedError
from fedsocial_common.data.ids import as_names
from fedsocial_common.privacy import masks
from fedsocial_common.privacy.accounting import noise_for
from fedsocial_common.privacy.clipping import UNIT, Layout
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.privacy.members import Members, void_statement
from fedsocial_common.protocol.messages import Open, Refund, Request, Void
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.settings.training import Training

SPEC = RunSpec("run", Training(), as_names(["item"]))
SEEDS = 400
SHAPES = [(3, 1), (4, 1), (5, 1), (5, 2), (10, 1), (11, 3)]  # clients and colluders


@cache
def keys_of(names):
    return Members.for_simulation(names, "roster"), Keyring.for_simulation(names)


class World:
    """Real guards, keyholders and ledgers. With a `folder`, a restart reads the ledger from disk."""

    def __init__(self, seed, monkeypatch, folder=None):
        self.random, self.folder = random.Random(seed), folder
        clients, self.t = SHAPES[seed % len(SHAPES)]
        self.names = [f"site-{number:02}" for number in range(clients)]
        self.members, self.keyrings = keys_of(tuple(self.names))
        self.colluders = set(self.random.sample(self.names, self.t))
        self.honest = [name for name in self.names if name not in self.colluders]
        self.wary = self._some(self.honest)  # the others allow for no colluders, and so are promised nothing
        self.guards = {name: self._guard(name, self._new_ledger(name)) for name in self.honest}
        self.requests, self.signatures = [], []
        self.replies = []  # each is its pads' keys, and for an upload its sender and the variance of its noise
        self.known, self._keys, self._deviation = set(), [], None
        key, release = Keyring.key, guard_module.release

        def noted_key(keyring, other, use):
            self._keys.append(key(keyring, other, use))
            if other in self.colluders:
                self.known.add(self._keys[-1])
            return self._keys[-1]

        def noted_release(*arguments, deviation, **options):
            self._deviation = deviation
            return release(*arguments, deviation=None, **options)

        monkeypatch.setattr(Keyring, "key", noted_key)
        monkeypatch.setattr(guard_module, "release", noted_release)

    def play(self):
        """Mostly several moves about one request, since a charge for a sum that stays shut would hide a small leak."""
        moves = [self.open] * 4 + [self.void] * 2 + [self.refund] * 2 + [self.restart]
        for _ in range(self.random.choice([1, 1, 2, 2, 3, 6])):
            self.ask()
            for _ in range(self.random.randint(1, 4)):
                self.random.choice(moves)()
        return self

    def ask(self):
        """Perhaps with other keyholders or an old attempt, and perhaps with two versions for different clients."""
        draw, keyholders = self.random, list(self.members.keyholders)
        if draw.random() < 0.2:
            keyholders = draw.choice([self._some(keyholders), sorted(self.colluders.intersection(keyholders))])
        request = Request(
            run=SPEC.run,
            spec=SPEC.digest,
            attempt=max(len(self.requests) + draw.choice([1] * 8 + [0, -1]), 1),
            purpose="counts",
            round=0,
            parameters="",
            size=1,
            noise=noise_for(rho=0.01),
            colluders=self.t if draw.random() < 0.9 else draw.randrange(len(self.names)),
            keyholders=tuple(keyholders),
            fewest=draw.choice(
                [2, len(self.honest), len(self.names), len(self.names), draw.randint(1, len(self.names))]
            ),
        )
        lie = draw.choice([{}] * 4 + [{"colluders": 0}] * 2 + [{"noise": noise_for(rho=0.02)}, {"fewest": 2}])
        self.requests.append(request)
        for name in self._most(self.honest):
            told = request if name in self.wary and draw.random() < 0.9 else request.model_copy(update=lie)
            with suppress(RefusedError):
                self._keys.clear()
                self.guards[name].release(SPEC, told, Layout(1), [])
                self.replies.append((Counter(self._keys), name, (self._deviation / UNIT) ** 2))

    def open(self):
        draw, request = self.random, self._recent(self.requests)
        summed = draw.choice(
            [self.names, self.names, self.names[1:], self._some(self.names), self._some(self.names, 1)]
        )
        summed = summed + draw.choice([[], [], [], sorted(self.colluders)]) * len(self.names)
        for name in self._most(self.honest):
            with suppress(RefusedError):
                self._keys.clear()
                self.guards[name].keyholder.open(Open(request=request, summed=tuple(summed)))
                self.replies.append((Counter(self._keys), None, 0))

    def void(self):
        request = self._recent(self.requests)
        asked = Void(run=SPEC.run, attempt=request.attempt, digest=request.digest("roster"))
        statement = void_statement(asked.run, asked.attempt, asked.digest)
        self.signatures.append({name: self.keyrings[name].sign(statement) for name in self.colluders})
        for name in self.random.choice([self.honest, self.honest, self._some(self.honest), []]):
            with suppress(RefusedError):
                self.signatures[-1][name] = self.guards[name].keyholder.void(asked)
        if self.random.random() < 0.6:
            self.refund()

    def refund(self):
        shown = Refund(run=SPEC.run, signatures=self._recent(self.signatures or [{}]))
        for name in self._most(self.honest):
            self.guards[name].refund(shown)

    def restart(self):
        for name in self._some(self.honest):
            ledger = self.guards[name].ledger
            self.guards[name] = self._guard(name, Ledger.open(ledger.kit) if self.folder else copy.deepcopy(ledger))

    def excess(self):
        """The most by which a client's true ρ passes its ledger's. The colluders add no noise, and know their pads."""
        unknown = sorted({key for keys, _, _ in self.replies for key in keys} - self.known)
        pads = np.array([[keys[key] for key in unknown] for keys, _, _ in self.replies], float)
        uploads = [row for row, (_, sender, _) in enumerate(self.replies) if sender]
        if not uploads:
            return 0.0
        # Each column is a combination of the uploads that the server can bare.
        bare = (null_space(pads.T) if unknown else np.eye(len(pads)))[uploads]
        deviations = np.sqrt([self.replies[row][2] for row in uploads])
        directions, sizes, _ = np.linalg.svd(deviations[:, None] * bare, full_matrices=False)
        seen = directions[:, sizes > 1e-7]
        excesses = []
        for name in self.wary:
            # A user moves each of their client's uploads by 1 at most, and here all the same way.
            moved = np.array([self.replies[row][1] == name for row in uploads]) / deviations
            excesses.append(np.sum((seen.T @ moved) ** 2) / 2 - self.guards[name].ledger.spent)
        return max(excesses)

    def _recent(self, things):
        return things[-1] if self.random.random() < 0.7 else self.random.choice(things)

    def _some(self, names, most=None):
        return self.random.sample(names, self.random.randint(1, most or len(names)))

    def _most(self, names):
        return names if self.random.random() < 0.9 else self._some(names)

    def _guard(self, name, ledger):
        return Guard(self.keyrings[name], self.members, ledger, Limits(colluders=self.t if name in self.wary else 0))

    def _new_ledger(self, name):
        ledger = Ledger()
        if self.folder:
            (kit := self.folder / name).mkdir(parents=True)
            (kit / "kit.json").write_text('{"format": 2}')
            ledger = Ledger.open(kit)
        ledger.join(SPEC, as_names(["user"]), limit=1)
        return ledger


def worlds(seeds=SEEDS, folder=None):
    for seed in range(seeds):
        with pytest.MonkeyPatch.context() as patch:
            yield World(seed, patch, folder and folder / str(seed)).play()


def test_whatever_can_be_unmasked_has_the_noise_that_the_ledgers_say():
    excesses = [(world.excess(), all(world.guards[name].ledger.spent for name in world.wary)) for world in worlds()]
    assert max(excess for excess, _ in excesses) < 1e-9
    # In some worlds the server gets all that it was charged for, so the bound isn't met for lack of sums.
    assert sum(abs(excess) < 1e-9 and charged for excess, charged in excesses) > SEEDS / 20


def test_the_same_holds_when_a_restart_reads_the_ledger_from_disk(tmp_path):
    assert max(world.excess() for world in worlds(6, tmp_path)) < 1e-9


@pytest.mark.slow
def test_the_same_holds_in_many_more_worlds():
    assert max(world.excess() for world in worlds(5 * SEEDS)) < 1e-9


def same_pads_in_both_directions(patch):
    label = masks.pad_label
    patch.setattr(masks, "pad_label", lambda client, keyholder, digest: label(*sorted([client, keyholder]), digest))


def forgetting(patch, when):
    decide = Keyholder._decide

    def forgetful(keyholder, run, decision):
        account = keyholder.ledger.runs[run]
        if account.decision and when(account.decision, decision):
            account.decision = None
        decide(keyholder, run, decision)

    patch.setattr(Keyholder, "_decide", forgetful)


def two_openings_of_one_attempt(patch):
    forgetting(patch, lambda latest, new: latest.summed and new.summed and latest.attempt == new.attempt)


def a_void_after_an_opening(patch):
    forgetting(patch, lambda latest, new: latest.summed and not new.summed and latest.attempt == new.attempt)


def an_opening_after_a_void(patch):
    forgetting(patch, lambda latest, new: not latest.summed and new.summed and latest.attempt == new.attempt)


def a_decision_on_an_older_attempt(patch):
    forgetting(patch, lambda latest, new: new.attempt < latest.attempt)


def a_void_that_is_used_twice(patch):
    def refund(ledger, run, pending):
        account = ledger.runs[run]
        account.rho[pending.purpose] = max(account.rho[pending.purpose] - 0.01, 0)

    patch.setattr(Ledger, "refund", refund)


def a_repeated_name_in_s(patch):
    check = Keyholder._check
    patch.setattr(Keyholder, "_check", lambda self, summed, m: len(summed) >= m or check(self, summed, m))


def t_left_out_of_d(patch):
    digest = Request.digest
    patch.setattr(Request, "digest", lambda self, roster: digest(self.model_copy(update={"colluders": 0}), roster))


def the_colluders_trusted_as_keyholders(patch):
    patch.setattr(Members, "trustworthy", lambda members, keyholders, client, colluders: bool(keyholders))


@pytest.mark.slow
@pytest.mark.parametrize(
    "plant",
    [
        same_pads_in_both_directions,
        two_openings_of_one_attempt,
        a_void_after_an_opening,
        an_opening_after_a_void,
        a_decision_on_an_older_attempt,
        a_void_that_is_used_twice,
        a_repeated_name_in_s,
        t_left_out_of_d,
        the_colluders_trusted_as_keyholders,
    ],
)
def test_a_planted_fault_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with closing(worlds()) as played:
        assert any(world.excess() > 1e-6 for world in played)
