"""What a client has spent of its users' privacy, over all its runs."""

import math
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path

from fedsocial_common.privacy.accounting import epsilon_of, rho_of
from fedsocial_common.settings.deployment import Limits
from fedsocial_common.store import storage

_PLANNED_RUNS = (1, 2, 4, 12)


@dataclass
class Entry:
    """One run's account. It doesn't grow with the rounds."""

    began: str = field(default_factory=lambda: date.today().isoformat())
    attempt: int = 0
    rho: dict[str, float] = field(default_factory=dict)  # by purpose
    exact_releases: int = 0

    def __post_init__(self) -> None:
        if not all(0 <= number < math.inf for number in (self.attempt, self.exact_releases, *self.rho.values())):
            raise ValueError("not an account")

    @property
    def spent(self) -> float:
        return sum(self.rho.values())


@dataclass
class Ledger:
    """A simulation's ledger has no `path`."""

    path: Path | None = None
    runs: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def open(cls, kit_folder: Path) -> "Ledger":
        path = kit_folder / "ledger.json"
        try:
            runs = storage.read_json(path)["runs"] if path.exists() else {}
            return cls(path, {run: Entry(**entry) for run, entry in runs.items()})
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise storage.DamagedFileError(path) from error

    @property
    def spent(self) -> float:
        return sum(entry.spent for entry in self.runs.values())

    def entry(self, run: str) -> Entry:
        return self.runs.get(run) or Entry()

    def charge(self, run: str, attempt: int, purpose: str, rho: float | None) -> None:
        """On disk before it returns, and so before anything is sent. An exact release has no finite cost."""
        entry = self.runs.setdefault(run, Entry())
        entry.attempt = attempt
        if rho is None:
            entry.exact_releases += 1
        else:
            entry.rho[purpose] = entry.rho.get(purpose, 0) + rho
        if self.path is not None:
            storage.write_json(self.path, {"runs": {name: asdict(entry) for name, entry in self.runs.items()}})

    def describe(self, limits: Limits) -> str:
        delta = limits.max_delta
        left = max(rho_of(epsilon=limits.max_epsilon, delta=delta) - self.spent, 0)
        lines = [f"Spent: ε = {epsilon_of(rho=self.spent, delta=delta):.2f} at δ = {delta:g} (ρ = {self.spent:.4f})"]
        for run, entry in self.runs.items():
            costs = [f"{purpose} ρ = {rho:.4f}" for purpose, rho in entry.rho.items()]
            exact = [f"{entry.exact_releases} exact sums, which no ε covers"] * bool(entry.exact_releases)
            lines.append(f"  {entry.began}, run {run[:8]}: {', '.join(costs + exact)}")
        lines.append(f"Left under --max-epsilon {limits.max_epsilon:g}: ρ = {left:.4f}")
        if total := affordable(left, delta):
            lines += [
                f"  {runs} run{'s' * (runs > 1)} of ε = {affordable(left / runs, delta):.2f}, "
                f"if the server is given --epsilon {total:g} --runs {runs}"
                for runs in _PLANNED_RUNS
            ]
        return "\n".join(lines)


def affordable(rho: float, delta: float) -> float:
    """The largest ε of two decimals that costs no more than `rho`."""
    return math.floor(100 * epsilon_of(rho=rho, delta=delta) + 1e-11) / 100
