import re
import shutil
import subprocess
import sys

import pytest

from fedsocial.simulation.partition import write_split
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_common.privacy.accounting import epsilon_of
from fedsocial_common.settings.data import Simulation
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from tests.deployment import machines
from tests.support import small_ratings

UNSHARE = ["env", "unshare", "--map-root-user", "--mount", "--net", "--pid", "--kill-child", "--mount-proc"]


@pytest.mark.slow
def test_the_page_word_for_word_across_namespaces_with_delay_and_a_partition(tmp_path):
    trial = ["ip", "link", "add", "name", "one", "type", "veth", "peer", "name", "other"]
    if subprocess.run([*UNSHARE, *trial], capture_output=True, check=False).returncode:
        pytest.skip("network namespaces can't be made here")
    write_split(small_ratings(), Simulation(clients=3), 0, tmp_path)
    (tmp_path / "hub").mkdir()
    shutil.move(tmp_path / "catalogue.txt", tmp_path / "hub")
    for number, site in enumerate(machines.SITES, 1):
        (tmp_path / f"client-{number}").rename(tmp_path / site)

    done = subprocess.run(
        [*UNSHARE, sys.executable, machines.__file__, tmp_path], capture_output=True, text=True, timeout=480
    )
    assert done.returncode == 0, done.stderr

    said = "".join(log.read_text() for log in tmp_path.glob("*.log"))
    assert len(set(re.findall(r"(?:[0-9a-f]{8}-){7}[0-9a-f]{8}", said))) == 1
    assert "Waiting up to 600 s for the server at hub:7470" in said
    january, february = (storage.read_json(tmp_path / "hub" / run / "summary.json") for run in ("january", "february"))
    assert [summary["history"][-1]["clients"] for summary in (january, february)] == [2, 3]
    for site in machines.SITES:
        assert (tmp_path / site / "recommendations.csv").read_text().count("\n") == 1 + 5 * 50
        assert "a-new-item" in RunFolder(tmp_path / site / "february").spec().position
        assert 3.5 < epsilon_of(rho=Ledger.open(tmp_path / site / "kit").spent, delta=1e-5) <= 4
