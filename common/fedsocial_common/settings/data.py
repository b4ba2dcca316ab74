"""The files that a command reads, and how a simulation divides them."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fedsocial_common.settings.base import Listed, Settings


class PublicFiles(Settings):
    """public files"""

    catalogue: Path | None = Field(None, description="the public list of item ids, or of labels, one on each line")
    feature_names: Path | None = Field(None, description="for classification, the public list of feature names")
    start_from: Path | None = Field(None, description="an earlier run whose shared parameters this one starts from")


class DataFiles(Settings):
    """data options"""

    friends: Path | None = Field(None, description="who names whom: user, friend and perhaps client")
    features: Path | None = Field(None, description="for classification, each user's features")
    valid: Path | None = Field(None, description="rows to weigh models on, in place of a held-out slice of DATA")
    columns: Listed[str] | None = Field(None, description="DATA's columns in order, with _ for one to skip")


class Simulation(Settings):
    """simulation options"""

    clients: int = Field(10, ge=1, le=10_000, description="how many clients the users are divided among")
    partition: Literal["random", "community"] = Field("random", description="community keeps friends together")
