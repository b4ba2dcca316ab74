"""Carries sealed parcels between clients whose users are friends. The server can read none, and all are one size."""

import logging
from collections.abc import Mapping

from flwr.app import RecordDict

from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Parcels
from fedsocial_common.store.storage import Arrays
from fedsocial_server.attendance import Attendance

log = logging.getLogger("fedsocial")


def relay_between_friends(attendance: Attendance, finals: Mapping[str, RecordDict]) -> None:
    """Clients first tell each other who names whom, and then send the vectors of users who name each other."""
    outgoing = {name: final for name, final in finals.items() if attendance.joined[name].shares_with_friends}
    if len(outgoing) < 2:
        return
    log.info("Passing sealed parcels between the %d clients that share with friends.", len(outgoing))
    for kind in (messages.OFFER_LINKS, messages.OFFER_VECTORS, messages.TAKE_VECTORS):
        inboxes: dict[str, Arrays] = {}
        parcels = {sender: _parcels(sender, content) for sender, content in attendance.ask(kind, outgoing)}
        for receiver in parcels:
            inboxes[receiver] = {sender: sent[receiver] for sender, sent in parcels.items() if receiver in sent}
        outgoing = {receiver: Parcels().pack(inbox) for receiver, inbox in inboxes.items()}


def _parcels(sender: str, content: RecordDict) -> Arrays:
    try:
        return messages.arrays_of(content)
    except (KeyError, ValueError):
        log.warning("Rejected malformed parcels from %s.", sender)
        return {}
