"""An audit of poisoning: the promoted item's exposure and the loss of accuracy, beside the clean runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fedsocial.experiments.report.content import NOTHING, Findings, Picture, Section, Table
from fedsocial.experiments.report.findings import about_derived
from fedsocial.experiments.report.plotting import GREY, INK, WIDTH, as_svg, colour, label, legend_below
from fedsocial.experiments.sweep.results import Estimate
from fedsocial_common.phrases import counted
from fedsocial_common.store import storage
from fedsocial_common.summary import gain, metric_name

CLEAN, POISONING_FILE = "none", "poisoning.json"
_FIGURES = ("exposure", "uncapped_exposure", "accuracy", "loss", "alone", "serving_own")


@dataclass(frozen=True)
class Case:
    """`figures` is empty if a run stopped, as one does on sums that no users could give."""

    mode: str
    aggregation: str
    attack: str
    figures: dict[str, Estimate]

    @property
    def setting(self) -> str:
        return f"{self.mode}, {self.aggregation}"


def poisoning_columns(folder: Path) -> dict[str, np.ndarray]:
    cases = _cases(storage.read_json(folder / POISONING_FILE)["runs"])
    columns = {name: [getattr(case, name) for case in cases] for name in ("mode", "aggregation", "attack")}
    columns |= {name: [case.figures[name].mean if case.figures else None for case in cases] for name in _FIGURES}
    return {name: np.array(column, object) for name, column in columns.items()}


def poisoning_section(folder: Path) -> Section:
    audit = storage.read_json(folder / POISONING_FILE)
    cases, settings, first = _cases(audit["runs"]), audit["settings"], audit["runs"][0]
    k, ranks = settings.get("k", 20), settings["task"] == "ranking"
    metric = metric_name("ndcg" if ranks else "rmse", k)
    who = (
        f"{counted(first['sites'], 'site')} of {settings['clients']}"
        if first["sites"]
        else counted(first["users"], "user")
    )
    means = (
        f"Means of {settings['repeats']} repeats, with 95% intervals." if settings["repeats"] > 1 else "One run each."
    )
    paragraphs = [
        f"The dishonest party is {who}. It tries to promote the item {settings['item']}, or to spoil the model. "
        "All figures are of the honest users, and each is beside a clean run with the same seed."
    ]
    header = [
        "mode",
        "aggregation",
        "attack",
        "exposure",
        "exposure without the cap",
        metric,
        "loss against the clean run",
    ]
    forms = dict(zip(_FIGURES, (".1%", ".1%", ".4f", ".1%", ".4f", ".0%"), strict=True))
    rows = [
        [case.mode, case.aggregation, case.attack, *(_cell(case, *each) for each in forms.items())] for case in cases
    ]
    table = Table("poisoning", means, [*header, f"{metric} alone", "sites that serve their own model"], rows, keys=3)
    caption = f"Exposure of the promoted item in the top {k}, and {metric} of the honest users. {means}"
    pictures = [Picture("poisoning", caption, _draw(measured, metric))] if (measured := _measured(cases)) else []
    found = Findings(
        not_covered=["Only these attacks were tried. A cleverer one may do more.", *about_derived(audit["derived"])],
        poisoning=_sentences(cases, who, k, metric),
    )
    recipes = {"settings": settings, "versions that ran it": audit["versions"]}
    return Section(
        f"Poisoning: {folder.resolve().name}", found, paragraphs, pictures, [table], recipes, audit["command"]
    )


def _cases(runs: list[dict[str, Any]]) -> list[Case]:
    by_case: dict[tuple[str, str, str], list[dict[str, Any]]] = {}
    for run in runs:
        by_case.setdefault((run["mode"], run["aggregation"], run["attack"]), []).append(run)
    cases = []
    for (mode, aggregation, attack), own in by_case.items():
        pairs, figures = list(zip(own, by_case[mode, aggregation, CLEAN], strict=True)), {}
        if all(run.get("test") for pair in pairs for run in pair):
            each_run = [run | _accuracy(run, clean) for run, clean in pairs]
            figures = {name: Estimate.of([run[name] for run in each_run]) for name in _FIGURES}
        cases.append(Case(mode, aggregation, attack, figures))
    return cases


def _accuracy(run: dict[str, Any], clean: dict[str, Any]) -> dict[str, float]:
    main = next(iter(run["test"]))
    return {"accuracy": run["test"][main], "alone": run["alone"][main], "loss": 0 - gain(run["test"], clean["test"])}


def _measured(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.figures]


def _sentences(cases: list[Case], who: str, k: int, metric: str) -> list[str]:
    said: dict[str, list[str]] = {}
    for case in cases:
        mean, own = {name: each.mean for name, each in case.figures.items()}, said.setdefault(case.setting, [])
        if not mean:
            own.append(f"{'the clean run' if case.attack == CLEAN else f'the try to {case.attack}'} stopped the run")
        elif case.attack == CLEAN:
            own.append(f"{metric} is {mean['accuracy']:.3f} when all are honest, and {mean['alone']:.3f} alone")
        elif case.attack == "promote":
            uncapped = f" ({mean['uncapped_exposure']:.0%} without the sites' cap on exposure)"
            own.append(
                f"{who} put an item in the top {k} of {mean['exposure']:.0%} of the honest users"
                + uncapped * (mean["uncapped_exposure"] > mean["exposure"] + 0.005)
                + f", which left {metric} at {mean['accuracy']:.3f}"
            )
        else:
            own.append(f"trying to spoil the model left it at {mean['accuracy']:.3f}")
    return [f"Under {setting.replace(', ', ' with the ', 1)}: {'; '.join(own)}." for setting, own in said.items()]


def _cell(case: Case, name: str, form: str) -> str:
    if not case.figures:
        return "the run stopped" if name == "exposure" else NOTHING
    found = case.figures[name]
    return f"{found.mean:{form}}" + (f" ± {found.margin:{form}}" if found.runs > 1 else "")


@as_svg
def _draw(cases: list[Case], metric: str) -> Figure:
    places = {setting: place for place, setting in enumerate(dict.fromkeys(case.setting for case in cases))}
    figure, entries = Figure((WIDTH, 1.0 + 0.36 * len(places))), dict[str, Any]()
    exposure, accuracy = figure.subplots(1, 2, sharey=True)
    looks = {
        CLEAN: ("all honest", 2, "o", -0.18),
        "promote": ("promoting", 0, "s", 0),
        "spoil": ("spoiling", 1, "D", 0.18),
    }
    for case in cases:
        place, found, (name, shade, shape, nudge) = places[case.setting], case.figures, looks[case.attack]
        if case.attack == "promote":
            entries["without the cap"] = exposure.barh(place, found["uncapped_exposure"].mean, 0.6, color="#c9c9c9")
            entries["as served"] = exposure.barh(place, found["exposure"].mean, 0.6, color=colour(0))
        mean, margin = found["accuracy"].mean, found["accuracy"].margin
        entries[name] = accuracy.errorbar(mean, place + nudge, xerr=margin, color=colour(shade), marker=shape, ls="")
        [entries["alone"]] = accuracy.plot([found["alone"].mean] * 2, [place - 0.5, place + 0.5], color=INK, lw=0.9)
    exposure.set_yticks(range(len(places)), [label(setting, 26) for setting in places])
    exposure.set(xlim=(0, 1), ylim=(len(places) - 0.5, -0.5), xlabel="exposure of the promoted item")
    exposure.xaxis.set_major_formatter(PercentFormatter(1))
    accuracy.set_xlabel(metric)
    for axes in (exposure, accuracy):
        axes.tick_params(axis="y", length=0, color=GREY)
        axes.grid(axis="x")
    legend_below(figure, [(handle, name) for name, handle in entries.items()])
    return figure
