"""Users' and items' vectors as Parquet, for a vector index."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from fedsocial.serving.finished_run import FinishedRun
from fedsocial_client.data.rows import Singles
from fedsocial_client.inference.search import SAME_FOR_ALL
from fedsocial_client.inference.site_model import SiteModel
from fedsocial_client.scorers.base import Scorer
from fedsocial_client.scorers.friends_items import FriendsItems
from fedsocial_client.scorers.item_features import FeatureTastes
from fedsocial_client.scorers.version1 import Version1Rating
from fedsocial_common.data.ids import Names, as_names
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.phrases import counted

log = logging.getLogger("fedsocial")

Vectors = Mapping[str, tuple[Names, Singles]]  # by client


def export(run: FinishedRun, out: Path) -> list[str]:
    """Returns the names of the scorers whose part of a score is not in the dot products, or not all of it."""
    news, users, items, left_out = dict(run.waiting.news), {}, {}, set()
    for number, (client, model) in enumerate(zip(run.models, run.population.models, strict=True)):
        fresh = {user: own for user, own in news.items() if run.home_of(user) == number}
        model = run.in_todays_form(number) if fresh else model
        plain = np.flatnonzero([user not in fresh for user in model.users.tolist()])
        vectors = [model.search.user_factors(model.weighed, plain)]
        if fresh:
            vectors.append(model.search.user_factors(run.with_news(fresh).weighed, np.arange(len(fresh))))
        every = model.distinct_items()
        user_vectors, item_vectors = np.vstack(vectors), model.search.item_factors(every)
        for scorer, weight in model.weighed:
            if scorer.name in SAME_FOR_ALL:  # it has no factors, and becomes one more
                user_vectors = np.pad(user_vectors, ((0, 0), (0, 1)), constant_values=weight)
                added = scorer.score(model.people, np.full(len(every), -1), every)
                item_vectors = np.hstack([item_vectors, added[:, None]], dtype=np.float32)
        users[client] = as_names([*model.users[plain], *fresh]), user_vectors
        items[client] = model.names_of(every), item_vectors
        left_out |= {name for name, scorer in model.scorers.items() if _has_a_bonus(scorer, model)}
    try:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Can't make the folder {out}: {error.strerror}. Choose another --out.") from error
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as partial:
        files = {Path(partial, "users.parquet"): users, Path(partial, "items.parquet"): items}
        for file, by_client in files.items():
            _write(file, by_client)
        for file in files:
            file.chmod(0o600)
            file.replace(out / file.name)

    sizes = (
        counted(sum(len(ids) for ids, _ in each.values()), f"{noun} vector")
        for noun, each in (("user", users), ("item", items))
    )
    log.info("Wrote %s and %s to %s. The users' are as private as their rows.", *sizes, out)
    if len(users) > 1:
        log.info("Each client of this simulation has its own vectors, so multiply only those of one `client`.")
    if left_out:
        log.info("A dot product is the score, but for what these scorers add: %s.", ", ".join(sorted(left_out)))
    return sorted(left_out)


def _has_a_bonus(scorer: Scorer, model: SiteModel) -> bool:
    if isinstance(scorer, FeatureTastes):
        return scorer.table.common < len(scorer.table.shares)
    if isinstance(scorer, Version1Rating):
        return bool(scorer.trust.nnz)
    if isinstance(scorer, FriendsItems):
        return len(model.friendships) > 0
    return type(scorer).bonus is not Scorer.bonus and scorer.name not in SAME_FOR_ALL


def _write(file: Path, by_client: Vectors) -> None:
    """Zeros fill all vectors up to one width."""
    width = max(vectors.shape[1] for _, vectors in by_client.values())
    numbers = np.vstack([np.pad(each, ((0, 0), (0, width - each.shape[1]))) for _, each in by_client.values()])
    frame = pd.DataFrame(numbers, columns=(columns := [f"factor{place}" for place in range(width)]))
    frame["id"] = np.concatenate([ids for ids, _ in by_client.values()])
    frame["client"] = np.repeat(as_names(by_client), [len(ids) for ids, _ in by_client.values()])
    selected = f"id::VARCHAR AS id, [{', '.join(columns)}] AS vector" + ", client" * (len(by_client) > 1)
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.from_df(frame).project(selected).write_parquet(str(file))
    except duckdb.IOException as error:
        raise FedsocialError(f"Can't write {file.name}: {error}") from error
