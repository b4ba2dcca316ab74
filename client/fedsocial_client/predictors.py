"""The clients' finished models, and the one file that holds them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedsocial_client.classifier import Classifier
from fedsocial_client.recommender import ItemTable, Recommender
from fedsocial_common.data.ids import as_names
from fedsocial_common.store import storage
from fedsocial_common.store.storage import Arrays

Predictor = Recommender | Classifier


def write_models(path: Path, models: Mapping[str, Predictor]) -> None:
    """One file, so that the old models stay whole until all the new ones are."""
    first = next(iter(models.values()))
    arrays: Arrays = {"table": first.table.factors} if isinstance(first, Recommender) else {}
    fields = {"table": first.table.names.tolist()} if isinstance(first, Recommender) else {}
    clients: dict[str, Any] = {}
    for client, model in models.items():
        own, clients[client] = model.stored()
        arrays |= {f"{client}/{name}": array for name, array in own.items()}
    storage.write_arrays(path, arrays, fields | {"clients": clients})


def read_models(path: Path) -> dict[str, Predictor]:
    arrays, fields = storage.read_arrays(path)
    own = storage.by_folder(arrays)
    if "table" not in fields:
        return {client: Classifier.restore(own[client], stored) for client, stored in fields["clients"].items()}
    table = ItemTable(as_names(fields["table"]), arrays["table"])
    return {client: Recommender.restore(table, own[client], stored) for client, stored in fields["clients"].items()}
