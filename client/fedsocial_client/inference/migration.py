"""Opens the models of format 1, which were one product of factors."""

from typing import Any

import numpy as np
import scipy.sparse

from fedsocial_client.data.outcome import RemoteFriends
from fedsocial_client.data.rows import Friendships, Rows
from fedsocial_client.inference.classifier import Classifier
from fedsocial_client.inference.search import Catalogue
from fedsocial_client.inference.site_model import History, SiteModel
from fedsocial_client.scorers.fixed import FixedFactors
from fedsocial_client.scorers.item_table import ItemTable
from fedsocial_client.scorers.version1 import Version1Ranking, Version1Rating
from fedsocial_common.data.ids import Ids, as_names
from fedsocial_common.data.records import Links
from fedsocial_common.settings.training import Training
from fedsocial_common.store import storage
from fedsocial_common.store.run_folder import RunFolder
from fedsocial_common.store.storage import Arrays


def models_of_format_1(folder: RunFolder, arrays: Arrays, stored: dict[str, Any]) -> dict[str, SiteModel | Classifier]:
    own, clients = storage.by_folder(arrays), stored["clients"]
    if "table" not in stored:
        return {
            name: Classifier(as_names(each["users"]), as_names(each["labels"]), own[name]["chosen"], None, {}, {})
            for name, each in clients.items()
        }
    catalogue, settings = Catalogue(as_names(stored["table"])), folder.spec().settings
    shared = storage.read_arrays(folder.shared)[0] if folder.shared.exists() else {}
    width = max(each["item_factors"].shape[1] for name, each in own.items() if name)
    table = np.pad(arrays["table"], ((0, 0), (0, width - arrays["table"].shape[1])))
    return {name: _model(own[name], each, catalogue, table, shared, settings) for name, each in clients.items()}


def _model(
    arrays: Arrays, stored: dict[str, Any], catalogue: Catalogue, table: np.ndarray, shared: Arrays, settings: Training
) -> SiteModel:
    users, grounds, catalogued = as_names(stored["users"]), stored["grounds"], arrays["catalogued"]
    user = np.repeat(np.arange(len(users)), np.diff(arrays["history.indptr"]))
    rows = Rows(len(users), user, arrays["history.indices"].astype(np.int64), arrays["history.data"].astype(np.float64))
    own, factors = arrays["item_factors"], arrays["user_factors"]
    items = ItemTable(np.vstack([own, table[-1:, : own.shape[1]]]), table[:, : own.shape[1]], catalogued)
    scorer, friendships, remote = FixedFactors(factors, items), Friendships(), RemoteFriends()
    if grounds:  # FeSoG's published protocol had none
        friendships, hosts = (
            Friendships(arrays["naming"], arrays["named"]),
            np.zeros(len(grounds["visitors"]), np.int64),
        )
        away = friendships.friend >= len(users)
        hosts[friendships.friend[away] - len(users)] = friendships.user[away]
        remote = RemoteFriends.of_format_1(users[hosts].tolist(), grounds["visitors"], arrays["visitor_vectors"])
        places = np.append(np.where(shared["listed"], np.cumsum(shared["listed"]) - 1, -1), -1)[:, None]
        trust = tuple(arrays[f"trust.{part}"] for part in ("data", "indices", "indptr"))
        scorer = (Version1Rating if stored["limits"] else Version1Ranking)(
            *(factors, items, settings, arrays["weights"], shared["vectors"], ItemTable(None, places, catalogued)),
            *(grounds["first_column"], grounds["strength"], arrays["values"], arrays["echo"]),
            scipy.sparse.csr_array(trust, (len(users), len(users))),
        )
    everyone = np.concatenate([users, remote.names])
    homes = Ids.of(
        np.where(friendships.friend < len(users), "", "?").tolist()
    )  # another client, whose name wasn't kept
    links = Links.joined([Links(Ids.of(users[friendships.user]), Ids.of(everyone[friendships.friend]), homes)])
    return SiteModel(
        users=users,
        items=as_names(stored["items"]),
        catalogued=catalogued,
        catalogue=catalogue,
        history=History(rows, np.zeros(len(rows), bool), np.ones(len(rows), bool)),
        links=links,
        friendships=friendships,
        remote=remote,
        limits=stored["limits"] and tuple(stored["limits"]),
        scorers={scorer.name: scorer},
        weights={scorer.name: 1.0},
        weighed_on=0,  # so the first update fits everything
    )
