"""How runs trained: their learning curves, and what their budget went to."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedsocial.experiments.report.content import Picture
from fedsocial.experiments.report.plotting import WIDTH, as_svg, colour, label, legend_below
from fedsocial_common.summary import Summary

Numbers = Mapping[str, float]
_CURVES = {  # by a key of the history
    "loss": ("learning-curves", "training loss", "Training loss in each gradient round, from exact sums."),
    "held_out_rmse": ("paper-curves", "held-out RMSE", "The error on held-out rows under the published protocol."),
}
_DASHES = ("-", "--", "-.", ":")


def training_pictures(repeats: Mapping[str, Sequence[Summary]]) -> list[Picture]:
    """`repeats` has, under each label, one run or several to average."""
    plans = {name: plan for name, runs in repeats.items() if (plan := _plan(runs))}
    pictures = []
    for key, (file, measure, caption) in _CURVES.items():
        if curves := {name: curve for name, runs in repeats.items() if (curve := _curve(runs, key))}:
            if plans:
                caption += " A private run has no curve, since telling its server the error would cost budget."
            pictures.append(Picture(file, caption, _draw_curves(curves, measure)))
    if plans:
        caption = "The budget plan: each purpose's share of ρ. The reserve is what was not spent."
        pictures.append(Picture("budget-plan", caption, _draw_plans(plans)))
    return pictures


def _curve(runs: Sequence[Summary], key: str) -> dict[int, float]:
    losses: dict[int, list[float]] = {}
    for point in (point for run in runs for point in run.get("history", [])):
        if point.get(key) is not None:
            losses.setdefault(point["round"], []).append(point[key])
    return {number: fmean(losses[number]) for number in sorted(losses)}


def _plan(runs: Sequence[Summary]) -> Numbers:
    plans = [run["privacy"].get("plan", {}) for run in runs]
    return {purpose: fmean(plan.get(purpose, 0) for plan in plans) for each in plans for purpose in each}


@as_svg
def _draw_curves(curves: Mapping[str, Mapping[int, float]], measure: str) -> Figure:
    figure = Figure((WIDTH, 2.7))
    axes, entries = figure.subplots(), []
    for number, (name, curve) in enumerate(curves.items()):
        dashes, dot = _DASHES[number % len(_DASHES)], "o" if len(curve) == 1 else ""
        [line] = axes.plot(list(curve), list(curve.values()), color=colour(number), linestyle=dashes, marker=dot)
        entries.append((line, name))
    axes.set(xlabel="gradient round", ylabel=measure)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
    legend_below(figure, entries)
    return figure


@as_svg
def _draw_plans(plans: Mapping[str, Numbers]) -> Figure:
    figure = Figure((WIDTH, 0.7 + 0.3 * len(plans)))
    axes, entries, starts = figure.subplots(), [], [0.0] * len(plans)
    for number, purpose in enumerate(dict.fromkeys(purpose for plan in plans.values() for purpose in plan)):
        shares = [plan.get(purpose, 0) for plan in plans.values()]
        fill = "#b5b5b5" if purpose == "reserve" else colour(number)
        bars = axes.barh(range(len(plans)), shares, 0.72, starts, color=fill, edgecolor="white", linewidth=0.6)
        figures = [f"{share:.0%}" if share >= 0.07 else "" for share in shares]
        axes.bar_label(bars, figures, label_type="center", color="white", fontsize=8, fontweight="bold")
        starts = [start + share for start, share in zip(starts, shares, strict=True)]
        entries.append((bars, purpose))
    axes.set_yticks(range(len(plans)), [label(name, 30) for name in plans])
    axes.set(xlim=(0, 1), ylim=(len(plans) - 0.5, -0.5), xlabel="share of the privacy budget ρ")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    legend_below(figure, entries)
    return figure
