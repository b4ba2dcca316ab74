"""A trial: one mode is run with the targets and without them, and the same attacks are made on both records."""

from collections.abc import Mapping, Sequence
from functools import partial

from fedsocial.experiments.audit.attacks import all_attacks
from fedsocial.experiments.audit.evidence import Findings, Summed, Uploaded
from fedsocial.experiments.audit.experiments import lying_server, record_scenario
from fedsocial.experiments.audit.scoring import Trial
from fedsocial.experiments.audit.sums import Subtraction, views
from fedsocial.experiments.audit.targets import Knowledge, Target, draw_targets, left_out
from fedsocial.experiments.audit.uploads import record_uploads
from fedsocial.experiments.laboratory.design import Design
from fedsocial.experiments.modes import offered_task
from fedsocial.experiments.paper.protocol import Protocol
from fedsocial.simulation.partition import divide
from fedsocial.simulation.scenario import Scenario
from fedsocial_client.data.client_data import ClientData


def run_trial(scenario: Scenario, most_targets: int) -> Trial:
    """Both runs have the same seed, so they differ by the targets alone."""
    settings = scenario.spec.settings
    assert settings.seed is not None
    parts = divide(scenario.whole, scenario.simulation, settings.seed)
    seen = Design.of(scenario.laboratory, list(parts)).groups[0]  # one group's sum says most about its users
    targets = draw_targets({name: parts[name] for name in seen}, scenario.spec, most_targets, settings.seed)
    names = [target.name for target in targets]
    others = left_out(scenario.whole, names)
    knowledge = Knowledge.of(others, scenario.spec)
    if settings.privacy == "paper":
        both = [_on_uploads(Protocol(scenario.spec, each), targets, knowledge) for each in (scenario.whole, others)]
    else:
        without = {client: left_out(part, names) for client, part in parts.items()}
        both = [
            _on_sums(scenario, each, {name: parts[name] for name in seen}, targets, knowledge)
            for each in (parts, without)
        ]
    return Trial(settings.privacy, settings.seed, *both)


def _on_uploads(protocol: Protocol, targets: Sequence[Target], knowledge: Knowledge) -> dict[str, Findings]:
    uploaded, found = Uploaded(targets, knowledge, record_uploads(protocol, targets), protocol.devices), {}
    for name, attack in all_attacks().items():
        found[name] = Findings()
        attack.on_uploads(uploaded, found[name])
    return found


def _on_sums(
    scenario: Scenario,
    parts: Mapping[str, ClientData],
    supposed: Mapping[str, ClientData],
    targets: Sequence[Target],
    knowledge: Knowledge,
) -> dict[str, Findings]:
    task, found = offered_task(scenario.spec), {}
    sums, seen = record_scenario(task, scenario, parts), {name: parts[name] for name in supposed}
    others = Subtraction(task, seen, targets)
    each_view = views(seen, sums, targets, others, partial(lying_server, task, scenario, parts))
    summed = Summed(targets, knowledge, task, sums, list(each_view), others, supposed)
    for name, attack in all_attacks().items():
        found[name] = Findings()
        attack.on_sums(summed, found[name])
    return found
