"""Runs that were scored on the same test rows, compared user by user."""

from collections.abc import Mapping

from fedsocial.experiments.report.content import Table
from fedsocial.experiments.report.groups import interval_cell
from fedsocial.experiments.user_scores import read_user_scores
from fedsocial_client.inference.metrics import paired_test
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.summary import Summary, gain, metric_name

_CAPTION = (
    "Each run against “{first}”, by a paired t-test over the users. It allows for luck in the choice of users, but not "
    "for luck in training, which a sweep's repeats measure."
)


def paired(runs: Mapping[str, RunFolder], summaries: Mapping[str, Summary]) -> tuple[list[str], list[Table]]:
    """A sentence for each run after the first, and the table of those that can be tested against it."""
    (first, reference), *others = runs.items()
    scores = {name: read_user_scores(run) for name, run in runs.items()}
    k, sentences, rows = summaries[first].get("k", 20), [], []
    for name, run in others:
        ours, theirs = scores[name], scores[first]
        same = run.inputs().get("--test") == reference.inputs().get("--test") and summaries[name].get("k") == k
        if not (ours and theirs and same and ours[0] == theirs[0] and list(ours[1].ratios) == list(theirs[1].ratios)):
            sentences.append(f"“{name}” and “{first}” have no paired test. That takes the same --test rows and -k.")
            continue
        for number, metric in enumerate(ours[1].ratios):
            if found := paired_test(ours[1], theirs[1], metric):
                change = gain(ours[1].scores(), theirs[1].scores(), metric)
                p = f"{found.p:.2g}" if found.p >= 1e-6 else "below 1e-06"
                rows.append([name, metric_name(metric, k), f"{change:+.1%}", interval_cell(found.interval), p])
                how = (
                    f"{abs(change):.1%} {'better' if change > 0 else 'worse'} than"
                    if found.p < 0.05
                    else "not told apart from"
                )
                said = f"“{name}” was {how} “{first}” in {rows[-1][1]}, user by user (95% interval: {rows[-1][3]})."
                sentences += [said] * (number == 0)
    header = ["run", "metric", "better by", "95% interval", "p"]
    return sentences, [Table("paired-test", _CAPTION.format(first=first), header, rows, keys=2)] * bool(rows)
