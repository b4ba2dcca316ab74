"""Drop-outs, restarts and garbage, at every step of the secure sum."""

import itertools

import numpy as np
import pytest

from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.partition import divide
from fedsocial_common.errors import FedsocialError
from fedsocial_common.privacy.accounting import cost_of
from fedsocial_common.privacy.clipping import Contributions, Layout
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Joined, Open, Opened, Request, Upload
from fedsocial_common.settings.deployment import Turnout
from fedsocial_common.store import storage
from fedsocial_common.tasks.plan import GRADIENTS, Stage
from fedsocial_common.tasks.registry import task_for
from fedsocial_server.attendance import Attendance
from fedsocial_server.blame import culprits
from fedsocial_server.checkpoints import Checkpoints
from fedsocial_server.steps import Steps
from tests.harness.in_process import Deployment
from tests.support import scenario, small_ratings

USABLE = pytest.approx(0.98)


def is_release(message, kind=messages.TRAIN):
    """Whether the message is of this kind, and about more than a probe."""
    if message.metadata.message_type != kind:
        return False
    request = Request.unpack(message.content) if kind == messages.TRAIN else Open.unpack(message.content).request
    return request.purpose != messages.PROBE


def garbled(reply):
    header = Upload if Upload.heads(reply.content) else Opened
    words = np.random.default_rng().integers(2**64, size=len(messages.words_of(reply.content)), dtype=np.uint64)
    reply.content = header.unpack(reply.content).pack({"words": words})
    return reply


def assert_nothing_lost(deployment, summary):
    assert (summary["rounds"], summary["shortened"]) == (2, False)
    assert "lost" not in summary["privacy"]["plan"]
    assert summary["privacy"]["rho"] / deployment.budget == USABLE
    assert max(deployment.shares_spent().values()) == USABLE


@pytest.mark.parametrize("kind", [messages.TRAIN, messages.ROLL_CALL, messages.OPEN, messages.VOID, messages.REFUND])
def test_every_third_message_or_reply_of_a_site_is_lost_and_no_budget_with_it(tmp_path, kind):
    deployment, counts = Deployment(tmp_path), {kind: itertools.count(), messages.TRAIN: itertools.count()}

    def meddle(name, message, answer):
        turn = next(counts[sort]) if name == "client-2" and (sort := message.metadata.message_type) in counts else 0
        return answer() if turn % 3 != 1 else (answer() and None if turn % 2 else None)

    deployment.meddle = meddle
    summary = deployment.run(patience=30)
    assert_nothing_lost(deployment, summary)
    assert summary["voids"] > 0
    assert all(share <= 0.98 + 1e-9 for share in deployment.shares_spent().values())


def restarted_at(folder, moment, monkeypatch):
    """The server dies at its `moment`-th message or checkpoint, and one copy of its checkpoint is destroyed."""
    deployment, moments, save = Deployment(folder, rounds=2), itertools.count(), Checkpoints.save

    def tick():
        if next(moments) == moment:
            raise KeyboardInterrupt

    def meddle(name, message, answer):
        tick()
        # One upload is lost, so that there are voids to interrupt.
        lost = is_release(message) and name == "client-3" and Request.unpack(message.content).attempt == 3
        reply = answer()
        return None if lost else reply

    deployment.meddle = meddle
    monkeypatch.setattr(Checkpoints, "save", lambda checkpoints, progress: (tick(), save(checkpoints, progress)))
    try:
        deployment.run()
    except KeyboardInterrupt:
        if len(copies := sorted(folder.glob("server/checkpoint-*"))) == 2:
            copies[moment % 2].write_bytes(b"")
        assert_nothing_lost(deployment, deployment.run())
        assert list(deployment.shares_spent().values()) == [USABLE] * 3
        return True
    finally:
        monkeypatch.undo()
    return False


@pytest.mark.parametrize("step", [31, pytest.param(1, marks=pytest.mark.slow)])
def test_a_server_that_dies_at_any_moment_loses_no_budget(tmp_path, monkeypatch, step):
    for moment in itertools.count(0, step):
        if not restarted_at(tmp_path / str(moment), moment, monkeypatch):
            break
    assert moment > 100


