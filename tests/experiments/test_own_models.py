import numpy as np
import pytest

from fedsocial.experiments.modes import offered_task, simulate
from fedsocial_common.errors import InputError
from tests.own_models import EXAMPLE
from tests.support import scenario, small_ratings


def task_with(model, **given):
    return offered_task(scenario(model=model, **given).spec)


def trained(model, **given):
    result = simulate(scenario(small_ratings(users=40), model=model, **given))
    return result.outcomes["client-1"].shared["weights"]


@pytest.mark.parametrize("mode", ["private", "secure"])
def test_the_docs_example_is_trained_from_a_file_of_its_own(mode, tmp_path, monkeypatch):
    (tmp_path / f"gated_{mode}.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(tmp_path)
    model = f"gated_{mode}:Gated"
    assert np.abs(trained(model, privacy=mode) - task_with(model, privacy=mode).network.initial()).max() > 1e-4


def test_one_user_at_a_time_gives_what_one_pass_gives():
    apart, together = (trained(f"tests.own_models:{name}", epsilon=1e4) for name in ("Plain", "Broadcasting"))
    assert np.abs(apart - task_with("tests.own_models:Plain").network.initial()).max() > 1e-3
    np.testing.assert_allclose(apart, together, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Centres", "mixes users"),
        ("MixesOnceTrained", "mixes users"),
        ("SoftmaxOverAllEdges", "mixes users"),
        ("CountsUsers", "mixes users"),
        ("Remembers", "differently a second time"),
        ("Draws", "differently a second time"),
        ("MixesTheCopies", "doesn't keep users apart"),
        ("MixesOnlyGradients", "doesn't keep users apart"),
        ("SpreadsNaN", "doesn't keep users apart"),
    ],
)
def test_a_model_that_would_make_epsilon_false_is_refused_under_private_alone(name, fault):
    with pytest.raises(InputError, match=fault):
        task_with(f"tests.own_models:{name}")
    assert task_with(f"tests.own_models:{name}", privacy="secure").network.size


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("tests.own_models:WrongShape", r"must return a tensor \[users, outputs\]"),
        ("tests.own_models:DividesByNoItems", "aren't finite"),
        ("tests.own_models:Raises", "a trial on made-up users raised"),
        ("tests.own_models:TakesNoSettings", r"\(inputs, outputs, settings\) raised"),
        ("tests.own_models:Absent", "AttributeError"),
        ("tests.own_models:EXAMPLE", "not a subclass of torch.nn.Module"),
        ("tests.absent:Model", "PYTHONPATH"),
        ("fesogg", "choose one of"),
    ],
)
def test_what_is_no_model_is_refused_with_the_cause(model, cause):
    with pytest.raises(InputError, match=cause):
        task_with(model)
