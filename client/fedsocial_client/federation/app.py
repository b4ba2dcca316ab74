"""The ClientApp. No exception leaves it, since a SuperNode would send the text to the server."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsocial_client.federation.site import Site
from fedsocial_client.privacy.guard import RefusedError
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Refusal, Refused

log = logging.getLogger("fedsocial")

Handler = Callable[[Site, RecordDict], RecordDict]
HANDLERS: dict[str, Handler] = {
    messages.JOIN: Site.join,
    messages.TRAIN: Site.train,
    messages.OFFER_LINKS: Site.offer_links,
    messages.OFFER_VECTORS: Site.offer_vectors,
    messages.TAKE_VECTORS: Site.take_vectors,
    messages.FINISH: Site.take_final,
}
# After these the server can put things right by itself, so the client stays.
_PASSING = (Refusal.NOT_JOINED, Refusal.ATTEMPT)


def answer(site: Site, message: Message) -> RecordDict:
    """A fault is left in `site.failure` for the client's operator. The server gets a fixed code."""
    try:
        return HANDLERS[message.metadata.message_type](site, message.content)
    except RefusedError as refusal:
        if refusal.code in _PASSING:
            log.warning("%s", refusal)
        else:
            site.failure = refusal
        return Refused(code=refusal.code).pack()
    except Exception as error:
        site.failure = error
        return Refused(code=Refusal.FAILED).pack()


def client_app(respond: Callable[[Message, Context], RecordDict]) -> ClientApp:
    """`respond` finds the site, in this process or from Flower's node configuration, and gives it to `answer`."""
    app = ClientApp()

    def reply(message: Message, context: Context) -> Message:
        return Message(respond(message, context), reply_to=message)

    for kind in HANDLERS:
        (app.train() if kind == messages.TRAIN else app.query(kind.removeprefix("query.")))(reply)
    return app