def test_three_sites_go_on_when_one_is_down_and_it_is_refunded_when_it_is_back(tmp_path):
    deployment = Deployment(tmp_path)

    def vanish(name, message, answer):
        reply = answer()
        if name == "client-1" and is_release(message):
            deployment.away.add(name)
        return reply

    deployment.meddle = vanish
    assert_nothing_lost(deployment, deployment.run())
    assert deployment.shares_spent()["client-1"] > 0
    deployment.away.clear()
    deployment.run()
    assert deployment.shares_spent()["client-1"] == 0
    assert set(deployment.sites["client-1"].outcome.participation.values()) == {0}
    assert set(deployment.sites["client-2"].outcome.participation.values()) == {1}


def test_a_keyholder_that_vanishes_in_mid_opening_costs_at_most_a_quarter_and_the_summaries_say_so(tmp_path):
    deployment, costs = Deployment(tmp_path), []

    def vanish(name, message, answer):
        if name == "client-1" and is_release(message, messages.OPEN):
            costs.append(cost_of(noise=Open.unpack(message.content).request.noise) / deployment.budget)
            if costs[-1] > 0.15:
                return deployment.away.add(name)
        return answer()

    deployment.meddle = vanish
    summary = deployment.run()
    plan = summary["privacy"]["plan"]
    assert plan["lost"] == pytest.approx(costs[-1]) and max(costs) <= 0.25
    assert sum(plan.values()) == pytest.approx(1)
    assert (summary["rounds"], list(summary["clients_left_out"])) == (2, ["client-1"])
    bought = sum(deployment.sites["client-2"].final.finish.bought.values()) / deployment.budget
    assert bought == pytest.approx(deployment.shares_spent()["client-2"] - plan["lost"])


@pytest.mark.parametrize(
    ("culprit", "kinds", "in_probes"),
    [
        ("client-1", [messages.TRAIN], True),
        ("client-1", [messages.OPEN], False),
        ("client-9", [messages.TRAIN], True),
        ("client-9", [messages.TRAIN], False),
    ],
)
def test_a_site_that_sends_garbage_is_found_and_left_out_and_the_run_goes_on(tmp_path, culprit, kinds, in_probes):
    deployment = Deployment(tmp_path, clients=11)
    assert (culprit in deployment.roster.keyholders) == (culprit == "client-1")

    def meddle(name, message, answer):
        kind = message.metadata.message_type
        spoils = name == culprit and kind in kinds and (in_probes or is_release(message, kind))
        return garbled(answer()) if spoils else answer()

    deployment.meddle = meddle
    summary = deployment.run()
    assert (summary["rounds"], list(summary["clients_left_out"])) == (2, [culprit])
    assert summary["privacy"]["plan"].get("lost", 0) <= (0 if in_probes else 0.25)
    assert {point["clients"] for point in summary["history"]} == {10}
    assert all(np.abs(array).max() < 1e4 for array in deployment.sites[culprit].outcome.shared.values())


@pytest.mark.parametrize("bad", [[], [0], [7], [0, 1], [8], [999], [3, 500, 501]])
def test_the_search_finds_every_culprit_and_no_other_in_few_trials(bad):
    names, trials = [f"{number:03}" for number in range(1000)], []

    def sound(uploaders, keyholders):
        trials.append(uploaders)
        return all(names[number] not in (*uploaders, *keyholders) for number in bad)

    assert sorted(culprits(names, names[:8], sound)) == [names[number] for number in bad]
    assert len(trials) <= 10 + 22 * len(bad)


def test_exact_sums_are_never_halved_and_an_impossible_one_is_never_applied(tmp_path):
    deployment, groups = Deployment(tmp_path, clients=5, privacy="secure"), []

    def meddle(name, message, answer):
        if is_release(message, messages.OPEN):
            groups.append(len(Open.unpack(message.content).summed))
        return garbled(answer()) if name == "client-2" and is_release(message) else answer()

    deployment.meddle = meddle
    with pytest.raises(FedsocialError, match="3 sums in a row were spoilt"):
        deployment.run()
    assert set(groups) == {5}
    np.testing.assert_equal(Checkpoints(tmp_path / "server").latest().shared, deployment.task.initial())


