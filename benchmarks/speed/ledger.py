"""What admitting and charging a million users adds to a run, in CPU seconds: `python -m benchmarks.speed.ledger`."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedsocial_client.data.made_up import made_up_data
from fedsocial_client.federation.admission import admit
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Links
from fedsocial_common.kits import new_kit
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.training import Training
from fedsocial_common.tasks.plan import budget_of

USERS, ROWS_EACH, RUNS, RELEASES = 1_000_000, 10, 12, 70


def seconds_each_run():
    """Every user is in every run, which is the most that the ledger can have to look through."""
    settings, catalogue = Training(runs=RUNS, scale=(1, 5)), as_names(map(str, range(10_000)))
    client_data = made_up_data(RunSpec("", settings, catalogue), [ROWS_EACH] * USERS)
    users = client_data.rows.users.names
    named = (Ids(users, np.roll(np.arange(USERS), step)) for step in (0, 1))
    client_data = replace(client_data, links=Links(*named, Ids(as_names([""]), np.zeros(USERS, np.int64))))
    with tempfile.TemporaryDirectory() as folder:
        kit = new_kit(Path(folder), "site").folder
        for number in range(RUNS):
            began, spec = time.process_time(), RunSpec(f"run-{number}", settings, catalogue)
            ledger = Ledger.open(kit)
            assert admit(spec, client_data, ledger, limit=budget_of(Training()), as_is=False).admitted.all()
            for attempt in range(1, RELEASES + 1):
                ledger.charge(spec.run, attempt, "", {}, "gradients", 0.98 * budget_of(settings) / RELEASES)
            ledger.close(spec.run)
            yield time.process_time() - began


if __name__ == "__main__":
    print(*(f"run {number}: {seconds:.2f} s" for number, seconds in enumerate(seconds_each_run(), 1)), sep="\n")
