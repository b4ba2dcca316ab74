"""All that a simulation is made from, read from the user's files and settings."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedsocial import inputs
from fedsocial.simulation.holdout import read_test
from fedsocial.simulation.partition import describe_division, named_clients
from fedsocial_client.data.client_data import ClientData, Observed, fingerprint
from fedsocial_common.data import tables
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.base import flag
from fedsocial_common.settings.data import PublicFiles, Simulation
from fedsocial_common.settings.deployment import Sharing, Turnout
from fedsocial_common.settings.idle import refuse_idle, without_idle
from fedsocial_common.settings.laboratory import Laboratory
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
    laboratory: Laboratory = field(default_factory=Laboratory)
    derived: tuple[str, ...] = ()  # the public settings that were taken from DATA

    def __post_init__(self) -> None:
        if names := named_clients(self.whole, self.simulation):
            object.__setattr__(self, "simulation", self.simulation.model_copy(update={"clients": len(names)}))

    @classmethod
    def read(cls, data: tables.Source, test: tables.Source | float | None, given: inputs.Given) -> "Scenario":
        refuse_idle(inputs.with_task(data, given))
        data, given = inputs.locate(data, given)
        settings, simulation, future = Training.pick(given), Simulation.pick(given), inputs.start_of_test(given)
        if test is not None and future is not None:
            raise InputError("--test and --test-from both choose the test rows. Give one of them.")
        if test is None and future is None and given.get("k") is not None:
            raise InputError("-k is the cut-off for scoring test rows. Give --test too, such as --test 0.2.")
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
        return cls(spec, whole, held, simulation, Sharing(), start).with_options(given)

    @property
    def salt(self) -> tuple[int, ...]:
        """With one seed, a run would otherwise repeat the noise of the run that it starts from."""
        return (int(fingerprint(self.start), 16),) if self.start else ()

    def with_options(self, given: inputs.Given) -> "Scenario":
        """With the options that neither the spec holds nor the reading of the files depends on."""
        return replace(
            self,
            simulation=Simulation.pick(given),
            sharing=Sharing.pick(given),
            turnout=Turnout.pick(given),
            laboratory=Laboratory.pick(given),
            derived=inputs.derived_from_data(given),
        )

    def with_settings(self, **settings: Any) -> "Scenario":
        return replace(self, spec=replace(self.spec, settings=self.spec.settings.model_copy(update=settings)))

    def in_mode(self, mode: str) -> "Scenario":
        """Without the settings that the mode would ignore."""
        options = without_idle(self.options() | {"privacy": mode})
        spec = replace(self.spec, settings=Training.pick(options))
        return replace(self, spec=spec, sharing=Sharing.pick(options), laboratory=Laboratory.pick(options))

    def options(self) -> dict[str, Any]:
        groups = self.simulation, self.sharing, self.turnout, self.laboratory, self.spec.settings
        return {name: value for group in groups for name, value in group.model_dump().items()}

    def inputs(self) -> dict[str, object]:
        """What decides the result besides the spec. Run folders store it, so a newer setting is None by default."""
        division, fingerprints = self.simulation, self.whole.fingerprints()
        partition = f"taste --dirichlet {division.dirichlet}" if division.partition == "taste" else division.partition
        if division.sizes != "equal":
            partition += f" --sizes {division.sizes}"
        if named_clients(self.whole, division):
            partition, fingerprints["DATA"] = (
                "as in DATA",
                fingerprint((fingerprints["DATA"], fingerprint(self.whole.homes))),
            )
        changed = self.turnout.model_dump(exclude_defaults=True) | self.laboratory.model_dump(exclude_defaults=True)
        return {
            "role": "simulation",
            "--clients": division.clients,
            "--partition": partition,
            "--share-with-friends": self.sharing.share_with_friends,
            **{flag(name): changed.get(name) for name in (*Turnout.model_fields, *Laboratory.model_fields)},
            "--test": fingerprint(self.test),
            "--start-from": fingerprint(self.start),
            **fingerprints,
        }