@pytest.mark.parametrize("times", [1, 99])
def test_an_update_that_is_not_finite_is_never_applied_or_stored(tmp_path, monkeypatch, times):
    deployment, faults = Deployment(tmp_path), iter(range(times))
    update, write = deployment.task.server_update, storage.encode_arrays

    def overflowing(step, shared, total):
        spoilt = step.stage.purpose == GRADIENTS and next(faults, None) is not None
        return update(step, shared, total) | ({"weights": shared["weights"] + np.inf} if spoilt else {})

    monkeypatch.setattr(deployment.task, "server_update", overflowing)
    monkeypatch.setattr(storage, "encode_arrays", lambda a, f: write(a, f) if storage.all_finite(a) else pytest.fail())
    if times == 1:
        assert deployment.run()["privacy"]["plan"]["lost"] > 0
    else:
        with pytest.raises(FedsocialError, match="in a row were spoilt"):
            deployment.run()


@pytest.mark.parametrize("lie", [{"spent": 1e300}, {"attempt": 2**52 - 1}, {"attempt": 2**52 - 1, "spent": 1.0}])
def test_one_client_that_lies_about_its_ledger_changes_nothing(tmp_path, lie):
    deployment = Deployment(tmp_path)

    def meddle(name, message, answer):
        reply = answer()
        if name == "client-1" and Joined.heads(reply.content):
            reply.content = Joined.unpack(reply.content).model_copy(update=lie).pack()
        return reply

    deployment.meddle = meddle
    assert_nothing_lost(deployment, deployment.run())
    assert deployment.federation.progress.journal.attempts < 20


def test_a_server_that_has_lost_both_checkpoints_goes_on_within_what_the_ledgers_have_left(tmp_path):
    deployment = Deployment(tmp_path)

    def stop(name, message, answer):
        if is_release(message) and Request.unpack(message.content).attempt == 5:
            raise KeyboardInterrupt
        return answer()

    deployment.meddle = stop
    with pytest.raises(KeyboardInterrupt):
        deployment.run()
    for file in tmp_path.glob("server/checkpoint-*"):
        file.unlink()
    deployment.meddle = lambda name, message, answer: answer()
    summary = deployment.run()
    assert summary["rounds"] == 2 and summary["privacy"]["plan"]["lost"] > 0.2
    assert list(deployment.shares_spent().values()) == [pytest.approx(1)] * 3


@pytest.mark.parametrize("probes_too", [False, True])
def test_of_two_sites_one_sends_garbage_and_the_third_is_waited_for_to_tell_which(tmp_path, monkeypatch, probes_too):
    deployment, wait_until = Deployment(tmp_path), Attendance.wait_until

    def meddle(name, message, answer):
        asked = message.metadata.message_type == messages.TRAIN if probes_too else is_release(message)
        return garbled(answer()) if name == "client-1" and asked else answer()

    def back_once_it_alone_is_waited_for(attendance, ready, seconds, awaited):
        deployment.away -= awaited if awaited == {"client-3"} else set()
        return wait_until(attendance, ready, seconds, awaited)

    monkeypatch.setattr(Attendance, "wait_until", back_once_it_alone_is_waited_for)
    deployment.meddle, deployment.away = meddle, {"client-3"}
    summary = deployment.run()
    assert (summary["clients_left_out"].keys(), summary["rounds"]) == ({"client-1"}, 2)
    assert summary["privacy"]["plan"].get("lost", 0) < 0.011


