"""Rule 5, on a clock that only work and sleep move. `python -m benchmarks.timing` measures it on a real one."""

import itertools
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Message

from fedsocial.simulation.federation import respond_or_raise, simulated_sites
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.made_up import made_up_data
from fedsocial_client.federation import timing
from fedsocial_client.federation.app import answer
from fedsocial_client.federation.timing import Timing, size_class
from fedsocial_common.data.ids import Ids, as_names, hash_uniform, keys
from fedsocial_common.data.records import Links
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Finish, Refusal, Refused, Request
from fedsocial_common.tasks.plan import GRADIENTS
from fedsocial_common.tasks.ranking import GRAM
from fedsocial_common.tasks.registry import task_for
from tests.support import scenario, small_plays, small_ratings

WHOLE = replace(small_ratings(users=40), links=Links.none())
TASK = task_for(scenario(WHOLE).spec)


@pytest.fixture
def clock(monkeypatch):
    """A row costs a second if its item is listed, and a user with such a row five. Hashing the ballast costs one."""
    clock, kind = SimpleNamespace(now=0.0, slept=0.0, worked=0.0), contributor_for("rating")
    build, contribute, embed = kind.__init__, kind.contributions, kind.friend_vectors

    def work(contributor, shared):
        rows = contributor.rows_for_the_clock
        costly = shared.get("listed", np.ones(len(TASK.spec.catalogue), bool))[rows.items.within(TASK.spec.catalogue)]
        seconds = costly.sum() + 5 * len(set(rows.users.codes[costly])) + 0.01 * len(costly)
        clock.now, clock.worked = clock.now + seconds, seconds

    def building(contributor, task, client_data, elsewhere):
        contributor.rows_for_the_clock = client_data.rows
        work(contributor, {})
        build(contributor, task, client_data, elsewhere)

    monkeypatch.setattr(kind, "__init__", building)
    monkeypatch.setattr(kind, "contributions", lambda c, p, shared, r: work(c, shared) or contribute(c, p, shared, r))
    monkeypatch.setattr(kind, "friend_vectors", lambda c, shared: work(c, shared) or embed(c, shared))

    def advance(seconds, asleep=0):
        clock.now, clock.slept = clock.now + seconds, clock.slept + asleep

    times = {"perf_counter": lambda: clock.now, "process_time": lambda: clock.now - clock.slept}
    monkeypatch.setattr(timing, "time", SimpleNamespace(**times, sleep=lambda seconds: advance(seconds, seconds)))
    monkeypatch.setattr(timing, "hashlib", SimpleNamespace(sha256=lambda ballast: advance(1)))
    return clock


def listing(items):
    shared = TASK.initial() | {"listed": np.arange(len(TASK.spec.catalogue)) < items}
    return {name: np.resize(array, TASK.shape(name, shared)) for name, array in shared.items()}


def for_gradients(task, shared, round=0):
    told = messages.record_of({name: shared[name] for name in task.inputs(GRADIENTS)})
    return Request(
        run=task.spec.run,
        spec=task.spec.digest,
        attempt=1,
        purpose=GRADIENTS,
        round=round,
        parameters=messages.fingerprint(told),
        size=task.layout(GRADIENTS, shared).size,
        noise=10,
        colluders=1,
        keyholders=("a",),
        fewest=2,
    ).pack(told)


def times(clock, client_data, shared):
    """Of the answers to each kind of message, and of the sleep in each; and the work on the gradients alone."""
    LocalGrid({})  # Flower makes no message before there is a grid
    site = simulated_sites(TASK, dict.fromkeys("ab", client_data), masked=True, shares_with_friends=True)["a"]
    site.timing, spec, found = Timing(size_class(client_data, 1024)), TASK.spec, []
    final = Finish(spec=spec.digest, rounds=1, participation={}, bought={}).pack(TASK.final(shared))
    asked = {messages.JOIN: messages.invitation(spec.text), messages.TRAIN: for_gradients(TASK, shared)}
    asked |= dict.fromkeys(
        [messages.OFFER_LINKS, messages.OFFER_VECTORS, messages.TAKE_VECTORS, messages.FINISH], final
    )
    for kind, content in asked.items():
        began, slept = clock.now, clock.slept
        assert not messages.Refused.heads(respond_or_raise(site, Message(content, 1, kind)))
        found.append((clock.now - began, clock.slept - slept, clock.worked))
    seconds, asleep, work = zip(*found, strict=True)
    return seconds, asleep, work[1]


