import numpy as np
import pytest

from fedsocial_common.errors import FedsocialError
from fedsocial_server.checkpoints import Checkpoints, Progress


@pytest.fixture
def saved(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    progress = Progress({"weights": np.arange(4, dtype=np.float32)})
    for progress.journal.attempts in 7, 8:
        checkpoints.save(progress)
    return checkpoints, tmp_path / "checkpoint-a.safetensors", tmp_path / "checkpoint-b.safetensors"


def test_a_checkpoint_that_is_cut_or_changed_anywhere_gives_way_to_its_copy(saved):
    checkpoints, newest, _ = saved
    whole = newest.read_bytes()
    assert checkpoints.latest().journal.attempts == 8
    version = whole.index(b'"format": ') + len(b'"format": ')  # a higher one is refused as a newer fedsocial's
    for at in set(range(len(whole))) - {version}:
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :]:
            newest.write_bytes(damaged)
            progress = checkpoints.latest()
            assert (progress.journal.attempts, progress.shared["weights"].tolist()) == (8, [0, 1, 2, 3]), at


def test_two_damaged_checkpoints_are_not_taken_for_a_new_run(saved):
    checkpoints, *files = saved
    for file in files:
        file.write_bytes(b"")
    with pytest.raises(FedsocialError, match="Both checkpoints"):
        checkpoints.latest()
