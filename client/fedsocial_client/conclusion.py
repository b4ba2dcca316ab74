"""After the last round: the personal stage, and the client's summary."""

import logging

from fedsocial_client.metrics import scores
from fedsocial_client.predictors import write_models
from fedsocial_client.site import Site
from fedsocial_common import storage
from fedsocial_common.summary import Summary, summarise

log = logging.getLogger("fedsocial")


def conclude(site: Site) -> Summary:
    """For a site with a run folder, once the final shared parameters are `delivered`."""
    folder, learner, outcome, finish = site.folder, site.learner, site.outcome, site.finish
    assert folder and learner and outcome and finish
    log.info("Fitting the personal model, and for comparison one on this client's data alone.")
    joined, alone = learner.personalise(outcome), learner.alone()
    write_models(folder.models, {site.name: joined.model})
    spent, delta = site.guard.ledger.entry(learner.task.charter.run).spent, site.guard.limits.max_delta
    summary = summarise(learner.task.settings, rounds=finish.rounds, plan=finish.plan, spent=spent, delta=delta) | {
        "measured_on": "this client's held-out rows",
        "cases": int(joined.held_out.get("cases", 0)),
        "test": scores([joined.held_out]),
        "alone": scores([alone.held_out]),
    }
    storage.write_json(folder.summary, summary)
    return summary
