"""Takes new data into a finished run with the personal stage alone. Nothing leaves the client, so it costs no ε."""

import logging
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

from fedsocial import inputs
from fedsocial.serving.finished_run import FinishedRun
from fedsocial.simulation.partition import deal
from fedsocial_client.contributions.registry import contributor_for
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.outcome import read_outcomes, write_outcomes
from fedsocial_client.predictors import write_models
from fedsocial_client.recommender import Recommender
from fedsocial_client.refitting import holdings_of, with_more
from fedsocial_common.data import tables
from fedsocial_common.data.ids import keys
from fedsocial_common.errors import InputError
from fedsocial_common.store import storage
from fedsocial_common.summary import counted

log = logging.getLogger("fedsocial")


def update(path: Path, data: tables.Source, given: inputs.Given, *, forget: bool = False) -> None:
    """DATA adds to what the run knows. With `forget`, it takes the place of that."""
    FinishedRun.require_finished(path)
    with storage.exclusive(path):
        run = FinishedRun(path)
        task, outcomes = run.trained()
        settings, models = task.settings, {}
        if settings.task == "classification" and not forget:
            raise InputError("A classifier keeps no labels or features to add to. Give all of them, with --replace.")
        source, given = inputs.locate(data, {**given, "scale": settings.scale})
        whole = inputs.read_client_data(source, given, task=settings.task, labels=task.spec.catalogue)
        for name, more in _divided(whole, run).items():
            earlier = run.models[name]
            client_data = (
                with_more(holdings_of(earlier), more) if isinstance(earlier, Recommender) and not forget else more
            )
            contributor = contributor_for(settings.task)(task, client_data, set(more.links.clients.names) - {name, ""})
            if forget:
                outcomes[name] = replace(
                    outcomes[name], remote_friends=outcomes[name].remote_friends.named_in(more.links)
                )
            models[name] = contributor.refit(outcomes[name], earlier)
        write_models(run.folder.models, models)
        if forget:
            write_outcomes(run.folder.shared, outcomes, read_outcomes(run.folder.shared)[1])
        storage.write_json(run.folder.summary, run.summary | {"updated": date.today().isoformat()})
    before, users = run.population.homes.keys(), {user for model in models.values() for user in model.users.tolist()}
    log.info(
        "Took in %s, at no cost in privacy. The run has %s: %s new, and %s gone.",
        *(counted(len(whole.rows.users), "row"), counted(len(users), "user")),
        *(f"{len(changed):,}" for changed in (users - before, before - users)),
    )


def _divided(whole: ClientData, run: FinishedRun) -> dict[str, ClientData]:
    """In a simulation, users stay on their clients, and new ones are dealt out by their ids."""
    if storage.read_json(run.folder.description)["inputs"]["role"] == "client":
        return dict.fromkeys(run.models, whole)
    users, homes = whole.users(), run.population.homes
    drawn = (keys(users) % np.uint64(len(run.models))).tolist()
    home = np.array([homes.get(user, (lot,))[0] for user, lot in zip(users.tolist(), drawn, strict=True)], np.int64)
    return deal(whole, users, home, list(run.models))
