"""Factors that were fitted elsewhere, such as by FeSoG's published protocol."""

from dataclasses import dataclass
from typing import Any

from fedsocial_client.scorers.base import Prior, Scorer


@dataclass(frozen=True, eq=False)
class FixedFactors(Scorer):
    name, federated = "fixed factors", True

    @classmethod
    def fit(cls, context: Any) -> None:
        """No personal stage makes one."""

    def prior(self, context: Any, trust: float) -> Prior:
        return Prior(1.0, 0.0)
