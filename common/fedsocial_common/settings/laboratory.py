"""What only a simulation can vary. A deployed client has one mechanism, so that its guarantee stays in one place."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fedsocial_common.settings.base import Listed, Settings

BASELINES = ("popularity", "ease", "lightgcn")
Goal = Literal["promote", "spoil"]


class Laboratory(Settings):
    """experiments"""

    k: int = Field(20, ge=1, le=1000, description="the length of the lists that ranking is scored on")
    colluders: int = Field(1, ge=0, description="how many clients the noise allows to be in league with the server")
    mechanism: str = Field(
        "distributed", description="who adds the noise: distributed, local, central, or your own as module:Class"
    )
    clip: float = Field(1.0, ge=1e-3, le=1e3, description="the bound on a user's gradient, over the tuned one")
    aggregation: str = Field(
        "sum", description="how groups of clients are combined: sum, median, trimmed-mean, or your own as module:Class"
    )
    client_groups: int | None = Field(
        None, ge=1, description="how many groups an aggregation has (default: 5, or fewer if they would be too small)"
    )
    ridge: float | None = Field(None, gt=0, le=1e9, description="the L2 penalty of ease or lightgcn")
    listed: int = Field(2000, ge=2, le=8000, description="for ease, the most items that it relates to each other")

    @property
    def follows_protocol(self) -> bool:
        """Whether the run is one that deployed clients could make."""
        return (self.mechanism, self.aggregation, self.clip) == ("distributed", "sum", 1)


class Poisoning(Settings):
    """poisoning, in place of the attacks on privacy"""

    poison: Listed[Goal] = Field((), description="promote, spoil or both: what the dishonest try to do")
    dishonest_sites: float | None = Field(
        None, gt=0, lt=0.5, description="their share of the clients, which is rounded up (default: 0.02)"
    )
    dishonest_users: float | None = Field(None, gt=0, lt=0.5, description="or their share of the users")
    boost: float | None = Field(
        None, gt=0, le=1e6, description="how many times a dishonest site counts its users (default: to 20 times all)"
    )
    item: str | None = Field(None, description="the item to promote (default: one of the rarest)")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.poison and self.model_fields_set:
            raise ValueError("Say what the dishonest try to do, as in --poison promote,spoil")
        if self.dishonest_users and (self.dishonest_sites or self.boost):
            raise ValueError("--dishonest-users have honest sites. Leave out --dishonest-sites and --boost")
        if self.item is not None and "promote" not in self.poison:
            raise ValueError("--item names what to promote. Give --poison promote")
        return self
