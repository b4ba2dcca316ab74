"""Finished runs, side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedsocial.experiments.report.content import NOTHING, Section, Table, metric_name
from fedsocial.experiments.report.training import training_pictures
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.summary import Summary, gain, in_words

_OPTIONS = ("role", "--clients", "--partition", "--share-with-friends")  # the other inputs are private fingerprints


def runs_section(folders: Sequence[Path]) -> Section:
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder) for folder in folders]
    runs = dict(zip(names, map(RunFolder, folders), strict=True))
    summaries = {name: storage.read_json(run.summary) for name, run in runs.items()}
    tables = [_comparison(summaries)]
    if len(runs) > 1:
        title, paragraphs = f"{len(runs)} runs", []
    else:
        [(name, summary)] = summaries.items()
        title, paragraphs = f"Run: {name}", in_words(summary).splitlines()
        tables += _clients(summary)
    pictures = training_pictures({name: [summary] for name, summary in summaries.items()})
    return Section(title, paragraphs, pictures, tables, {name: _recipe(run) for name, run in runs.items()})


def _comparison(summaries: dict[str, Summary]) -> Table:
    metrics = list(dict.fromkeys(metric for summary in summaries.values() for metric in summary.get("test", {})))
    rows = []
    for name, summary in summaries.items():
        privacy = summary["privacy"]
        spent = NOTHING if privacy["epsilon"] is None else f"{privacy['epsilon']:.2f}"
        scores = _scores(summary.get("test", {}), summary.get("alone", {}), metrics)
        rows.append([name, summary["model"], privacy["mode"], spent, str(summary["rounds"]), *scores])
    places = dict.fromkeys(summary["measured_on"] for summary in summaries.values() if summary.get("test"))
    caption = (
        f"Measured on {' or '.join(places)}." if places else "A server learns no accuracy: each client has its own."
    )
    return Table(caption, ["run", "model", "mode", "ε spent", "rounds", *_headings(metrics)], rows, keys=3)


def _clients(summary: Summary) -> list[Table]:
    if not summary.get("clients") or not summary.get("test"):
        return []
    metrics = list(summary["test"])
    rows = [[name, *_scores(own["held_out"], own["alone"], metrics)] for name, own in summary["clients"].items()]
    return [Table("Each client, on its own held-out rows.", ["client", *_headings(metrics)], rows)]


def _headings(metrics: list[str]) -> list[str]:
    return [metric_name(metric) + suffix for metric in metrics for suffix in ("", " alone")] + ["gain from joining"]


def _scores(joined: dict[str, float], alone: dict[str, float], metrics: list[str]) -> list[str]:
    cells = [f"{each[metric]:.4f}" if metric in each else NOTHING for metric in metrics for each in (joined, alone)]
    return [*cells, f"{gain(joined, alone):+.1%}" if joined and alone else NOTHING]


def _recipe(run: RunFolder) -> dict[str, Any]:
    inputs = storage.read_json(run.description)["inputs"]
    options = {name.removeprefix("--"): inputs[name] for name in _OPTIONS if name in inputs}
    return options | run.spec().settings.model_dump()
