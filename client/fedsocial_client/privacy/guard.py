"""The client protects its users, whatever the server asks. Every release is made here."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fedsocial_client.privacy.ledger import Ledger, affordable
from fedsocial_common.errors import FedsocialError, InputError
from fedsocial_common.privacy import noise
from fedsocial_common.privacy.accounting import cost_of, epsilon_of, rho_of
from fedsocial_common.privacy.clipping import UNIT, Contributions, Layout
from fedsocial_common.privacy.masks import Keyring
from fedsocial_common.privacy.release import Release, release
from fedsocial_common.protocol.messages import Refusal, Request
from fedsocial_common.run_spec import RunSpec
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.tasks.plan import budget_of


class RefusedError(FedsocialError):
    """The server gets the `code` alone. The message is for the client's operator."""

    def __init__(self, code: Refusal, message: str) -> None:
        super().__init__(message)
        self.code = code
        if code in (Refusal.TASK, Refusal.OTHER_RUN):
            self.exit_status = InputError.exit_status


@contextmanager
def reading(what: str) -> Iterator[None]:
    """For a block that looks at what the server sent, and never at the users' data."""
    try:
        yield
    except (InputError, KeyError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise RefusedError(
            Refusal.MALFORMED,
            f"The server's {what} is malformed ({cause[:200]!r}), and this client spent nothing on it. Check that "
            "both sites have the same version of fedsocial, then give the same command again.",
        ) from error


@dataclass(frozen=True)
class Simulated:
    """What only a simulation may do: fix the noise, skip the masks, and have a group of any size."""

    seed: tuple[int, ...] | None
    masked: bool = False


@dataclass
class Guard:
    keyring: Keyring
    clients: Collection[str]
    limits: Limits
    ledger: Ledger
    simulated: Simulated | None = None
    scale: tuple[float, float] | None = None  # the only one that a run may have, if the operator named one

    def __post_init__(self) -> None:
        self._limit = rho_of(epsilon=self.limits.max_epsilon, delta=self.limits.max_delta)

    def admit(self, spec: RunSpec) -> None:
        """Refuse a run at its start, not halfway, if it asks for more than the operator allows."""
        self.permit(spec)
        if spec.settings.private:
            self._afford(budget_of(spec.settings) * (1 - 1e-12) - self.ledger.entry(spec.run).spent)

    def permit(self, spec: RunSpec) -> None:
        settings = spec.settings
        if settings.privacy == "paper":
            raise RefusedError(Refusal.MODE, "The server asks for --privacy paper, which is for simulations only.")
        if settings.privacy == "secure" and "secure" not in self.limits.allow:
            raise RefusedError(
                Refusal.MODE,
                "The server asks for --privacy secure: exact sums, with no formal guarantee for your users. "
                "To take part anyway, start this client with --allow secure.",
            )
        if self.scale not in (None, settings.scale):
            theirs = "no scale" if settings.scale is None else "the scale {:g} to {:g}".format(*settings.scale)
            raise RefusedError(
                Refusal.TASK, f"The server's run has {theirs}, unlike this client's --scale. Agree on one."
            )
        if ":" in settings.model and settings.model not in self.limits.allow:
            raise RefusedError(
                Refusal.MODEL,
                f"The server asks for the model {settings.model!r}, which is code from outside fedsocial. "
                "If you trust that code, name it after --allow.",
            )

    def release(
        self,
        spec: RunSpec,
        request: Request,
        digest: Callable[[], bytes],
        layout: Layout,
        parts: Iterable[Contributions],
    ) -> Release:
        """Check, charge, and only then look at the users' contributions."""
        self._check(spec, request)
        rho = deviation = None
        if request.noise is not None:
            rho = cost_of(noise=request.noise)
            deviation = noise.share_of(UNIT * request.noise, group=len(request.group), colluders=request.colluders)
            if deviation < noise.MIN_DEVIATION:
                raise RefusedError(Refusal.NOISE, "The server asks for so little noise that rounding would spoil it.")
            self._afford(rho)
        self.ledger.charge(spec.run, request.attempt, request.purpose, rho)

        seed = self.simulated and self.simulated.seed and (*self.simulated.seed, request.attempt)
        masked = self.simulated is None or self.simulated.masked
        mask = self.keyring.mask(layout.size, request.group, digest()) if masked else None
        return release(parts, layout, deviation=deviation, source=noise.generator(seed or None), mask=mask)

    def _check(self, spec: RunSpec, request: Request) -> None:
        group = set(request.group)
        if (request.noise is None) == spec.settings.private:
            raise RefusedError(Refusal.MODE, "The server's request doesn't match the privacy mode that it announced.")
        if request.attempt <= self.ledger.entry(spec.run).attempt:
            raise RefusedError(Refusal.ATTEMPT, f"The server repeats attempt {request.attempt}, or goes back to it.")
        if len(group) < len(request.group) or self.keyring.name not in group or not group.issubset(self.clients):
            raise RefusedError(Refusal.GROUP, "The server names a group that isn't from this client's roster.")
        if request.colluders < self.limits.colluders:
            raise RefusedError(
                Refusal.NOISE,
                f"The server asks for noise that allows for fewer than --colluders {self.limits.colluders}.",
            )
        if request.noise is None and self.simulated is None and len(group) < self.limits.colluders + 2:
            raise RefusedError(
                Refusal.GROUP,
                f"An exact sum over {len(group)} clients wouldn't hide this one from the server and "
                f"--colluders {self.limits.colluders}. That takes {self.limits.colluders + 2} clients.",
            )

    def _afford(self, rho: float) -> None:
        spent, delta = self.ledger.spent, self.limits.max_delta
        if spent + rho > self._limit:
            needed = math.ceil(100 * epsilon_of(rho=spent + rho, delta=delta)) / 100
            left = affordable(self._limit - spent, delta)
            smaller = f" Or ask the server's operator for one run of --epsilon {left:g} at most." if left else ""
            raise RefusedError(
                Refusal.BUDGET,
                f"The server's run would bring this kit's users to ε = {needed:g} at δ = {delta:g}, past the limit "
                f"of {self.limits.max_epsilon:g}; so far ε = {epsilon_of(rho=spent, delta=delta):.2f} is spent. "
                f"To allow it, start this client with --max-epsilon {needed:g}.{smaller} "
                "`fedsocial update` takes in new data at no cost.",
            )
