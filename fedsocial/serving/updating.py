"""Takes new data into a finished run with the personal stage alone. Nothing leaves the client, so it costs no ε."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from fedsocial import inputs
from fedsocial.serving.changes import Changes, merged, without_links_to
from fedsocial.serving.event_log import EventLog, note_taken
from fedsocial.serving.events import News
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.serving.taking_in import TRAINED_ON, with_news
from fedsocial.simulation.figures import figures_of
from fedsocial.simulation.partition import deal
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import read_outcomes, write_outcomes
from fedsocial_client.inference.personal_stage import SiteFit
from fedsocial_client.inference.refitting import refit_site, tables_of
from fedsocial_client.inference.stored_models import Predictor, write_models
from fedsocial_common.data import tables
from fedsocial_common.data.ids import Names, as_names, keys, positions
from fedsocial_common.data.records import Interactions
from fedsocial_common.data.spelling import require_same_spelling
from fedsocial_common.errors import InputError
from fedsocial_common.phrases import counted
from fedsocial_common.store import storage

log = logging.getLogger("fedsocial")

_FINGERPRINTS = ("DATA", "--friends", "--features", "--valid", "--test")


def update(
    path: Path, data: tables.Source | None, given: inputs.Given, *, replacing: bool = False, confirmed: bool = False
) -> None:
    """DATA adds to what the run knows, or is `replacing` its rows. A table that isn't given is kept.

    Waiting events are taken in too, and overrule DATA.
    """
    FinishedRun.require_finished(path)
    events, folder = EventLog.of(path), path.resolve()
    with storage.exclusive(folder):
        run = FinishedRun(folder, events)
        if data is None and (replacing or given):
            raise InputError("Give DATA too. Without it, `update` only takes in the waiting events.")
        if data is None and not run.waiting.count:
            log.info("No events are waiting, and no DATA was given, so nothing has changed.")
            return
        before = {name: tables_of(model) for name, model in run.models.items()}
        after, weighs_anew, with_links = before, False, False
        if data is not None:
            source, given = inputs.locate(data, {**given, "scale": run.task.settings.scale})
            whole, with_links = _read(run, source, given, replacing=replacing), given.get("friends") is not None
            weighs_anew, parts = whole.valid is not None, _divided(whole, run)
            after = {
                name: merged(before[name], parts[name], replacing=replacing, with_links=with_links) for name in parts
            }
        gone = _gone(run, after) if replacing else as_names([])
        after = _with_waiting(run, after, set(gone))
        changes = Changes.between(before, after)
        if changes.removes_most and not confirmed:
            raise InputError(
                f"--replace would remove {changes.removal()}, since {tables.name_of(source)} lacks them. Nothing was "
                "changed. To add these rows, leave out --replace. To remove that much, add --confirm."
            )
        if replacing:  # or the next training would bring them back
            events.erase(gone.tolist(), rows_until=run.waiting.taken, links_until=run.waiting.taken * with_links)
        refit_run(run, after, afresh=weighs_anew, removes=replacing)
        note_taken(folder, run.waiting.last)
    log.info(
        "%s", changes.in_words() + f" It has taken in {counted(run.waiting.count, 'event')}." * bool(run.waiting.count)
    )


def _read(run: FinishedRun, source: tables.Source, given: inputs.Given, *, replacing: bool) -> ClientData:
    task = run.task.settings.task
    if task == "classification" and not replacing:
        raise InputError("A classifier keeps no labels or features to add to. Give all of them, with --replace.")
    whole = inputs.read_client_data(
        source, given, task=task, labels=run.spec.catalogue, known_users=run.population.homes
    )
    _require_known_ids(run, whole, tables.name_of(source))
    if given.get("friends") is None and any(model.links is None for model in run.population.classifiers):
        _require_no_links(run, whole)
    return whole


def _gone(run: FinishedRun, client_data: Mapping[str, ClientData]) -> Names:
    return as_names(sorted(set(run.population.homes).difference(*(each.users() for each in client_data.values()))))


def _with_waiting(run: FinishedRun, client_data: Mapping[str, ClientData], gone: set[str]) -> dict[str, ClientData]:
    if not run.waiting.news:
        return dict(client_data)
    homes = {user: name for name, own in client_data.items() for user in own.users().tolist()}
    names, news = list(client_data), defaultdict[str, dict[str, News]](dict)
    for user, own in run.waiting.news.items():
        if user not in gone:
            news[homes.get(user, names[run.home_of(user)])][user] = own
    return {name: with_news(own, news[name]) for name, own in client_data.items()}


def refit_run(run: FinishedRun, client_data: Mapping[str, ClientData], *, afresh: bool, removes: bool) -> None:
    """Make these each client's tables. The caller holds the folder.

    If it `removes` anything, nothing is kept that was computed from the earlier tables, but for the shared parameters.
    """
    gone = _gone(run, client_data) if removes else as_names([])
    outcomes, fitted = {}, {}
    for name, own in client_data.items():
        # On a real client, a link that names another client means a namesake who lives there.
        own, outcome = without_links_to(own, gone, None if run.is_simulation else name), run.outcomes[name]
        left_out = outcome.left_out[positions(outcome.left_out, gone) < 0]
        remote = (
            outcome.remote_friends.named_in(own.links) if len(outcome.remote_friends.names) else outcome.remote_friends
        )
        outcomes[name] = replace(outcome, remote_friends=remote, left_out=left_out)
        elsewhere = set(own.links.clients.names) - {name, ""}
        fitted[name] = refit_site(run.task, run.models[name], own, elsewhere, outcomes[name], afresh=afresh or removes)

    fits = {name: fit for name, fit in fitted.items() if isinstance(fit, SiteFit)}
    models: dict[str, Predictor] = {
        name: fit.joined.model if isinstance(fit, SiteFit) else fit for name, fit in fitted.items()
    }
    summary = run.summary | {"updated": date.today().isoformat()}
    if len(fits) == len(fitted):
        summary.pop("popularity", None)  # it was on the rows of --test
        summary |= figures_of(fits, None) if run.is_simulation else next(iter(fits.values())).figures()
    if removes and "users_left_out" in summary:
        summary["users_left_out"] = sum(len(each.left_out) for each in outcomes.values())
    run.folder.user_scores.unlink(missing_ok=True)  # they are of the earlier models, and of users who may have gone
    write_models(run.folder.models, models)
    write_outcomes(run.folder.shared, outcomes, read_outcomes(run.folder.shared)[1])
    if removes:
        # A hash of the old tables would confirm a guess of what was removed.
        description = storage.read_json(run.folder.description)
        description["inputs"] |= dict.fromkeys(description["inputs"].keys() & set(_FINGERPRINTS), "replaced")
        storage.write_json(run.folder.description, description)
        (run.folder.path / TRAINED_ON).unlink(missing_ok=True)
    storage.write_json(run.folder.summary, summary)


def _divided(whole: ClientData, run: FinishedRun) -> dict[str, ClientData]:
    """In a simulation, users stay on their clients. New ones go where DATA puts them, or are dealt out by their ids."""
    if not run.is_simulation:
        return dict.fromkeys(run.models, whole)
    homes, names = run.population.homes, list(run.models)
    users = whole.users() if whole.features else as_names(sorted({*whole.users(), *whole.links.friends.names}))
    home = (keys(users) % np.uint64(len(names))).astype(np.int64)
    if whole.homes is not None:
        user, client = whole.homes.users.within(users), whole.homes.clients.within(as_names(names))
        home[user[(user >= 0) & (client >= 0)]] = client[(user >= 0) & (client >= 0)]
    known = np.array([homes.get(user, (-1,))[0] for user in users.tolist()], np.int64)
    nowhere = (known < 0) & (positions(users, whole.users()) < 0)
    return deal(whole, users, np.where(nowhere, -1, np.where(known >= 0, known, home)), names)


def _require_known_ids(run: FinishedRun, whole: ClientData, source: str) -> None:
    """Rows may be all of new users, or all of new items. Both at once is another data set, or another spelling."""
    users = run.population.users()
    require_same_spelling(whole.rows.users, source, users, "the run", "user")
    if not isinstance(whole.rows, Interactions):
        return
    items = run.population.items()
    require_same_spelling(whole.rows.items, source, items, "the run", "item")
    if set(items).isdisjoint(whole.rows.items.names):
        tables.require_shared_ids(source, "user or item", whole.rows.users.names, users, "the run")


def _require_no_links(run: FinishedRun, whole: ClientData) -> None:
    """A classifier of format 1 didn't keep its links, only their fingerprint."""
    if storage.read_json(run.folder.description)["inputs"]["--friends"] != whole.fingerprints()["--friends"]:
        raise InputError("This run was trained with links, which fedsocial 0.1.0 didn't keep. Give --friends too.")
