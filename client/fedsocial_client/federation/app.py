"""The ClientApp. No exception leaves it, since a SuperNode would send the text to the server."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedsocial_client.federation import friends
from fedsocial_client.federation.site import Site
from fedsocial_client.privacy.guard import Guard
from fedsocial_client.privacy.refusals import RefusedError, reading
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Done, Open, Opened, Refund, Refusal, Refused, Void, Voided

log = logging.getLogger("fedsocial")


def _open(guard: Guard, content: RecordDict) -> RecordDict:
    with reading("request to open a sum"):
        asked = Open.unpack(content)
    return Opened(attempt=asked.request.attempt).pack({"words": guard.keyholder.open(asked)})


def _void(guard: Guard, content: RecordDict) -> RecordDict:
    with reading("request for a void"):
        asked = Void.unpack(content)
    return Voided(signature=guard.keyholder.void(asked)).pack()


def _refund(guard: Guard, content: RecordDict) -> RecordDict:
    with reading("void"):
        shown = Refund.unpack(content)
    guard.refund(shown)
    return Done().pack()


WITHOUT_DATA: dict[str, Callable[[Guard, RecordDict], RecordDict]] = {
    messages.ROLL_CALL: lambda guard, content: Done().pack(),
    messages.OPEN: _open,
    messages.VOID: _void,
    messages.REFUND: _refund,
}
_WITH_DATA: dict[str, Callable[[Site, RecordDict], RecordDict]] = {
    messages.JOIN: Site.join,
    messages.TRAIN: Site.train,
    messages.INTERIM: Site.take_interim,
    messages.OFFER_LINKS: friends.offer_links,
    messages.OFFER_VECTORS: friends.offer_vectors,
    messages.TAKE_VECTORS: friends.take_vectors,
    messages.FINISH: Site.take_final,
}


def answer(site: Site, message: Message) -> RecordDict:
    """A fault that ends the client is left in `site.failure`, for its operator. The server gets a fixed code."""
    kind = message.metadata.message_type
    try:
        if kind in WITHOUT_DATA:
            return WITHOUT_DATA[kind](site.guard, message.content)
        return _WITH_DATA[kind](site, message.content)
    except Exception as error:
        code = code_of(error)
        # A client that has refused to upload stays, to answer as a keyholder and to get the model.
        if kind == messages.JOIN or code in (Refusal.MALFORMED, Refusal.FAILED):
            site.failure = error
        else:
            log.warning("%s", error)
        return Refused(code=code).pack()


def code_of(error: Exception) -> Refusal:
    return error.code if isinstance(error, RefusedError) else Refusal.FAILED


def client_app(respond: Callable[[Message, Context], RecordDict]) -> ClientApp:
    """`respond` finds the site, in this process or from Flower's node configuration, and gives it to `answer`."""
    app = ClientApp()

    def reply(message: Message, context: Context) -> Message:
        return Message(respond(message, context), reply_to=message)

    for kind in (*WITHOUT_DATA, *_WITH_DATA):
        (app.train() if kind == messages.TRAIN else app.query(kind.removeprefix("query.")))(reply)
    return app
