"""A year of monthly runs, in which each user's budget is spent once, scored on the thirteenth month.

python -m benchmarks.training_again FOLDER [SEED]

FOLDER holds events.tsv (user, item, time, client) and items.tsv (item, and the month from which it exists). Months
have 30 days, and the first begins on the day of the first event.
"""

import sys
from collections import deque
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.markdown import print_table
from fedsocial import inputs
from fedsocial.simulation.federation import federate, simulated_sites
from fedsocial.simulation.figures import figures_of
from fedsocial.simulation.partition import divide
from fedsocial_client.data.outcome import Outcome
from fedsocial_client.inference.personal_stage import fit_site
from fedsocial_common.data.ids import as_names
from fedsocial_common.privacy.accounting import epsilon_of
from fedsocial_common.settings.data import Simulation
from fedsocial_common.tasks.plan import with_min_rows
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.tasks.warm_start import on_catalogue

MONTHS, DAY = 12, 86_400


def monthly_runs(whole, month, catalogues, seed):
    """Yields each month's task, its sites' tables, and what it left each site with."""
    ledgers, earlier, shared = {}, None, {}
    for number in range(1, MONTHS + 1):
        so_far = replace(whole, rows=whole.rows.take(month <= number))
        spec = inputs.draw_up({"task": "ranking", "seed": seed}, so_far)
        settings = with_min_rows(spec.settings.model_copy(update={"min_rows": None}), later_run=number > 1)
        task = task_for(replace(spec, run=f"{number:032x}", settings=settings, catalogue=catalogues[number]))
        parts = divide(so_far, Simulation(), seed)
        sites = simulated_sites(task, parts, ledgers=ledgers)
        start = on_catalogue(shared, earlier, task) if earlier else None
        earlier, shared = task.spec, task.final(federate(task, sites, start=start).progress.shared)
        yield task, parts, {name: site.outcome for name, site in sites.items()}, ledgers


def scored(task, parts, outcomes, test):
    return figures_of({name: fit_site(task, part, (), outcomes[name]) for name, part in parts.items()}, test)


def rows(folder, seed):
    whole = inputs.read_client_data(folder / "events.tsv", {}, task="ranking")
    month = (whole.rows.times // DAY - whole.rows.times.min() // DAY) // 30 + 1
    items = pd.read_csv(folder / "items.tsv", sep="\t", dtype={"item": str})
    catalogues = {number: as_names(sorted(items.item[items.month <= number])) for number in range(1, MONTHS + 1)}
    runs = monthly_runs(whole, month, catalogues, seed)
    first, _, outcomes, _ = next(runs)
    start = next(iter(outcomes.values())).shared
    last, parts, outcomes, ledgers = deque(runs, maxlen=1).pop()
    test = whole.rows.take(month == MONTHS + 1)
    again, updated = (
        scored(last, parts, outcomes, test),
        scored(first, parts, dict.fromkeys(parts, Outcome(start)), test),
    )
    yield "on the thirteenth month", "NDCG@20"
    yield "each site alone", f"{again['alone']['ndcg']:.4f}"
    yield "the first month's run, refitted on twelve months' rows", f"{updated['test']['ndcg']:.4f}"
    yield "twelve runs, each from the one before", f"{again['test']['ndcg']:.4f}"
    most = max(ledger.spent_by(ledger.lists.hashes(parts[name].users())).max() for name, ledger in ledgers.items())
    yield "the most ε that any user has spent", f"{epsilon_of(rho=most, delta=last.settings.delta):.2f}"


if __name__ == "__main__":
    print_table(rows(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0))
