"""The routes that write or delete. The gate lets only the token for writing reach them."""

import threading
from typing import Annotated

from fastapi import Body, FastAPI
from prometheus_client import Counter

from fedsocial.serving.answers import MOST_IDS, Stored, ToForget
from fedsocial.serving.events import NewEvent
from fedsocial.serving.forgotten import Forgotten
from fedsocial.serving.served import Following


def add_writing(app: FastAPI, served: Following, stored: Counter) -> None:
    one_at_a_time = threading.Lock()

    @app.post("/events")
    def events(events: Annotated[list[NewEvent], Body(max_length=MOST_IDS)]) -> Stored:
        """Users' new rows and links. When this answers, all of them are on disk and count in their users' answers."""
        served.add_events(events)
        stored.inc(len(events))
        return Stored(stored=len(events))

    @app.post("/forget")
    def forget(asked: ToForget) -> Forgotten:
        """Remove these users. It answers once the model has been fitted again without them, and is in service."""
        from fedsocial.serving import forgetting  # which imports PyTorch

        with one_at_a_time:
            forgotten = forgetting.forget(served.folder, asked.users)
            served.refresh()
            served.catch_up()
        return forgotten
