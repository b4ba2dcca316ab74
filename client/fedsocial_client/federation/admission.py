"""Which users take part in a run. For each, that follows from their own rows and their own past, and from no link."""

from dataclasses import dataclass, replace

import numpy as np

from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.rows import Flags
from fedsocial_client.federation.matching import Match, match, public_of
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.data.ids import Ids, Names
from fedsocial_common.phrases import counted
from fedsocial_common.run_spec import RunSpec


@dataclass(frozen=True)
class Admission:
    """Each array is for all of the site's `users`."""

    users: Names
    match: Match
    held_back: Flags
    too_few_rows: Flags
    admitted: Flags

    @property
    def left_out(self) -> Names:
        return self.users[~self.admitted]

    def describe(self) -> str:
        rest = ~self.admitted & ~self.held_back
        reasons = {
            "for rows that are spelt or scaled otherwise than the run": ~self.admitted & self.held_back,
            "for too few rows that count": rest & self.too_few_rows,
            "for too little budget": rest & ~self.too_few_rows,
        }
        why = ", ".join(f"{np.sum(whom):,} {reason}" for reason, whom in reasons.items() if whom.any())
        return f"{np.sum(self.admitted):,} of {counted(len(self.users), 'user')} can take part." + (
            f" The others spend nothing, and are left out: {why}." if why else ""
        )


def admit(
    spec: RunSpec, client_data: ClientData, ledger: Ledger, *, limit: float, as_is: bool, trial: bool = False
) -> Admission:
    """Join the run in the ledger, or recall whom it admitted then. A `trial` writes nothing."""
    settings, found = spec.settings, match(client_data, public_of(spec))
    users, least = found.users, settings.min_rows or 1
    # Exact sums cost no budget, and there even a user without rows counts as somebody's friend.
    too_few_rows = found.rows < (least if settings.private or least > 1 else 0)
    held_back = found.held_back & (not as_is)
    admitted = ~too_few_rows & ~held_back
    if spec.run in ledger.runs:
        admitted = ledger.admitted(spec.run, users)
    elif trial:
        admitted[admitted] = ledger.can_afford(spec, ledger.lists.hashes(users[admitted]), limit=limit)
    else:
        admitted[admitted] = ledger.join(spec, users[admitted], limit=limit)
    return Admission(users, found, held_back, too_few_rows, admitted)


def without(client_data: ClientData, left_out: Names) -> ClientData:
    """The tables with no trace of these users."""
    if not len(left_out):
        return client_data
    gone = set(left_out.tolist())

    def stays(names: Names) -> Flags:
        return np.array([name not in gone for name in names.tolist()], bool)

    def rows_of(ids: Ids) -> Flags:
        return stays(ids.names)[ids.codes]

    rows, links, features, valid = client_data.rows, client_data.links, client_data.features, client_data.valid
    kept = rows_of(rows.users)
    return replace(
        client_data,
        rows=rows if kept.all() else rows.take(kept),
        links=links.take(rows_of(links.users) & rows_of(links.friends)),
        features=features and features.take(stays(features.users)),
        valid=valid and valid.take(rows_of(valid.users)),
        residents=[user for user in client_data.residents if user not in gone],
    )