@pytest.mark.parametrize("listed", [1, 60])
def test_sites_of_one_class_answer_at_the_same_moment_whoever_has_the_listed_items(clock, listed):
    rows, first = WHOLE.rows, TASK.spec.catalogue[:1]
    sites = [
        WHOLE,
        replace(WHOLE, rows=rows.take(rows.items.codes > 0)),
        replace(WHOLE, rows=rows.take(np.flatnonzero(rows.items.codes == 0)[:1])),
        made_up_data(TASK.spec, [1] * 113, first),
        made_up_data(TASK.spec, [60] * 15),
    ]
    answers, asleep, work = zip(*(times(clock, client_data, listing(listed)) for client_data in sites), strict=True)
    assert max(work) > 100 * min(work)
    assert all(each == pytest.approx(answers[0], abs=2) for each in answers)
    assert np.ptp(asleep, axis=0).max() <= 2


def seconds_held(clock, held, work, listed=60):
    shared = listing(listed)
    hold = held.for_release(TASK, GRADIENTS, {name: shared[name] for name in TASK.inputs(GRADIENTS)})
    began = clock.now
    with hold:
        clock.now += work
    return clock.now - began


def test_an_answer_that_is_late_all_the_same_comes_at_a_whole_number_of_periods(clock):
    seconds = [seconds_held(clock, Timing(1024), work) for work in (0, 100, 2000, 2500)]
    assert np.divide(seconds, seconds[0]) == pytest.approx([1, 1, 2, 2], rel=0.01)


@pytest.mark.parametrize("slowdown", [1.5, 10, 100])
def test_a_server_that_can_slow_the_work_gets_only_a_few_late_answers_even_with_other_sizes(clock, slowdown):
    held = Timing(1024)
    work = slowdown * seconds_held(clock, held, 0)
    late = [
        seconds_held(clock, held, 0, listed) + 2 < seconds_held(clock, held, work, listed) for listed in [60, 59] * 15
    ]
    assert 0 < sum(late) <= np.log(slowdown) / np.log(1.25) + 2
    assert seconds_held(clock, held, 0) < 1.3 * work


@pytest.mark.parametrize("lie", ["users", "core", "count"])
def test_a_server_cannot_have_the_time_measured_on_parameters_that_make_little_work(monkeypatch, lie):
    """It would then send others of the same sizes, and see whether the answer is late. Time is counted in terms."""
    task = task_for(scenario(WHOLE, task="ranking").spec)
    purpose, places = GRADIENTS if lie == "users" else GRAM, np.arange(len(task.spec.catalogue))
    honest = task.initial() | {"listed": places < 20, "core": places < 20, "count": np.float32(1 + 0 * places)}
    honest["vectors"] = np.ones((20, 8), np.float32)
    lies = {"users": np.array([1e12]), "core": places >= len(places) - 20, "count": np.float32(np.nan * places)}
    work, held = [0], []

    def counting(parts, layout, clip):
        for part in parts:
            work[0] += len(part.dense) if purpose == GRADIENTS else np.isfinite(part.left.data).sum()

    monkeypatch.setattr(timing, "bounded_sum", counting)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: work[0], process_time=lambda: work[0]))
    monkeypatch.setattr(Timing, "_held", lambda _, kind, cost, spare: held.append(cost.seconds))
    for told in [honest], [honest | {lie: lies[lie]}, honest]:
        site = Timing(1024)
        for shared in told:
            site.for_release(task, purpose, {name: shared[name] for name in task.inputs(purpose)})
    assert held[-1] == held[0] > 30


