"""Who gained: accuracy by the size of a user's site, and by how many rows the user has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fedsocial.experiments.report.content import NOTHING, Picture, Table
from fedsocial.experiments.report.findings import cut_off
from fedsocial.experiments.report.plotting import GREY, WIDTH, as_svg, colour, legend_below, marker
from fedsocial.experiments.sweep.results import Estimate
from fedsocial_common.summary import Summary, metric_name

Repeats = Mapping[str, Sequence[Summary]]  # under each label, one run or several to average
_KINDS = {"by_size": ("users", "size of site", "users on a site"), "by_activity": ("rows", "activity", "a user's rows")}
_MOST_SERIES = 8
_INTERVALS = "An interval is over the users of one run, or over the repeats of several."


@dataclass(frozen=True)
class Group:
    """The same quarter of the sites or of the users, in each repeat."""

    span: str
    gain: float
    interval: tuple[float, float] | None
    scores: dict[str, dict[str, float]]  # under "test" and "alone"

    @classmethod
    def of(cls, repeats: Sequence[dict[str, Any]], unit: str) -> "Group":
        span = (
            f"{min(each[f'fewest_{unit}'] for each in repeats):,} to {max(each[f'most_{unit}'] for each in repeats):,}"
        )
        gain = Estimate.of([each["gain"] for each in repeats])
        interval = (gain.mean - gain.margin, gain.mean + gain.margin) if gain.runs > 1 else repeats[0]["gain_interval"]
        scores = {
            key: {metric: fmean(each[key][metric] for each in repeats) for metric in repeats[0][key]}
            for key in ("test", "alone")
        }
        return cls(span, gain.mean, interval, scores)


def group_pictures(repeats: Repeats) -> list[Picture]:
    return [
        Picture(f"gain-{key}".replace("_", "-"), f"The gain from joining, by {title}. {_INTERVALS}", _draw(found, axis))
        for key, (unit, title, axis) in _KINDS.items()
        if 0 < len(found := _groups(repeats, key, unit)) <= _MOST_SERIES
    ]


def group_tables(repeats: Repeats) -> list[Table]:
    tables, k = [], cut_off(runs[0] for runs in repeats.values())
    for key, (unit, title, axis) in _KINDS.items():
        groups = [(name, group) for name, own in _groups(repeats, key, unit).items() for group in own]
        columns = [(metric, way) for metric in _metrics(groups) for way in ("test", "alone")]
        rows = [
            [name, group.span, f"{group.gain:+.1%}", interval_cell(group.interval)]
            + [
                f"{group.scores[way][metric]:.4f}" if metric in group.scores[way] else NOTHING
                for metric, way in columns
            ]
            for name, group in groups
        ]
        headings = [metric_name(metric, k) + " alone" * (way == "alone") for metric, way in columns]
        header = ["run", axis, "gain from joining", "95% interval", *headings]
        tables += [Table(key.replace("_", "-"), f"By {title}. {_INTERVALS}", header, rows, keys=2)] * bool(rows)
    return tables


def interval_cell(interval: Sequence[float] | None) -> str:
    return NOTHING if interval is None else f"{interval[0]:+.1%} to {interval[1]:+.1%}"


def _metrics(groups: Sequence[tuple[str, Group]]) -> list[str]:
    return list(dict.fromkeys(metric for _, group in groups for metric in group.scores["test"]))


def _groups(repeats: Repeats, key: str, unit: str) -> dict[str, list[Group]]:
    """Where there is more than one, and every repeat has measured the same number."""
    found = {}
    for name, runs in repeats.items():
        each_run = [[group for group in run.get(key, []) if group["gain"] is not None] for run in runs]
        if len({len(groups) for groups in each_run}) == 1 and len(each_run[0]) > 1:
            found[name] = [Group.of(same, unit) for same in zip(*each_run, strict=True)]
    return found


@as_svg
def _draw(series: Mapping[str, list[Group]], axis: str) -> Figure:
    figure = Figure((WIDTH, 2.8))
    axes, entries = figure.subplots(), []
    for number, (name, groups) in enumerate(series.items()):
        x = [place + 0.4 * ((number + 0.5) / len(series) - 0.5) for place in range(len(groups))]
        [line] = axes.plot(x, [group.gain for group in groups], color=colour(number), marker=marker(number))
        lows, highs = zip(*(group.interval or (group.gain, group.gain) for group in groups), strict=True)
        axes.vlines(x, lows, highs, color=colour(number), linewidth=0.9)
        entries.append((line, name))
    spans = [[group.span for group in groups] for groups in series.values()]
    longest = max(spans, key=len)
    same = all(each == longest for each in spans)
    axes.set_xticks(range(len(longest)), longest if same else [f"group {n + 1}" for n in range(len(longest))])
    axes.set(xlabel=axis + ", from fewest to most" * (not same), ylabel="gain over going alone")
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    legend_below(figure, entries)
    return figure
