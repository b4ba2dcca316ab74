"""The routes that answer with lists: recommendations, similar items and people."""

from collections.abc import Callable, Mapping
from typing import Annotated

from fastapi import FastAPI, Query, Response
from starlette.concurrency import run_in_threadpool

from fedsocial.serving.answers import (
    ForItem,
    ForUser,
    ForUsers,
    ForUsersInQuery,
    Person,
    Recommendation,
    Similar,
    as_rows,
)
from fedsocial.serving.batching import Batcher
from fedsocial.serving.lists import Wish
from fedsocial.serving.marks import titled
from fedsocial.serving.served import Served
from fedsocial_common.errors import InputError

_MOST_ROWS = 100_000


def add_lists(app: FastAPI, served: Callable[[], Served], titles: Mapping[str, str]) -> None:
    batcher = Batcher(served)

    def for_many(users: list[str], wish: Wish) -> Response:
        if len(users) * wish.page.end > _MOST_ROWS:
            raise InputError(f"Users times (offset + k) may be {_MOST_ROWS:,} at most. Ask in several requests.")
        return as_rows(titled(served().run.recommender.lists(users, [wish]).table(wish.page), "item", titles))

    async def lists(users: list[str], wish: Wish) -> Response:
        if len(users) != 1:
            return await run_in_threadpool(for_many, users, wish)
        return as_rows(titled((await batcher.list_of(users[0], wish)).table(wish.page), "item", titles))

    @app.get("/recommend", response_model=list[Recommendation])
    async def recommend(asked: Annotated[ForUsersInQuery, Query()]) -> Response:
        """Each user's best k items among those that they don't have."""
        return await lists(asked.user, asked.wish)

    @app.post("/recommend", response_model=list[Recommendation])
    async def recommend_many(asked: ForUsers) -> Response:
        """The same, for more users or longer filters than an address can hold."""
        return await lists(asked.users, asked.wish)

    @app.get("/similar", response_model=list[Similar])
    def similar(asked: Annotated[ForItem, Query()]) -> Response:
        """The items whose vectors are nearest to this one's. There are none for an item without a vector."""
        return as_rows(
            titled(served().neighbours.similar(asked.item, asked.page, asked.item_filter), "similar", titles)
        )

    @app.get("/people", response_model=list[Person])
    def people(asked: Annotated[ForUser, Query()]) -> Response:
        """Users whom this one may know, by shared friends and by taste."""
        return as_rows(served().neighbours.people(asked.user, asked.page))
