"""Every model, for every task, in every mode: it works from the tables to the answers, or is refused with a reason."""

import math

import numpy as np
import pytest

from fedsocial.experiments.modes import simulate_into
from fedsocial.serving.finished_run import FinishedRun
from fedsocial_common.data.records import Interactions
from fedsocial_common.data.tables import write_data
from fedsocial_common.errors import InputError
from fedsocial_common.models.registry import MODELS
from tests.harness.planted_labels import communities
from tests.support import SCALE, scenario, small_ratings

OWN = "tests.own_models:Gated"
METRICS = {
    "rating": {"rmse", "mae"},
    "ranking": {"ndcg", "recall", "hit_rate", "mrr", "coverage"},
    "classification": {"accuracy", "micro_f1"},
}


def reason_to_refuse(model, task, mode):
    if mode == "paper" and task != "rating":
        return "protocol for ratings"
    if mode == "paper" and model not in ("fesog", "fedgnn", "fedmf"):
        return "for the models of FeSoG's paper"
    if task == "classification" and model in ("fesog", "fedgnn", "fedmf"):
        return "classification has none"
    return None


def tiny(task):
    if task == "classification":
        return communities(users=36, kinds=3, features=4)[0], {"scale": None}
    whole = small_ratings(users=24, items=40)
    if task == "rating":
        return whole, {}
    return type(whole)(Interactions(whole.rows.users, whole.rows.items, None), whole.links), {"scale": None}


@pytest.mark.parametrize("mode", ["private", "secure", "paper"])
@pytest.mark.parametrize("task", METRICS)
@pytest.mark.parametrize("model", [*MODELS, OWN])
def test_works_or_is_refused(model, task, mode, tmp_path):
    (whole, given), out = tiny(task), tmp_path / "run"
    given |= {"model": model, "task": task, "privacy": mode, "clients": 2, "rounds": 2}
    if reason := reason_to_refuse(model, task, mode):
        with pytest.raises(InputError, match=reason):
            simulate_into(out, scenario(whole, **given))
        assert not (out / "run.json").exists()  # the folder stays free for the corrected command
        return

    summary = simulate_into(out, scenario(whole, **given))
    assert (summary["model"], summary["rounds"], summary["privacy"]["mode"]) == (model, 2, mode)
    spent = summary["privacy"]["epsilon"]
    assert 3.5 < spent <= 4 if mode == "private" else spent is None
    for side in ("test", "alone"):
        assert summary[side].keys() == METRICS[task]
        assert all(map(math.isfinite, summary[side].values()))

    users, run = np.array([*whole.rows.users.names[:3], "a stranger"], object), FinishedRun(out)
    if task == "classification":
        write_data(tmp_path / "asked.csv", {"user": users})
        answers = run.predict(tmp_path / "asked.csv")
        assert answers["user"].tolist() == users.tolist()
        assert set(answers["label"]) <= set(whole.rows.labels.names)
        return
    write_data(tmp_path / "asked.csv", {"user": users, "item": np.array(["new", *whole.rows.items.names[:3]], object)})
    predicted = run.predict(tmp_path / "asked.csv")["prediction"]
    assert len(predicted) == 4 and np.isfinite(predicted).all()
    assert task == "ranking" or (SCALE[0] <= predicted.min() and predicted.max() <= SCALE[1])
    best = run.recommend(users, 3)
    had = set(zip(whole.rows.users.texts(), whole.rows.items.texts(), strict=True))
    assert best["rank"].tolist() == [1, 2, 3] * 4
    assert not had & set(zip(best["user"], best["item"], strict=True))
