"""All that a simulation is made from, read from the user's files and settings."""

from dataclasses import dataclass, field

from fedsocial import inputs
from fedsocial.simulation.holdout import read_test
from fedsocial_client.data.client_data import ClientData, Observed, fingerprint
from fedsocial_common.data import tables
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.data import PublicFiles, Simulation
from fedsocial_common.settings.deployment import Sharing
from fedsocial_common.settings.training import Training
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.tasks.warm_start import start_from


@dataclass(frozen=True)
class Scenario:
    """All that a simulation is made from."""

    spec: RunSpec
    whole: ClientData
    test: Observed | None
    simulation: Simulation
    sharing: Sharing
    start: Arrays = field(default_factory=dict)  # shared parameters that an earlier run left

    @classmethod
    def read(cls, data: tables.Source, test: tables.Source | float | None, given: inputs.Given) -> "Scenario":
        data, given = inputs.locate(data, given)
        settings = Training.pick(given)
        whole = inputs.read_client_data(data, given, task=settings.task)
        spec = inputs.draw_up(given, whole)
        whole, held = read_test(test, whole, given)
        earlier = PublicFiles.pick({"start_from": given.get("start_from")}).start_from
        start = {} if earlier is None else start_from(earlier, task_for(spec))
        return cls(spec, whole, held, Simulation.pick(given), Sharing.pick(given), start)

    def inputs(self) -> dict[str, object]:
        return {
            "role": "simulation",
            "--clients": self.simulation.clients,
            "--partition": self.simulation.partition,
            "--share-with-friends": self.sharing.share_with_friends,
            "--test": fingerprint(self.test),
            "--start-from": fingerprint(self.start),
            **self.whole.fingerprints(),
        }
