"""Settings that a run would ignore. Taking `--privacy secure --epsilon 1` would seem to promise an ε."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedsocial_common.errors import InputError
from fedsocial_common.settings.base import flag
from fedsocial_common.settings.laboratory import BASELINES, Laboratory
from fedsocial_common.settings.training import Training

Given = Mapping[str, Any]


def idle_settings(given: Given) -> dict[str, str]:
    """Those of the `given` settings that would change nothing, each with the reason."""
    given = {name: value for name, value in given.items() if value is not None}
    settings, laboratory = Training.pick(given), Laboratory.pick(given)
    mode, model, task = settings.privacy, settings.model, settings.task
    paper, outside = mode == "paper", ":" in model
    no_noise = f"under --privacy {mode}, which has no privacy budget and no guarantee"
    with_model, with_task = f"with --model {model}", f"with --task {task}"
    rules = [
        (mode != "private", no_noise, "epsilon delta runs shares colluders mechanism clip"),
        (paper, "under --privacy paper, which has no sites", "min_rows share_with_friends aggregation client_groups"),
        (paper and settings.variant == "tuned", "under --privacy paper, whose models are as published", "variant"),
        (task != "rating", with_task, "scale"),
        (task != "ranking", with_task, "k"),
        (task != "classification", with_task, "multi_label feature_names"),
        (not (outside or model.startswith("geniepath")), with_model, "heads"),
        (not (outside or model.startswith("geniepath") or model == "lightgcn"), with_model, "layers"),
        (model in BASELINES, with_model, "variant share_with_friends clip"),
        (model in ("popularity", "ease"), with_model, "rounds width learning_rate"),
        (model == "popularity", with_model, "shares"),
        (model not in ("ease", "lightgcn"), with_model, "ridge"),
        (model != "ease", with_model, "listed"),
        ("vectors" in settings.without, "with --without vectors", "width"),
        (laboratory.aggregation == "sum", "with --aggregation sum", "client_groups"),
        (laboratory.mechanism in ("local", "central"), f"with --mechanism {laboratory.mechanism}", "colluders"),
    ]
    switched_on = {name for name, value in given.items() if value is not False}
    return {
        name: reason
        for applies, reason, names in reversed(rules)
        for name in names.split()
        if applies and name in switched_on
    }


def refuse_idle(*runs: Given) -> None:
    """A sweep or an audit has several runs. A setting must then count in at least one of those that are given it."""
    idle: Sequence[dict[str, str]] = [idle_settings(given) for given in runs]
    for name, reason in {name: reason for each in reversed(idle) for name, reason in each.items()}.items():
        if all(name in each or given.get(name) is None for given, each in zip(runs, idle, strict=True)):
            raise InputError(f"{flag(name)} changes nothing {reason}. Leave it out.")


def without_idle(given: Given) -> dict[str, Any]:
    idle = idle_settings(given)
    return {name: value for name, value in given.items() if value is not None and name not in idle}
