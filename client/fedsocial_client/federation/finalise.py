"""After the last round: the personal stage, and the client's summary."""

import logging

from fedsocial_client.federation.site import Site
from fedsocial_client.inference.personal_stage import fit_site
from fedsocial_common.store import storage
from fedsocial_common.summary import Summary, summarise

log = logging.getLogger("fedsocial")


def finalise(site: Site) -> Summary:
    """For a site with a run folder, once the final shared parameters are `delivered`."""
    folder, contributor, outcome, finish = site.folder, site.contributor, site.outcome, site.finish
    assert folder and contributor and outcome and finish
    log.info("Fitting the personal model, and for comparison one on this client's data alone.")
    fit = fit_site(contributor.task, site.client_data, site.others, outcome)
    fit.write(folder.models, site.name)
    spent, delta = site.guard.ledger.entry(contributor.task.spec.run).spent, site.guard.limits.max_delta
    summary = summarise(contributor.task.settings, rounds=finish.rounds, plan=finish.plan, spent=spent, delta=delta)
    summary |= fit.figures()
    storage.write_json(folder.summary, summary)
    return summary
