"""All that a simulation is made from, read from the user's files and settings."""

from dataclasses import dataclass, field

import numpy as np

from fedsocial import inputs
from fedsocial.simulation.holdout import read_test
from fedsocial.simulation.partition import describe_division, named_clients
from fedsocial_client.data.client_data import ClientData, Observed, fingerprint
from fedsocial_common.data import tables
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.data import PublicFiles, Simulation
from fedsocial_common.settings.deployment import Sharing, Turnout
from fedsocial_common.settings.training import Training
from fedsocial_common.store.storage import Arrays
from fedsocial_common.tasks.registry import task_for
from fedsocial_common.tasks.warm_start import start_from


@dataclass(frozen=True)
class Scenario:
    """If DATA names the clients, `simulation.clients` becomes their number."""

    spec: RunSpec
    whole: ClientData
    test: Observed | None
    simulation: Simulation
    sharing: Sharing
    start: Arrays = field(default_factory=dict)  # shared parameters that an earlier run left
    turnout: Turnout = field(default_factory=Turnout)

    def __post_init__(self) -> None:
        if names := named_clients(self.whole, self.simulation):
            object.__setattr__(self, "simulation", self.simulation.model_copy(update={"clients": len(names)}))

    @classmethod
    def read(cls, data: tables.Source, test: tables.Source | float | None, given: inputs.Given) -> "Scenario":
        data, given = inputs.locate(data, given)
        settings, simulation, future = Training.pick(given), Simulation.pick(given), inputs.start_of_test(given)
        if test is not None and future is not None:
            raise InputError("--test and --test-from both choose the test rows. Give one of them.")
        inputs.require_one_pipe({"DATA": data, "--test": test})
        whole = inputs.read_client_data(data, given, task=settings.task)
        spec = inputs.draw_up(given, whole)
        if future is None:
            whole, held = read_test(test, whole, given)
        elif isinstance(whole.rows, Interactions) and whole.rows.times is not None:
            # Read again, since a pair's earlier rows must not be merged with its later ones.
            whole, held = read_test(data, whole, given, (future, np.inf))
        else:
            raise InputError("--test-from needs times, and DATA has none. Give it a `time` column, or use --test.")
        describe_division(whole, simulation)
        earlier = PublicFiles.pick({"start_from": given.get("start_from")}).start_from
        start = {} if earlier is None else start_from(earlier, task_for(spec))
        return cls(spec, whole, held, simulation, Sharing.pick(given), start, Turnout.pick(given))

    def inputs(self) -> dict[str, object]:
        """What decides the result besides the spec. Run folders store it, so a new setting adds nothing by default."""
        division, fingerprints = self.simulation, self.whole.fingerprints()
        partition = f"taste --dirichlet {division.dirichlet}" if division.partition == "taste" else division.partition
        if division.sizes != "equal":
            partition += f" --sizes {division.sizes}"
        if named_clients(self.whole, division):
            partition, fingerprints["DATA"] = (
                "as in DATA",
                fingerprint((fingerprints["DATA"], fingerprint(self.whole.homes))),
            )
        turnout = self.turnout.model_dump(exclude_defaults=True)
        return {
            "role": "simulation",
            "--clients": f"{division.clients} {turnout}" if turnout else division.clients,
            "--partition": partition,
            "--share-with-friends": self.sharing.share_with_friends,
            "--test": fingerprint(self.test),
            "--start-from": fingerprint(self.start),
            **fingerprints,
        }
