"""Finished runs, side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedsocial.experiments.report import findings
from fedsocial.experiments.report.content import NOTHING, Findings, Section, Table
from fedsocial.experiments.report.groups import group_pictures, group_tables, interval_cell
from fedsocial.experiments.report.paired import paired
from fedsocial.experiments.report.training import training_pictures
from fedsocial_common.settings.base import flag
from fedsocial_common.settings.idle import without_idle
from fedsocial_common.settings.laboratory import Laboratory
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.summary import Summary, gain, in_words, metric_name

# The other inputs are private fingerprints.
_OPTIONS = ("clients", "partition", "share_with_friends", "dropout", "sample", *Laboratory.model_fields)


def runs_section(folders: Sequence[Path]) -> Section:
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder) for folder in folders]
    runs = dict(zip(names, map(RunFolder, folders), strict=True))
    summaries = {name: storage.read_json(run.summary) for name, run in runs.items()}
    recipes, repeats = {name: _recipe(run) for name, run in runs.items()}, {n: [s] for n, s in summaries.items()}
    compared, tests = paired(runs, summaries)
    tables = [_comparison(summaries), *tests, *group_tables(repeats)]
    if len(runs) > 1:
        title, paragraphs = f"{len(runs)} runs", []
    else:
        [(name, summary)] = summaries.items()
        title, paragraphs = f"Run: {name}", in_words(summary).splitlines()
        tables += _clients(summary)
    found = Findings(
        findings.learnt(summaries),
        findings.spent(summaries),
        [each for name in runs for each in findings.not_covered(summaries[name], recipes[name])],
        [*findings.gained(summaries), *compared],
    )
    return Section(title, found, paragraphs, [*group_pictures(repeats), *training_pictures(repeats)], tables, recipes)


def _comparison(summaries: dict[str, Summary]) -> Table:
    metrics = list(dict.fromkeys(metric for summary in summaries.values() for metric in summary.get("test", {})))
    rows = [
        [
            name,
            run["model"],
            run["privacy"]["mode"],
            findings.epsilon_cell(run),
            *_scores(run, metrics),
            str(run["rounds"]),
        ]
        for name, run in summaries.items()
    ]
    places = dict.fromkeys(summary["measured_on"] for summary in summaries.values() if summary.get("test"))
    caption = (
        f"Measured on {' or '.join(places)}." if places else "A server learns no accuracy: each client has its own."
    )
    headings = _headings(metrics, findings.cut_off(summaries.values()))
    return Table("accuracy", caption, ["run", "model", "mode", "ε spent", *headings, "rounds"], rows, keys=3)


def _clients(summary: Summary) -> list[Table]:
    if not summary.get("clients") or not summary.get("test"):
        return []
    # In 0.1.0, a client's figures were all of its held-out rows.
    clients = {name: {"test": own["held_out"]} | own for name, own in summary["clients"].items()}
    metrics, on_test = list(summary["test"]), all("test" in own for own in summary["clients"].values())
    rows = [[name, str(own.get("users", NOTHING)), *_scores(own, metrics)] for name, own in clients.items()]
    caption = f"Each client, on {summary['measured_on'] if on_test else 'its own held-out rows'}."
    return [Table("clients", caption, ["client", "users", *_headings(metrics, findings.cut_off([summary]))], rows)]


def _headings(metrics: list[str], k: int | str) -> list[str]:
    names = [metric_name(metric, k) + suffix for metric in metrics for suffix in ("", " alone")]
    return ["gain from joining", "95% interval", *names]


def _scores(figures: dict[str, Any], metrics: list[str]) -> list[str]:
    joined, alone = figures.get("test", {}), figures.get("alone", {})
    cells = [f"{each[metric]:.4f}" if metric in each else NOTHING for metric in metrics for each in (joined, alone)]
    gained = f"{gain(joined, alone):+.1%}" if joined and alone else NOTHING
    return [gained, interval_cell(figures.get("gain_interval")), *cells]


def _recipe(run: RunFolder) -> dict[str, Any]:
    inputs = run.inputs()
    options = {name: inputs.get(flag(name)) for name in _OPTIONS}
    return without_idle({"role": inputs["role"]} | options | run.spec().settings.model_dump())
