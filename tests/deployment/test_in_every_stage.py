"""A deployed client that tries the model before it releases, and that is left by its server at any moment."""

import shutil

import numpy as np
import pytest
import torch
from flwr.app import Message

from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial.simulation.partition import divide
from fedsocial_client.contributions.trial import InexactError
from fedsocial_client.federation import site as site_module
from fedsocial_client.federation.app import answer
from fedsocial_client.federation.finalise import finalise, finish_without_server
from fedsocial_client.federation.site import Site
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.models import exact, geniepath
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Finish, Refusal, Refused, Request
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.tasks.items import FINAL
from fedsocial_common.tasks.plan import GRADIENTS
from fedsocial_common.tasks.registry import task_for
from fedsocial_server.steps import Steps
from tests.harness.in_process import Deployment
from tests.harness.planted_labels import communities
from tests.support import scenario, small_plays


def deployed(site, folder):
    """A new process of the same client."""
    folder.mkdir(exist_ok=True)
    return Site(site.guard, site.client_data, folder=RunFolder(folder))


def with_a_tail(x):
    tail = torch.arange(x.numel()).view(x.shape) >= x.numel() // 16 * 16
    return exact.sigmoid(x) * torch.where(tail, 1 + 2**-23, 1.0)


@pytest.mark.parametrize("moved", [False, True])
def test_a_client_whose_machine_rounds_by_place_spends_nothing_also_if_it_joined_on_another(
    tmp_path, monkeypatch, moved
):
    LocalGrid({})  # Flower makes no message before there is a grid
    made = scenario(model="geniepath", variant="published", width=5, clients=1)
    [site] = simulated_sites(task_for(spec := made.spec), {"a": made.whole}).values()
    asked = {"run": spec.run, "spec": spec.digest, "attempt": 1, "purpose": "moments", "round": 0, "size": 3}
    asked |= {"parameters": messages.fingerprint(messages.record_of({})), "colluders": 1, "keyholders": ("a",)}
    sent = [Message(messages.invitation(spec.text), 1, messages.JOIN)]
    sent.append(Message(Request(noise=10, fewest=1, **asked).pack(), 1, messages.TRAIN))
    if moved:
        assert not Refused.heads(answer(deployed(site, tmp_path), sent.pop(0)))

    with monkeypatch.context() as patch:
        patch.setattr(geniepath, "sigmoid", with_a_tail)
        inexact = deployed(site, tmp_path)
        assert {Refused.unpack(answer(inexact, message)).code for message in sent} == {Refusal.FAILED}
        with pytest.raises(InexactError, match="nothing was spent"):
            inexact.consider(spec)
    assert isinstance(inexact.failure, InexactError)
    assert (site.guard.ledger.spent, len(site.guard.ledger.runs)) == (0, moved)
    assert moved or not any(tmp_path.iterdir())
    sound = deployed(site, tmp_path)
    assert not any(Refused.heads(answer(sound, message)) for message in sent) and site.guard.ledger.spent > 0


@pytest.mark.parametrize("width", [16, 24])
def test_the_model_is_tried_again_at_a_width_that_the_server_chooses_after_the_client_has_joined(
    tmp_path, monkeypatch, width
):
    LocalGrid({})  # Flower makes no message before there is a grid
    monkeypatch.setattr(geniepath, "sigmoid", lambda x: (with_a_tail if x.shape[-1] == 24 else exact.sigmoid)(x))
    made = scenario(small_plays(), task="ranking", model="geniepath", variant="published", clients=1)
    [simulated] = simulated_sites(task := task_for(spec := made.spec), {"a": made.whole}).values()
    site = deployed(simulated, tmp_path)
    assert not Refused.heads(answer(site, Message(messages.invitation(spec.text), 1, messages.JOIN)))
    shared = task.initial() | {"vectors": np.zeros((0, width), np.float32)}
    shared["weights"] = task.network_for(shared).initial()
    told = messages.record_of({name: shared[name] for name in task.inputs(GRADIENTS)})
    asked = {"run": spec.run, "spec": spec.digest, "attempt": 1, "purpose": GRADIENTS, "round": 0, "colluders": 1}
    asked |= {"parameters": messages.fingerprint(told), "size": task.layout(GRADIENTS, shared).size}
    answer(site, Message(Request(noise=10, fewest=1, keyholders=("a",), **asked).pack(told), 1, messages.TRAIN))
    assert isinstance(site.failure, InexactError) == (site.guard.ledger.spent == 0) == (width == 24)


@pytest.mark.parametrize("privacy", ["private", "secure"])
def test_clients_accept_the_parameters_at_the_end_of_each_stage_of_ranking(tmp_path, privacy):
    summary = Deployment(tmp_path, task="ranking", privacy=privacy).run()
    assert (summary["rounds"], summary["voids"]) == (2, 0)


RUNS = {
    "ranking": lambda: scenario(small_plays(users=900), task="ranking", epsilon=300, rounds=1),
    "exact ranking": lambda: scenario(small_plays(users=60), task="ranking", privacy="secure", rounds=2),
    "rating": lambda: scenario(epsilon=30, rounds=5),
    "classification": lambda: scenario(communities(users=60)[0], task="classification", scale=None, rounds=1),
}


@pytest.mark.parametrize("run", RUNS)
def test_finish_now_has_the_last_parameters_in_every_stage_also_after_missing_a_stages_end(tmp_path, monkeypatch, run):
    made, states, make = RUNS[run](), [], Steps._make
    task = task_for(made.spec)
    monkeypatch.setattr(Steps, "_make", lambda s, step: states.append((step, s.progress.shared)) or make(s, step))
    monkeypatch.setattr(site_module, "require_exact_sums", lambda task, width: None)
    sites = simulated_sites(task, divide(made.whole, made.simulation, 0))
    federate(task, sites)
    assert run != "ranking" or len({shared["vectors"].shape[1] for _, shared in states}) > 1
    simulated, ends, fitted = sites["client-1"], [], set()
    for step, shared in {(step.stage.purpose, step.index): (step, shared) for step, shared in states}.values():
        purpose, told = step.stage.purpose, {name: shared[name] for name in task.inputs(step.stage.purpose)}
        ends += [task.final(shared)] * (step.index == 0)
        for missed, end in enumerate(ends[:-3:-1]):
            simulated.guard.ledger = Ledger()
            shutil.rmtree(tmp_path / "run", ignore_errors=True)
            (site := deployed(simulated, tmp_path / "run")).join(messages.invitation(task.spec.text))
            site.keeper.keep_stage(Finish(spec=task.spec.digest, rounds=0, participation={}, bought={}), end)
            site.keeper.keep_request(Request.model_construct(purpose=purpose, round=step.index), told)
            finish_without_server(site := deployed(simulated, tmp_path / "run"))
            final = site.outcome.shared
            task.check(final, None)
            # The basis alone is of no use, and may be of a width that the client hasn't heard of.
            assert all(np.array_equal(final[name], told[name]) for name in told) or (missed and "basis" in told)
            assert purpose == FINAL or "vectors" not in told or np.array_equal(final["fit_vectors"], told["vectors"])
            if (purpose, missed) not in fitted and (run != "classification" or not fitted):
                fitted.add((purpose, missed))
                assert np.isfinite(list(finalise(site)["test"].values())).all()
                assert storage.read_json(site.folder.summary)["served"]
