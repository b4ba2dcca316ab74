"""Step 4 of the secure sum, as the server takes it: collect the keyholders' signatures, and deliver them."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from flwr.app import RecordDict

from fedsocial_common.privacy.members import signers, void_statement
from fedsocial_common.protocol import messages
from fedsocial_common.protocol.messages import Refund, Refusal, Void, Voided
from fedsocial_server.attendance import Attendance
from fedsocial_server.journal import Journal, Voiding

log = logging.getLogger("fedsocial")


@dataclass
class Voids:
    attendance: Attendance
    journal: Journal

    def collect(self, voiding: Voiding, patience: float) -> bool:
        """Whether the void frees every client. It waits for absent keyholders only while their signatures could."""
        keyholders = voiding.request.keyholders

        def decided() -> bool:
            self._ask(voiding)
            willing = set(keyholders) - set(voiding.refused)
            return self._frees_all(voiding, voiding.signatures) or not self._frees_all(voiding, willing)

        self.attendance.wait_until(decided, patience, keyholders)
        return self._frees_all(voiding, voiding.signatures)

    def deliver(self) -> set[str]:
        """Gives the clients who are still owed a void, and so mustn't be sent a new request."""
        for voiding in self.journal.voiding:
            if self.attendance.joined.keys().isdisjoint(voiding.owed):
                continue
            self._ask(voiding, among=voiding.owed)
            shown = Refund(run=voiding.request.run, signatures=voiding.signatures).pack()
            served = {name for name, _ in self.attendance.ask(messages.REFUND, dict.fromkeys(voiding.owed, shown))}
            voiding.owed = [name for name in voiding.owed if name not in served]
            self.attendance.dismiss(voiding.owed)
        self.journal.voiding = [voiding for voiding in self.journal.voiding if voiding.owed]
        return {name for voiding in self.journal.voiding for name in voiding.owed}

    def _frees_all(self, voiding: Voiding, signed: Collection[str]) -> bool:
        """A keyholder that is away frees itself by its own signature, when it is back."""
        request, members = voiding.request, self.attendance.members
        free_themselves = set(request.keyholders) - set(voiding.refused)
        return all(
            members.trustworthy(signed, client=name, colluders=request.colluders)
            for name in voiding.owed
            if name not in free_themselves
        )

    def _ask(self, voiding: Voiding, among: Collection[str] | None = None) -> None:
        request, answered = voiding.request, {*voiding.signatures, *voiding.refused}
        asked = [name for name in request.keyholders if name not in answered and (among is None or name in among)]
        content = Void(run=request.run, attempt=request.attempt, digest=voiding.digest).pack()
        for name, reply in self.attendance.ask(messages.VOID, dict.fromkeys(asked, content)):
            if signature := self._signature(voiding, name, reply):
                voiding.signatures[name] = signature
            else:
                log.warning("Rejected a void from %s: its signature is wrong.", name)
                voiding.refused.append(name)
        refusals = self.attendance.refusals
        voiding.refused += [name for name in asked if refusals.get(name) not in (None, Refusal.FAILED)]
        self.attendance.dismiss(set(asked) - {*voiding.signatures, *voiding.refused})

    def _signature(self, voiding: Voiding, name: str, reply: RecordDict) -> str | None:
        try:
            signature = Voided.unpack(reply).signature
        except (KeyError, ValueError):
            return None
        statement = void_statement(voiding.request.run, voiding.request.attempt, voiding.digest)
        return signature if signers(statement, {name: signature}, self.attendance.members.keyholders) else None
