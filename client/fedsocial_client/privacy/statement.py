"""A ledger in words, for `kit show`."""

import math

import numpy as np

from fedsocial_client.privacy.accounts import Account
from fedsocial_client.privacy.ledger import OF_FORMAT_1, Ledger
from fedsocial_common.phrases import counted
from fedsocial_common.privacy.accounting import epsilon_of, rho_of
from fedsocial_common.settings.deployment import Limits

_PLANNED_RUNS = (1, 2, 4, 12)


def describe(ledger: Ledger, limits: Limits) -> str:
    delta, limit = limits.max_delta, rho_of(epsilon=limits.max_epsilon, delta=limits.max_delta)
    lists = {run: ledger.lists.read(run) for run, account in ledger.runs.items() if account.users is not None}
    known = np.unique(np.concatenate([np.zeros(0, np.uint64), *(each for each in lists.values() if each is not None)]))
    of_anyone = sum(account.spent for run, account in ledger.runs.items() if lists.get(run) is None)
    spent = ledger.spent_by(known)
    most = float(spent.max(initial=of_anyone))
    noisy = f"ε = {epsilon_of(rho=most, delta=delta):.2f} at δ = {delta:g} (ρ = {most:.4f})"
    if exact := sum(account.exact_releases for account in ledger.runs.values()):
        lines = [f"Spent: no ε holds, after {counted(exact, 'exact sum')}. Noisy sums alone come to {noisy}"]
    else:
        lines = [f"Spent: {noisy}, by the users who have spent most"]
    lines += [_line(run, account, lists.get(run) is not None) for run, account in ledger.runs.items()]

    left = max(limit - most, 0)
    lines.append(f"Left to those users under --max-epsilon {limits.max_epsilon:g}: ρ = {left:.4f}")
    if total := _affordable(left, delta):
        lines += [
            f"  {counted(runs, 'run')} of ε = {_affordable(left / runs, delta):.2f}, "
            f"if the server is given --epsilon {total:g} --runs {runs}"
            for runs in _PLANNED_RUNS
        ]
    if not ledger.runs:
        return "\n".join([*lines, "No user has taken part yet, so all can."])
    lines.append(f"Who can take part in the next run of --epsilon {limits.max_epsilon:g}:")
    for runs in _PLANNED_RUNS:
        room = limit * (1 + 1e-12) - limit / runs
        lines.append(
            f"  with --runs {runs}: {int(np.sum(spent <= room)):,} of the {counted(len(known), 'user')} of earlier "
            f"runs, and {'every' if of_anyone <= room else 'no'} new user"
        )
    return "\n".join(lines + upgrade_advice(ledger))


def upgrade_advice(ledger: Ledger) -> list[str]:
    if not any(run.endswith(OF_FORMAT_1) and each.spent and each.users is None for run, each in ledger.runs.items()):
        return []
    return [
        "Runs of fedsocial 0.1 count against every user, new ones too, until "
        f"`fedsocial kit upgrade {ledger.kit} RUN...` is shown their run folders."
    ]


def _line(run: str, account: Account, users_known: bool) -> str:
    costs = [f"{purpose} ρ = {rho:.4f}" for purpose, rho in account.rho.items()]
    costs += [f"{counted(account.exact_releases, 'exact sum')}, which no ε covers"] * bool(account.exact_releases)
    who = counted(account.users or 0, "user") if users_known else "every user"
    state = "" if account.closed else f"; not finished, with ρ = {account.reserved:.4f} reserved"
    return f"  {account.began}, run {run[:8]}, {who}: {', '.join(costs) or 'nothing'}{state}"


def _affordable(rho: float, delta: float) -> float:
    """The largest ε of two decimals that costs no more than `rho`."""
    return math.floor(100 * epsilon_of(rho=rho, delta=delta) + 1e-11) / 100
