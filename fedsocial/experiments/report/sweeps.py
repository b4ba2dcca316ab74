"""A sweep: accuracy against what was varied."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fedsocial.experiments.report import findings
from fedsocial.experiments.report.content import NOTHING, Findings, Picture, Section, Table, shown
from fedsocial.experiments.report.groups import group_pictures, group_tables
from fedsocial.experiments.report.plotting import GREY, WIDTH, as_svg, colour, label, legend_below, marker
from fedsocial.experiments.report.training import training_pictures
from fedsocial.experiments.sweep.results import RESULTS, WARNING, Estimate, Point
from fedsocial_common.store import storage
from fedsocial_common.summary import LOWER_IS_BETTER, Summary, gain, little_gain, metric_name

_BAND = 0.15  # opacity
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
            f"{metric_name(metric, _cut_off(points))} against {_named(across)}, on "
            f"{points[0].runs[0]['measured_on']}. {spread} Alone: the same clients, each training by itself."
            + (" Exact sums: the same federation with no noise." if across == "epsilon" else ""),
            _draw_accuracy([point for point in points if metric in point.metrics], metric, across),
        )
        for metric in metrics
    ]
    repeats = {_described(point.values): point.runs for point in points}
    pictures += [*group_pictures(repeats), *training_pictures(repeats)]
    recipes = {"settings that stayed the same": sweep["settings"], "versions that ran it": sweep["versions"]}
    table = _table(points, metrics, f"{spread} A gain compares each run with its own clients alone.")
    title, tables = f"Sweep: {folder.resolve().name}", [table, *group_tables(repeats)]
    return Section(title, _findings(repeats, sweep["settings"]), [], pictures, tables, recipes, sweep["command"])


def _findings(repeats: dict[str, list[Summary]], settings: dict[str, Any]) -> Findings:
    firsts = {name: runs[0] for name, runs in repeats.items()}
    gains = {name: _gain(runs) for name, runs in repeats.items() if runs[0]["test"]}
    ranked = sorted(gains, key=lambda name: -gains[name].mean)
    ends = {"most": ranked[0], "least": ranked[-1]} if len(ranked) > 1 else {"this much": ranked[0]}
    gained = [
        f"Against going alone, users gained {end} with {name}: {_cell(gains[name], '.1%', '+')}"
        + (", with no guarantee of privacy from the server." if findings.unprotected(firsts[name]) else ".")
        for end, name in ends.items()
    ]
    if idle := [name for name in gains if all(map(little_gain, repeats[name]))]:
        advice = "" if "epsilon" not in settings else " To see which ε would pay, add --vary epsilon=1,4,16,64."
        gained.append(f"They gained next to nothing, or lost, with {findings.listed(idle)}.{advice}")
    not_covered = [WARNING, *findings.not_covered(next(iter(firsts.values())), settings | {"role": "sweep"})]
    return Findings(findings.learnt(firsts), findings.spent(firsts), not_covered, gained)


def _gain(runs: list[Summary]) -> Estimate:
    return Estimate.of([gain(run["test"], run["alone"]) for run in runs if run["test"]])


def _cut_off(points: list[Point]) -> int | str:
    return findings.cut_off([point.runs[0] for point in points])


def _named(setting: str) -> str:
    return "ε" if setting == "epsilon" else setting.replace("_", " ")


def _described(values: dict[str, Any]) -> str:
    words = {name: f"{_named(name)} = {shown(value)}" for name, value in values.items()}
    if "epsilon" in values:
        if values["epsilon"] is None:
            words = {name: each for name, each in words.items() if values[name] is not None}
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
        gained = _cell(_gain(point.runs), ".1%", sign="+") if point.metrics else NOTHING
        rows.append([*cells[: len(names)], findings.epsilon_cell(point.runs[0]), gained, *cells[len(names) :]])
    headings = [metric_name(metric, _cut_off(points)) + suffix for metric in metrics for suffix in ("", " alone")]
    header = [*map(_named, names), "ε spent", "gain from joining", *headings]
    return Table("accuracy", caption, header, rows, keys=len(names))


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
    banded, drawn = False, set[float]()
    one_alone = len({point.estimate(metric, alone=True).mean for point in points}) == 1
    for number, (name, own) in enumerate(series.items()):
        dots = sorted((point for point in own if point not in levels), key=lambda p: places[shown(p.values[across])])
        shade = colour(number) if len(series) > 1 and dots else GREY
        for point in (point for point in own if point in levels):
            words, dashes = _LEVELS[point.values["privacy"]]
            banded |= _level(axes, point.estimate(metric), shade, dashes)
            keys[words] = dashes
        if not dots:  # the settings of the noise have one level for all their values
            continue
        nudge = 0 if ordered else 0.5 * ((number + 0.5) / len(series) - 0.5)
        x = [places[shown(point.values[across])] + nudge for point in dots]
        joined, alone = ([point.estimate(metric, alone=each) for point in dots] for each in (False, True))
        style: dict[str, Any] = {"color": colour(number), "marker": marker(number), "linestyle": "-" if ordered else ""}
        axes.errorbar(x, [e.mean for e in joined], [e.margin for e in joined], capsize=2.5, elinewidth=0.9, **style)
        entries.append((Line2D([], [], **style), name or ("private" if across == "epsilon" else "federated")))
        if len({estimate.mean for estimate in alone}) == 1:
            if alone[0].mean not in drawn:
                banded |= _level(axes, alone[0], GREY if one_alone else shade, "--")
            drawn.add(alone[0].mean)
        elif ordered:
            axes.plot(x, [estimate.mean for estimate in alone], "--", color=shade, linewidth=1.1)
        else:
            reach = 0.25 / len(series)
            ends = [place - reach for place in x], [place + reach for place in x]
            axes.hlines([estimate.mean for estimate in alone], *ends, shade, "dashed", linewidth=1.1)
    better = "lower" if metric in LOWER_IS_BETTER else "higher"
    axes.set_ylabel(f"{metric_name(metric, _cut_off(points))} ({better} is better)")
    axes.set_xlabel("privacy budget ε (smaller is more private)" if across == "epsilon" else _named(across))
    axes.grid(axis="y")
    entries += [(Line2D([], [], color=GREY, linestyle=dashes, linewidth=1.1), words) for words, dashes in keys.items()]
    entries += [(Patch(color=GREY, alpha=_BAND, linewidth=0), "95% interval of a level")] * banded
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


def _level(axes: Axes, estimate: Estimate, shade: str, dashes: str) -> bool:
    """Whether it got a band. Only grey levels do, since several colours' bands would blur together."""
    axes.axhline(estimate.mean, color=shade, linestyle=dashes, linewidth=1.1)
    if banded := shade == GREY and estimate.margin > 0:
        axes.axhspan(estimate.mean - estimate.margin, estimate.mean + estimate.margin, color=shade, alpha=_BAND, lw=0)
    return banded