@pytest.mark.parametrize(
    ("task", "size", "users", "arranged"),
    [
        *(("ranking", size, users, list) for size, users in ((2**10, 1e6), (2**10, 6e7), (2**14, 6e7))),
        *((task, 2**10, 1, lambda names: names[::-1]) for task in ("rating", "ranking")),
        *((task, 2**10, 1, lambda names: ["again"] * 300 + names + ["again"]) for task in ("rating", "ranking")),
    ],
)
def test_no_catalogue_or_round_makes_work_for_a_real_user_and_none_for_the_made_up(
    monkeypatch, task, size, users, arranged
):
    """The server lists one user's items, and picks a round that draws that user. Time is counted in users' terms."""
    whole = small_plays(users=40, timed=True) if task == "ranking" else WHOLE
    spec, rows = scenario(whole, task=task).spec, whole.rows
    task = task_for(replace(spec, catalogue=as_names(arranged(spec.catalogue.tolist()))))
    busiest = np.bincount(rows.users.codes).argmax()
    listed = np.isin(task.spec.catalogue, rows.items.texts()[rows.users.codes == busiest])
    shared = task.initial() | {"listed": listed, "users": np.array([float(users)])}
    shared["vectors"] = np.ones(task.shape("vectors", shared), np.float32)
    key = keys(rows.users.names[[busiest]])
    round = next(salt for salt in itertools.count() if hash_uniform(key, salt)[0] < 6000 / users)
    kind, work, holds = contributor_for(spec.settings.task), [0], []
    contribute = kind.contributions

    def counting(*arguments):
        for part in contribute(*arguments):
            work[0] += len(part.dense)
            yield part

    monkeypatch.setattr(kind, "contributions", counting)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: work[0], process_time=lambda: work[0]))
    monkeypatch.setattr(
        Timing, "_held", lambda _, kind, cost, spare: holds.append((cost.seconds, work[0])) or nullcontext()
    )
    LocalGrid({})  # Flower makes no message before there is a grid
    site = simulated_sites(task, dict.fromkeys("ab", whole), masked=True)["a"]
    site.task, site.timing = None, Timing(size)
    joined = answer(site, Message(messages.invitation(task.spec.text), 1, messages.JOIN))
    if Refused.heads(joined):
        assert Refused.unpack(joined).code is Refusal.MALFORMED and "again" in task.spec.catalogue
        assert not site.guard.ledger.runs
    else:
        respond_or_raise(site, Message(for_gradients(task, shared, round), 1, messages.TRAIN))
        held, before = holds[-1]
        assert 0 < work[0] - before <= held


@pytest.mark.parametrize("kind", [messages.JOIN, messages.OFFER_LINKS])
def test_a_message_that_costs_nothing_makes_no_further_pass_over_the_data(kind):
    LocalGrid({})  # Flower makes no message before there is a grid
    site, passes = simulated_sites(TASK, dict.fromkeys("ab", WHOLE))["a"], []
    site.timing = SimpleNamespace(for_joining=lambda task: passes.append(task) or nullcontext())
    final = Finish(spec=TASK.spec.digest, rounds=1, participation={}, bought={}).pack(TASK.initial())
    respond_or_raise(site, Message(messages.invitation(TASK.spec.text), 1, messages.JOIN))
    for spaces in 1, 2:
        again = messages.invitation(TASK.spec.text + " " * spaces)
        respond_or_raise(site, Message(again if kind == messages.JOIN else final, 1, kind))
    assert len(passes) == 1


def test_links_and_rows_to_weigh_on_count_toward_the_class():
    large, names = made_up_data(TASK.spec, [10] * 200), Ids.of(map(str, range(5000)))
    links = Links(Ids.of(["ann"] * 5000), names, Ids.of([""] * 5000))
    assert size_class(replace(WHOLE, links=links), None) == 8192
    assert size_class(replace(WHOLE, valid=large.rows), None) == 4096


def test_the_class_is_a_power_of_two_that_the_operator_may_raise():
    large = made_up_data(TASK.spec, [10] * 200)
    assert [size_class(WHOLE, None), size_class(large, None), size_class(large, 2**20)] == [1024, 4096, 2**20]
