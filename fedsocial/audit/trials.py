"""A trial: one mode is run with the targets and without them, and the same attacks are made on both records."""

from collections.abc import Mapping, Sequence

from fedsocial.audit.attacks import all_attacks
from fedsocial.audit.evidence import Findings, Summed, Uploaded
from fedsocial.audit.recording import record
from fedsocial.audit.scoring import Trial
from fedsocial.audit.sums import Subtraction, views
from fedsocial.audit.targets import Knowledge, Target, draw_targets, left_out
from fedsocial.audit.uploads import record_uploads
from fedsocial.paper.protocol import Protocol
from fedsocial.partition import divide
from fedsocial.simulation import Scenario, offered_task
from fedsocial_client.holdings import Holdings


def run_trial(scenario: Scenario, most_targets: int) -> Trial:
    """Both runs have the same seed, so they differ by the targets alone."""
    settings = scenario.charter.settings
    assert settings.seed is not None
    parts = divide(scenario.whole, scenario.simulation, settings.seed)
    targets = draw_targets(parts, scenario.charter, most_targets, settings.seed)
    names = [target.name for target in targets]
    others = left_out(scenario.whole, names)
    knowledge = Knowledge.of(others, scenario.charter)
    if settings.privacy == "paper":
        both = [_on_uploads(Protocol(scenario.charter, each), targets, knowledge) for each in (scenario.whole, others)]
    else:
        without = {client: left_out(part, names) for client, part in parts.items()}
        both = [_on_sums(scenario, each, parts, targets, knowledge) for each in (parts, without)]
    return Trial(settings.privacy, settings.seed, *both)


def _on_uploads(protocol: Protocol, targets: Sequence[Target], knowledge: Knowledge) -> dict[str, Findings]:
    uploaded, found = Uploaded(targets, knowledge, record_uploads(protocol, targets), protocol.devices), {}
    for name, attack in all_attacks().items():
        found[name] = Findings()
        attack.on_uploads(uploaded, found[name])
    return found


def _on_sums(
    scenario: Scenario,
    parts: Mapping[str, Holdings],
    supposed: Mapping[str, Holdings],
    targets: Sequence[Target],
    knowledge: Knowledge,
) -> dict[str, Findings]:
    task, found = offered_task(scenario.charter), {}
    sums = record(task, parts, shares_with_friends=scenario.sharing.share_with_friends)
    others = Subtraction(task, parts, targets)
    summed = Summed(targets, knowledge, task, sums, list(views(task, parts, sums, targets, others)), others, supposed)
    for name, attack in all_attacks().items():
        found[name] = Findings()
        attack.on_sums(summed, found[name])
    return found
