"""The strategy in Flower's own loop, with no plan, checkpoint or update of ours around it."""

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord

from fedsocial.simulation.federation import ROSTER, respond_or_raise, simulated_sites
from fedsocial.simulation.local_grid import LocalGrid
from fedsocial_client.federation.app import client_app
from fedsocial_common.privacy.clipping import Contributions, Layout
from fedsocial_common.privacy.members import Members
from fedsocial_common.tasks.registry import task_for
from fedsocial_server.attendance import Attendance
from fedsocial_server.groups import Groups
from fedsocial_server.strategy import SecureSum
from tests.support import scenario, small_ratings


def test_flowers_start_finds_the_mean_of_three_sites_by_gradient_descent(monkeypatch):
    whole, points = small_ratings(users=5), {"a": [1, 0], "b": [2, 6], "c": [6, 0]}
    task = task_for(scenario(whole, privacy="secure").spec)
    monkeypatch.setattr(task, "check", lambda shared, purpose: None)
    monkeypatch.setattr(task, "layout", lambda purpose, shared: Layout(2))
    apps = {}
    for name, site in simulated_sites(task, dict.fromkeys(points, whole), masked=True).items():
        site.enrol().contributions = lambda purpose, shared, _, own=points[name]: [
            Contributions.only_dense(shared["guess"][None] - own)
        ]
        apps[name] = client_app(lambda message, _, site=site: respond_or_raise(site, message))

    def descend(arrays, total):
        return ArrayRecord({"guess": Array(arrays["guess"].numpy() - total["sum"].numpy() / 6)})

    grid = LocalGrid(apps)
    attendance = Attendance(grid, task.spec.text, Members.for_simulation(points, ROSTER), timeout=10)
    strategy = SecureSum(task.spec, attendance, Groups(attendance, quorum=3), update=descend)
    config = ConfigRecord({"purpose": "mean", "size": 2})
    result = strategy.start(grid, ArrayRecord({"guess": Array(np.zeros(2))}), num_rounds=12, train_config=config)
    np.testing.assert_allclose(result.arrays["guess"].numpy(), [3, 2], atol=1e-3)
    assert result.train_metrics_clientapp[12]["clients"] == 3
