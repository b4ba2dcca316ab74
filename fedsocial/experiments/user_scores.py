"""Each user's scores on a simulation's test rows, kept so that two runs can be compared by a paired test."""

import numpy as np

from fedsocial_client.inference.metrics import Tally
from fedsocial_common.data.ids import keys
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder


def write_user_scores(folder: RunFolder, tally: Tally) -> None:
    """In the order of their ids' hashes, which is the same however the users were divided."""
    if tally.cohort is not None:
        order = np.argsort(hashes := keys(tally.cohort.names))
        ratios = {name: np.ascontiguousarray(each[:, order], np.float64) for name, each in tally.ratios.items()}
        fields = {"metrics": list(ratios), "cases": tally.cases}
        storage.write_arrays(folder.user_scores, {"users": hashes[order].view(np.int64), **ratios}, fields)


def read_user_scores(folder: RunFolder) -> tuple[bytes, Tally] | None:
    """With what tells whether two runs were scored on the same users."""
    if not folder.user_scores.is_file():
        return None
    arrays, fields = storage.read_arrays(folder.user_scores)
    return arrays["users"].tobytes(), Tally({name: arrays[name] for name in fields["metrics"]}, fields["cases"])
