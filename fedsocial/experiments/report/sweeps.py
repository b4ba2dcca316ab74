"""A sweep: accuracy against what was varied."""

import math
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedsocial.experiments.report.content import NOTHING, Picture, Section, Table, metric_name, shown
from fedsocial.experiments.report.plotting import GREY, WIDTH, as_svg, colour, label, legend_below, marker
from fedsocial.experiments.report.training import training_pictures
from fedsocial.experiments.sweep.results import RESULTS, WARNING, Estimate, Point
from fedsocial_common.store import storage
from fedsocial_common.summary import gain

_LOWER_IS_BETTER = ("rmse", "mae")
_LEVELS = {"secure": ("exact sums", ":"), "paper": ("paper mode", "-.")}  # modes that have no ε


def sweep_section(folder: Path) -> Section:
    sweep = storage.read_json(folder / RESULTS)
    points = [Point(**point) for point in sweep["points"]]
    across = "epsilon" if "epsilon" in points[0].values else next(iter(points[0].values))
    metrics = list(dict.fromkeys(metric for point in points for metric in point.metrics))
    spread = f"Means of {sweep['repeats']} repeats, with 95% intervals." if sweep["repeats"] > 1 else "One run each."
    pictures = [
        Picture(
            f"{metric}-by-{across}".replace("_", "-"),
            f"{metric_name(metric)} against {_named(across)}, on {points[0].runs[0]['measured_on']}. {spread} "
            "Alone: the same clients, each training by itself."
            + (" Exact sums: the same federation with no noise." if across == "epsilon" else ""),
            _draw_accuracy([point for point in points if metric in point.metrics], metric, across),
        )
        for metric in metrics
    ]
    pictures += training_pictures({_described(point.values): point.runs for point in points})
    recipes = {"settings that stayed the same": sweep["settings"], "versions that ran it": sweep["versions"]}
    table = _table(points, metrics, f"{spread} A gain compares each run with its own clients alone.")
    return Section(f"Sweep: {folder.resolve().name}", [WARNING], pictures, [table], recipes, sweep["command"])


def _named(setting: str) -> str:
    return "ε" if setting == "epsilon" else setting.replace("_", " ")


def _described(values: dict[str, Any]) -> str:
    words = {name: f"{_named(name)} = {shown(value)}" for name, value in values.items()}
    if "epsilon" in values:
        if values["epsilon"] is None:
            words["epsilon"] = _LEVELS[values["privacy"]][0]
        del words["privacy"]
    return ", ".join(words.values())


def _table(points: list[Point], metrics: list[str], caption: str) -> Table:
    names, rows = list(points[0].values), []
    for point in points:
        cells = [NOTHING if point.values[name] is None else shown(point.values[name]) for name in names]
        for metric in metrics:
            for alone in (False, True):
                cells.append(_cell(point.estimate(metric, alone=alone)) if metric in point.metrics else NOTHING)
        gains = [gain(run["test"], run["alone"]) for run in point.runs if run["test"]]
        rows.append([*cells, _cell(Estimate.of(gains), ".1%", sign="+") if gains else NOTHING])
    headings = [metric_name(metric) + suffix for metric in metrics for suffix in ("", " alone")]
    return Table(caption, [*map(_named, names), *headings, "gain from joining"], rows, keys=len(names))


def _cell(estimate: Estimate, form: str = ".4f", sign: str = "") -> str:
    return f"{estimate.mean:{sign}{form}}" + (f" ± {estimate.margin:{form}}" if estimate.runs > 1 else "")


@as_svg
def _draw_accuracy(points: list[Point], metric: str, across: str) -> Figure:
    """One series for each combination of the other varied settings."""
    hidden = {across, "privacy"} if across == "epsilon" else {across}
    series: dict[str, list[Point]] = {}
    for point in points:
        series.setdefault(_described({n: v for n, v in point.values.items() if n not in hidden}), []).append(point)
    levels = [point for point in points if across == "epsilon" and point.values[across] is None]
    figure = Figure((WIDTH, 3.0))
    axes, entries, keys = figure.subplots(), list[tuple[Any, str]](), dict[str, Any](alone="--")
    places, ordered = _lay_out(axes, [point.values[across] for point in points if point not in levels])
    for number, (name, own) in enumerate(series.items()):
        shade = colour(number) if len(series) > 1 else GREY
        dots = sorted((point for point in own if point not in levels), key=lambda p: places[shown(p.values[across])])
        nudge = 0 if ordered else 0.5 * ((number + 0.5) / len(series) - 0.5)
        x = [places[shown(point.values[across])] + nudge for point in dots]
        joined, alone = ([point.estimate(metric, alone=each) for point in dots] for each in (False, True))
        style: dict[str, Any] = {"color": colour(number), "marker": marker(number), "linestyle": "-" if ordered else ""}
        axes.errorbar(x, [e.mean for e in joined], [e.margin for e in joined], capsize=2.5, elinewidth=0.9, **style)
        entries.append((Line2D([], [], **style), name or ("private" if across == "epsilon" else "federated")))
        if len({estimate.mean for estimate in alone}) == 1:
            _level(axes, alone[0], shade, "--", banded=len(series) == 1)
        elif ordered:
            axes.plot(x, [estimate.mean for estimate in alone], "--", color=shade, linewidth=1.1)
        else:
            reach = 0.25 / len(series)
            ends = [place - reach for place in x], [place + reach for place in x]
            axes.hlines([estimate.mean for estimate in alone], *ends, shade, "dashed", linewidth=1.1)
        for point in (point for point in own if point in levels):
            words, dashes = _LEVELS[point.values["privacy"]]
            _level(axes, point.estimate(metric), shade, dashes, banded=len(series) == 1)
            keys[words] = dashes
    better = "lower" if metric in _LOWER_IS_BETTER else "higher"
    axes.set_ylabel(f"{metric_name(metric)} ({better} is better)")
    axes.set_xlabel("privacy budget ε (smaller is more private)" if across == "epsilon" else _named(across))
    axes.grid(axis="y")
    entries += [(Line2D([], [], color=GREY, linestyle=dashes, linewidth=1.1), words) for words, dashes in keys.items()]
    legend_below(figure, entries)
    return figure


def _lay_out(axes: Axes, values: list[Any]) -> tuple[dict[str, float], bool]:
    """Each value's place along the axis, and whether the values are numbers, which a line may join."""
    distinct = {shown(value): value for value in values}
    ordered = all(type(value) in (int, float) for value in values)
    places: dict[str, float] = distinct if ordered else {name: place for place, name in enumerate(distinct)}
    if not ordered:
        axes.set_xlim(-0.5, len(places) - 0.5)
    elif min(values) > 0 and max(values) >= 8 * min(values):
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(list(places.values()), [label(name, max(90 // len(places), 8)) for name in places])
    return places, ordered


def _level(axes: Axes, estimate: Estimate, shade: str, dashes: str, *, banded: bool) -> None:
    axes.axhline(estimate.mean, color=shade, linestyle=dashes, linewidth=1.1)
    if banded and not math.isnan(estimate.margin):
        axes.axhspan(estimate.mean - estimate.margin, estimate.mean + estimate.margin, color=shade, alpha=0.1, lw=0)
