"""A trial: one mode is run with the targets and without them, and the same attacks are made on both records."""

from collections.abc import Mapping, Sequence

from fedsocial.audit import friends, items, membership, ratings
from fedsocial.audit.recording import first_of, record
from fedsocial.audit.scoring import Findings, Trial
from fedsocial.audit.sums import KNOWN, Subtraction, views
from fedsocial.audit.targets import Knowledge, Target, draw_targets, left_out
from fedsocial.audit.uploads import record_uploads
from fedsocial.paper.protocol import Protocol
from fedsocial.partition import divide
from fedsocial.simulation import Scenario, offered_task
from fedsocial_client.holdings import Holdings
from fedsocial_common.plan import GRADIENTS
from fedsocial_common.tasks.rating import BIASES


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


def _on_uploads(protocol: Protocol, targets: Sequence[Target], knowledge: Knowledge) -> Findings:
    findings, uploads, prior = Findings(), record_uploads(protocol, targets), knowledge.ratings
    assert prior
    for target, own in zip(targets, uploads, strict=True):
        for variant, attack in (("one round", items.from_one_upload), ("rounds intersected", items.from_all_uploads)):
            findings.mark_set("items", variant, attack(own, len(target.items), knowledge), target.items)
        guessed = ratings.from_uploads(own, target.items, protocol.devices, prior)
        findings.mark_ratings("gradients inverted", guessed, target.ratings, prior)
        if target.friends:
            named = friends.from_uploads(own, len(target.friends), knowledge)
            findings.mark_set("friends", "ids in the upload", named, target.friends)
    findings.membership["membership", "ids in the upload"] = membership.from_uploads(uploads)
    return findings


def _on_sums(
    scenario: Scenario,
    parts: Mapping[str, Holdings],
    supposed: Mapping[str, Holdings],
    targets: Sequence[Target],
    knowledge: Knowledge,
) -> Findings:
    """The run has `parts`. An attack on links starts from the `supposed` parts, which always hold the targets."""
    findings, task, prior = Findings(), offered_task(scenario.charter), knowledge.ratings
    sums = record(task, parts, shares_with_friends=scenario.sharing.share_with_friends)
    others, tracing = Subtraction(task, parts, targets), friends.Tracing(task, supposed, first_of(sums)[GRADIENTS])
    for target, seen in zip(targets, views(task, parts, sums, targets, others), strict=True):
        for variant, view in seen.items():
            findings.mark_set("items", variant, items.from_sums(view, len(target.items), knowledge), target.items)
        if prior:
            supposition = ratings.Supposition(task, first_of(sums)[BIASES], target.items, prior)
            for variant, view in seen.items():
                findings.mark_ratings(variant, supposition.from_sums(view, knowledge), target.ratings, prior)
        if target.friends:
            named = tracing.from_sums(target.name, target.client, len(target.friends), knowledge)
            findings.mark_set("friends", KNOWN, named, target.friends)
    findings.membership["membership", KNOWN] = membership.from_sums(sums, others)
    return findings
