"""The figures of a simulation's summary: joining beside going alone, for everyone, for each site and by size."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedsocial.simulation.evaluation import by_site, evaluate
from fedsocial_client.data.client_data import Observed
from fedsocial_client.inference.metrics import Tally
from fedsocial_client.inference.personal_stage import SiteFit, comparison

_SIZE_GROUPS, _UNEQUAL = 4, 1.5  # sites are grouped by size once the largest is this many times the smallest


def figures_of(fits: Mapping[str, SiteFit], test: Observed | None) -> dict[str, Any]:
    if test is None:
        tallies = [(fit.joined.held_out, fit.alone.held_out) for fit in fits.values()]
    else:
        tests = by_site(test, [fit.joined.model.users for fit in fits.values()])
        tallies = [_on_test(fit, rows) for fit, rows in zip(fits.values(), tests, strict=True)]
    clients = {}
    for (name, fit), (joined, alone) in zip(fits.items(), tallies, strict=True):
        figures = comparison(joined, alone) | {"held_out": fit.joined.held_out.scores(), "served": fit.served}
        clients[name] = {"users": len(fit.joined.model.users)} | figures
    return {
        "measured_on": "the clients' held-out rows" if test is None else "the test rows",
        **_pooled(tallies),
        "by_size": _by_size([len(fit.joined.model.users) for fit in fits.values()], tallies),
        "clients": clients,
    }


def _on_test(fit: SiteFit, rows: Observed) -> tuple[Tally, Tally]:
    alone = evaluate(fit.alone.model, rows)
    return alone if fit.joined is fit.alone else evaluate(fit.joined.model, rows), alone


def _pooled(tallies: list[tuple[Tally, Tally]]) -> dict[str, Any]:
    return comparison(*map(Tally.joined, zip(*tallies, strict=True)))


def _by_size(sizes: list[int], tallies: list[tuple[Tally, Tally]]) -> list[dict[str, Any]]:
    """From the smallest sites to the largest, in groups of equally many sites."""
    order = np.argsort(sizes, kind="stable")
    groups = np.array_split(order, min(_SIZE_GROUPS, len(sizes)) if max(sizes) > _UNEQUAL * min(sizes) + 1 else 1)
    return [
        {"clients": len(group), "fewest_users": sizes[group[0]], "most_users": sizes[group[-1]]}
        | _pooled([tallies[site] for site in group])
        for group in groups
    ]
