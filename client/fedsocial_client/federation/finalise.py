"""After the last round: the personal stage, and the client's summary."""

import logging

from fedsocial_client.federation.matching import match, public_of
from fedsocial_client.federation.site import Site
from fedsocial_client.inference.personal_stage import fit_site
from fedsocial_common.errors import InputError
from fedsocial_common.store import storage
from fedsocial_common.summary import Summary, summarise
from fedsocial_common.tasks.plan import budget_of, shares_spent

log = logging.getLogger("fedsocial")


def finish_without_server(site: Site) -> None:
    """Take the last parameters that came as the final ones."""
    if site.task is None or site.keeper is None:
        raise InputError("--finish-now needs the --out of a run that this client has joined.")
    if site.final is not None:
        site.keep_final(site.final.finish, site.final.outcome.shared, delivered=True)
        return
    finish, shared = site.keeper.last_seen(site.task)
    log.info("Finishing with the last parameters that came, after %d gradient rounds.", finish.rounds)
    # Which of its charges bought sums is the server's knowledge, so all are put down to their purposes.
    site.keep_final(finish.model_copy(update={"bought": {}}), shared, delivered=True)


def finalise(site: Site) -> Summary:
    """For a site with a run folder, once the final shared parameters are `delivered`."""
    folder, task, final = site.folder, site.task, site.final
    assert folder and task and final
    if not site.as_is and (problem := match(site.client_data, public_of(task.spec)).problem):
        raise InputError(
            f"{problem} No model was made from these files, and the {len(final.outcome.left_out):,} users who were "
            "left out have spent nothing. With the files mended, the same command makes the model at no cost."
        )
    log.info("Fitting the personal model, and for comparison one on this client's data alone.")
    fit = fit_site(task, site.client_data, site.others, final.outcome)
    fit.write(folder.models, site.name)

    charged, finish = site.guard.ledger.charged(task.spec.run), final.finish
    # The ledger knows what was charged, and the server how much of that went into sums.
    bought = {
        purpose: min(rho, finish.bought.get(purpose, 0) if finish.bought else rho) for purpose, rho in charged.items()
    }
    spent = sum(charged.values())
    plan = shares_spent(bought, spent=spent, budget=budget_of(task.settings))
    summary = summarise(task.settings, rounds=finish.rounds, plan=plan, spent=spent, delta=site.guard.limits.max_delta)
    summary |= fit.figures() | {"users_left_out": len(final.outcome.left_out)}
    storage.write_json(folder.summary, summary)
    return summary