def test_a_site_that_drops_out_of_the_search_for_garbage_costs_no_second_release(tmp_path):
    deployment, trials = Deployment(tmp_path), itertools.count()

    def meddle(name, message, answer):
        is_trial = is_release(message) and Request.unpack(message.content).noise > 100
        if name == "client-3" and is_trial and next(trials) < 8:
            return None
        return garbled(answer()) if name == "client-1" and is_release(message) else answer()

    deployment.meddle = meddle
    summary = deployment.run(patience=30)
    assert summary["clients_left_out"].keys() == {"client-1"} and summary["privacy"]["plan"]["lost"] < 0.015


def simulated(monkeypatch, clients, turnout, **given):
    """The federation, its sites, and for each release its variance in units of the σ² that was asked for."""
    made, variances, take = scenario(small_ratings(users=clients), clients=clients, **given), [], Steps._take

    def noted(steps, step, found):
        variances.append(found.noise**2 * 2 * found.rho)
        take(steps, step, found)

    monkeypatch.setattr(Steps, "_take", noted)
    sites = simulated_sites(task := task_for(made.spec), divide(made.whole, made.simulation, 0))
    for site in sites.values():
        site.enrol().contributions = lambda purpose, shared, salt: []
    return federate(task, sites, turnout=turnout), sites, variances


@pytest.mark.parametrize(
    ("clients", "rounds"),
    [(50, 20), pytest.param(50, 200, marks=pytest.mark.slow), pytest.param(300, 40, marks=pytest.mark.slow)],
)
def test_with_a_tenth_dropping_out_no_budget_is_lost_and_a_sum_has_little_more_noise(monkeypatch, clients, rounds):
    federation, sites, variances = simulated(monkeypatch, clients, Turnout(dropout=0.1), rounds=rounds)
    summary = federation.summary()
    assert (summary["rounds"], summary["privacy"]["plan"]["reserve"]) == (rounds, pytest.approx(0.02))
    assert summary["voids"] > 0 and 1 < min(variances) <= max(variances) <= 1.3
    assert np.mean([site.outcome.participation[GRADIENTS] for site in sites.values()]) == pytest.approx(0.9, abs=0.03)
    for site in sites.values():
        assert site.guard.ledger.spent == pytest.approx(sum(site.final.finish.bought.values()))


@pytest.mark.parametrize(
    ("clients", "dropout", "sample"), [(1, 0.5, 1), (3, 0.5, 1), (12, 0.4, 1), (20, 0, 0.25), (20, 0.2, 0.01)]
)
def test_far_from_the_defaults_every_round_is_still_made_and_a_seed_repeats_it(monkeypatch, clients, dropout, sample):
    runs = [simulated(monkeypatch, clients, Turnout(dropout=dropout, sample=sample))[0] for _ in range(2)]
    assert runs[0].summary() == runs[1].summary()
    assert (runs[0].summary()["rounds"], runs[0].summary()["privacy"]["plan"]["reserve"]) == (3, pytest.approx(0.02))
    if not dropout:
        assert {point["clients"] for point in runs[0].summary()["history"]} == {5}


@pytest.mark.parametrize("masked", [True, False])
def test_a_costly_step_takes_several_releases_and_the_task_gets_their_mean_with_its_true_noise(monkeypatch, masked):
    made = scenario(small_ratings(users=12, items=60), clients=4, rounds=1)
    task, totals = task_for(made.spec), []
    monkeypatch.setattr(task, "plan", lambda shared: [Stage(GRADIENTS, 1.0)])
    monkeypatch.setattr(task, "layout", lambda purpose, shared: Layout(20_000))
    monkeypatch.setattr(task, "server_update", lambda step, shared, total: totals.append((step, total)) or {})
    sites = simulated_sites(task, divide(made.whole, made.simulation, 0), masked=masked)
    for site in sites.values():
        site.enrol().contributions = lambda *_: [Contributions.only_dense(np.eye(1, 20_000))] * 100
    assert federate(task, sites).progress.tallies[GRADIENTS].releases == 4
    [(step, total)] = totals
    assert total.noise == pytest.approx((4 / 3 / (2 * step.rho)) ** 0.5)
    assert total.dense[1:].std() == pytest.approx(total.noise, rel=0.02)
    assert total.dense[0] == pytest.approx(400, abs=5 * total.noise)
