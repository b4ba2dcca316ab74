"""Rounds of FeSoG's protocol (Liu, Yang, Fan, Peng and Yu 2022), with its authors' settings."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse

from fedsocial.experiments.paper.devices import Devices
from fedsocial.experiments.paper.server import Parameters, Uploads, step
from fedsocial_client.data.client_data import ClientData
from fedsocial_client.data.graph import Graph
from fedsocial_client.data.rows import Friendships
from fedsocial_common.data.ids import as_names
from fedsocial_common.data.records import Interactions
from fedsocial_common.errors import InputError
from fedsocial_common.models.registry import build
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.training import Training

log = logging.getLogger("fedsocial")

MODELS = ("fesog", "fedgnn", "fedmf")
SAMPLED = 256
_WIDTH, _PSEUDO_ITEMS = 8, 10
_CHECK_EVERY, _FEW_USERS, _PATIENCE, _MOST_ROUNDS = 20, 1000, 6, 10_000


def refuse_unpublished(settings: Training) -> None:
    if settings.task != "rating":
        raise InputError(
            f"--privacy paper is FeSoG's protocol for ratings, and has no form for --task {settings.task}. "
            "Choose private or secure."
        )
    if settings.model not in MODELS:
        raise InputError(
            f"--privacy paper is for the models of FeSoG's paper ({', '.join(MODELS)}). "
            f"For {settings.model}, choose private or secure."
        )


@dataclass(frozen=True)
class Trained:
    parameters: Parameters
    rounds: int
    history: list[dict[str, Any]]


class Protocol:
    """Every link is used, wherever its users live, since the server hands anyone the vectors that they ask for."""

    def __init__(self, spec: RunSpec, whole: ClientData) -> None:
        self.settings = settings = spec.settings.model_copy(update={"variant": "published"})
        assert isinstance(whole.rows, Interactions) and isinstance(whole.valid, Interactions | None) and settings.scale
        self.users = as_names(sorted({*whole.users(), *whole.links.friends.names}))
        graph = Graph.of(self.users, whole.rows, whole.valid, spec)
        fit, held = (
            graph.in_catalogue(graph.fit if graph.valid is None else graph.rows),
            graph.in_catalogue(graph.checks),
        )
        if not len(fit):
            raise InputError("No training row has an item of the catalogue. Check that --catalogue belongs to DATA.")
        self._checks = held if len(held) else fit
        self._width = settings.width or _WIDTH
        links, users = Friendships.among(self.users, whole.links, elsewhere=()), len(self.users)
        ratings = scipy.sparse.csr_array(
            (fit.value.astype(np.float32), (fit.user, fit.item)), (users, len(spec.catalogue))
        )
        # A model without a graph has no use for friends, so its users don't ask for their vectors.
        used = np.full(len(links), settings.model != "fedmf") & (links.user != links.friend)
        friends = scipy.sparse.csr_array((used[used], (links.user[used], links.friend[used])), (users, users))
        pseudo_items = 0 if "pseudo-items" in settings.without else _PSEUDO_ITEMS
        network = build(self._width, self._width, settings)
        self.devices = Devices(network, ratings, friends, settings.scale, pseudo_items)
        self.raters = np.flatnonzero(fit.counts)

    def rounds(self) -> Iterator[tuple[Parameters, Uploads]]:
        """Without end: what the server holds at the start of each round, and what it then receives."""
        random = np.random.default_rng(self.settings.seed)
        users, items = (random.standard_normal((rows, self._width), np.float32) for rows in self.devices.ratings.shape)
        parameters = Parameters(users, items, self.devices.network.initial())
        while True:
            senders = np.sort(random.choice(self.raters, min(SAMPLED, len(self.raters)), replace=False))
            uploads = self.devices.upload(senders, parameters, random)
            yield parameters, uploads
            parameters = step(parameters, uploads, self.settings.learning_rate)

    def train(self) -> Trained:
        """Keeps the parameters that did best on the held-out rows. Without --rounds, stops when those stop gaining."""
        last, history = self.settings.rounds or _MOST_ROUNDS, []
        # With more users, each waits longer to be sampled, and the error takes longer to move.
        every = _CHECK_EVERY * math.ceil(len(self.raters) / _FEW_USERS)
        best: tuple[float, int, Parameters] | None = None
        for done, (parameters, uploads) in enumerate(islice(self.rounds(), last), start=1):
            if done % every and done < last:
                continue
            stepped = step(parameters, uploads, self.settings.learning_rate)
            error = self._error(stepped)
            history.append({"round": done, "clients": len(uploads.senders), "held_out_rmse": error})
            log.log(logging.DEBUG if len(history) % 5 else logging.INFO, "Round %d: held-out RMSE %.4f.", done, error)
            if best is None or error < best[0]:
                best = error, done, stepped
            elif self.settings.rounds is None and done >= best[1] + _PATIENCE * every:
                break
        assert best is not None
        return Trained(best[2], done, history)

    def _error(self, parameters: Parameters) -> float:
        """Not cut off at the scale's ends, where the predictions of a young model lie, and its gains wouldn't show."""
        rows, embeddings = self._checks, self.devices.embeddings(parameters)
        predicted = np.einsum("ij,ij->i", embeddings[rows.user], parameters.items[rows.item])
        return float(np.sqrt(np.mean((predicted - rows.value) ** 2)))
