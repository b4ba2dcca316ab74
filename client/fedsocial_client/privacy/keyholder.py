"""Steps 3 to 5 of the secure sum, as a keyholder takes them. It makes one decision on an attempt, and keeps to it."""

import hashlib
import json
from dataclasses import dataclass

from fedsocial_client.privacy.accounts import Decision
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_client.privacy.refusals import RefusedError
from fedsocial_common.privacy.masks import Keyring, Words
from fedsocial_common.privacy.members import Members, void_statement
from fedsocial_common.protocol.messages import Open, Refusal, Void


@dataclass
class Keyholder:
    keyring: Keyring
    members: Members
    ledger: Ledger

    def open(self, asked: Open) -> Words:
        """The sum of this keyholder's pads over S."""
        request, summed = asked.request, asked.summed
        self._check(summed, request.fewest)
        digest = request.digest(self.members.fingerprint)
        self._decide(request.run, Decision(request.attempt, digest, _hash_of(summed)))
        return self._pads(asked, digest)

    def void(self, asked: Void) -> str:
        """The signature that promises never to open the attempt."""
        self._decide(asked.run, Decision(asked.attempt, asked.digest, None))
        return self.keyring.sign(void_statement(asked.run, asked.attempt, asked.digest))

    def _check(self, summed: tuple[str, ...], fewest: int) -> None:
        distinct = set(summed)
        if len(distinct) < max(len(summed), fewest) or not distinct <= self.members.clients:
            raise RefusedError(
                Refusal.GROUP, f"The server asks to open a sum that isn't of {fewest} different clients."
            )

    def _decide(self, run: str, decision: Decision) -> None:
        """The latest decision may be repeated. Anything else at or below its attempt is refused."""
        if run not in self.ledger.runs:
            raise RefusedError(Refusal.NOT_JOINED, "The server asks about a run that this client hasn't joined.")
        latest = self.ledger.runs[run].decision
        if latest is not None and decision != latest and decision.attempt <= latest.attempt:
            raise RefusedError(Refusal.DECIDED, f"The server asks for a second decision on attempt {decision.attempt}.")
        self.ledger.decide(run, decision)

    def _pads(self, asked: Open, digest: str) -> Words:
        return self.keyring.opening_pads(asked.summed, digest, asked.request.size)


def _hash_of(summed: tuple[str, ...]) -> str:
    return hashlib.sha256(json.dumps(sorted(summed)).encode()).hexdigest()
