"""The client protects its users, whatever the server asks. Every release is made here, and every refund."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedsocial_client.privacy.accounts import Account
from fedsocial_client.privacy.keyholder import Keyholder
from fedsocial_client.privacy.ledger import Ledger
from fedsocial_client.privacy.refusals import RefusedError
from fedsocial_common.privacy import noise
from fedsocial_common.privacy.accounting import cost_of, epsilon_of, rho_of
from fedsocial_common.privacy.clipping import UNIT, Layout, Terms
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.privacy.members import Members, signers, void_statement
from fedsocial_common.privacy.release import Hold, Release, release
from fedsocial_common.protocol.messages import PROBE_WORDS, Refund, Refusal, Request
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.tasks.plan import Allowance


@dataclass
class Guard:
    keyring: Keyring
    members: Members
    ledger: Ledger
    limits: Limits

    @cached_property
    def keyholder(self) -> Keyholder:
        return Keyholder(self.keyring, self.members, self.ledger)

    @property
    def limit(self) -> float:
        """The most ρ that a user may spend."""
        return rho_of(epsilon=self.limits.max_epsilon, delta=self.limits.max_delta)

    def permit(self, spec: RunSpec) -> None:
        """Refuse a run at its start, not halfway, if it asks for more than the operator allows."""
        settings, limits, clients = spec.settings, self.limits, len(self.members.clients)
        if settings.privacy == "paper":
            raise RefusedError(Refusal.MODE, "The server asks for --privacy paper, which is for simulations only.")
        if settings.privacy == "secure" and "secure" not in limits.allow:
            raise RefusedError(
                Refusal.MODE,
                "The server asks for --privacy secure: exact sums, with no formal guarantee for your users. "
                "To take part anyway, start this client with --allow secure.",
            )
        if ":" in settings.model and settings.model not in limits.allow:
            raise RefusedError(
                Refusal.MODEL,
                f"The server asks for the model {settings.model!r}, which is code from outside fedsocial. "
                "If you trust that code, name it after --allow.",
            )
        if not self.members.allows_for(limits.colluders):
            raise RefusedError(
                Refusal.KEYHOLDERS,
                f"--colluders {limits.colluders} needs {min(2 * limits.colluders + 1, clients)} keyholders, and the "
                f"roster has {len(self.members.keyholders)}. Have all sites name that many after `fedsocial kit trust "
                "--keyholders`, or lower --colluders.",
            )
        if not settings.private and clients < (needed := self._least_uploads(exact=True)):
            raise RefusedError(
                Refusal.GROUP,
                f"An exact sum over {clients} clients wouldn't hide this one from the server and "
                f"--colluders {limits.colluders}. That takes {needed} clients.",
            )
        if (budget := Allowance.of(settings).budget) > self.limit * (1 + 1e-12):
            needed_epsilon = math.ceil(100 * epsilon_of(rho=budget, delta=limits.max_delta) - 1e-9) / 100
            raise RefusedError(
                Refusal.BUDGET,
                f"The server's run would cost a user ε = {needed_epsilon:g} at δ = {limits.max_delta:g}, past the "
                f"limit of {limits.max_epsilon:g}. To allow it, start this client with --max-epsilon "
                f"{needed_epsilon:g}. Or ask the server's operator for a smaller --epsilon.",
            )

    def release(
        self, spec: RunSpec, request: Request, layout: Layout, parts: Iterable[Terms], hold: Hold = nullcontext
    ) -> Release:
        """Steps 1 and 2 of the secure sum: check, charge, and only then look at the users' contributions."""
        account, digest = self._check(spec, request, layout), request.digest(self.members.fingerprint)
        if (request.noise is None) == spec.settings.private:
            raise RefusedError(Refusal.MODE, "The server's request doesn't match the privacy mode that it announced.")
        if request.noise is None and request.fewest < self._least_uploads(exact=True):
            raise RefusedError(Refusal.GROUP, f"An exact sum of {request.fewest} clients wouldn't hide this one.")
        rho = deviation = None
        if request.noise is not None:
            rho = cost_of(noise=request.noise)
            deviation = noise.share_of(UNIT * request.noise, fewest=request.fewest, colluders=request.colluders)
            if deviation < noise.MIN_DEVIATION:
                raise RefusedError(Refusal.NOISE, "The server asks for so little noise that rounding would spoil it.")
            if rho < Allowance.of(spec.settings).smallest_release * (1 - 1e-6):
                raise RefusedError(Refusal.NOISE, "The server asks for a pass over the data at next to no cost.")
        if account.closed or account.spent + (rho or 0) > account.reserved:
            raise RefusedError(Refusal.BUDGET, "The server asks for more than this client has reserved for the run.")
        keys = {name: self.members.keyholders[name] for name in request.keyholders}
        self.ledger.charge(spec.run, request.attempt, digest, keys, request.purpose, rho)
        return self._masked(request, digest, layout, parts, deviation, hold)

    def probe(self, spec: RunSpec, request: Request) -> Release:
        """The pads alone. They hold no data, and so cost nothing."""
        layout = Layout(PROBE_WORDS)
        self._check(spec, request, layout)
        self.ledger.skip_to(spec.run, request.attempt)
        return self._masked(request, request.digest(self.members.fingerprint), layout, (), None, nullcontext)

    def refund(self, shown: Refund) -> None:
        """Step 4: an upload that a trustworthy part of K will never open has cost nothing."""
        account = self.ledger.runs.get(shown.run)
        if account is None or (pending := account.pending) is None or not account.voids_left:
            return
        statement = void_statement(shown.run, pending.attempt, pending.digest)
        if self._trusts(signers(statement, shown.signatures, pending.keyholders)):
            self.ledger.refund(shown.run, pending)

    def _check(self, spec: RunSpec, request: Request, layout: Layout) -> Account:
        account, keyholders = self.ledger.runs.get(spec.run), set(request.keyholders)
        if account is None or (request.run, request.spec) != (spec.run, spec.digest):
            raise RefusedError(Refusal.NOT_JOINED, "The server asks about a run that this client hasn't joined.")
        if request.size != layout.size:
            raise RefusedError(Refusal.MALFORMED, "The server's request is for a release of the wrong size.")
        if request.attempt <= account.attempt:
            raise RefusedError(Refusal.ATTEMPT, f"The server repeats attempt {request.attempt}, or goes back to it.")
        if len(keyholders) < len(request.keyholders) or not keyholders <= self.members.keyholders.keys():
            raise RefusedError(Refusal.KEYHOLDERS, "The server names keyholders that aren't those of the roster.")
        if not self._trusts(request.keyholders):
            raise RefusedError(Refusal.KEYHOLDERS, "The server names too few keyholders for this client to rely on.")
        if request.colluders < self.limits.colluders:
            raise RefusedError(Refusal.NOISE, f"The server allows for fewer than --colluders {self.limits.colluders}.")
        if not self._least_uploads(exact=False) <= request.fewest <= len(self.members.clients):
            raise RefusedError(Refusal.GROUP, f"The server would open a sum of {request.fewest} uploads.")
        return account

    def _trusts(self, keyholders: Iterable[str]) -> bool:
        return self.members.trustworthy(set(keyholders), client=self.keyring.name, colluders=self.limits.colluders)

    def _least_uploads(self, *, exact: bool) -> int:
        return self.members.least_uploads(exact=exact, colluders=self.limits.colluders)

    def _masked(
        self,
        request: Request,
        digest: str,
        layout: Layout,
        parts: Iterable[Terms],
        deviation: float | None,
        hold: Hold,
    ) -> Release:
        pads = self.keyring.upload_pads(request.keyholders, digest, layout.size)
        return release(parts, layout, deviation=deviation, source=self._source(request), pads=pads, hold=hold)

    def _source(self, request: Request) -> np.random.Generator:
        return noise.generator()
