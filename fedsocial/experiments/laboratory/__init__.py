"""Mechanisms and aggregations other than the protocol's, for simulations. Start reading at `rounds.py`."""

from fedsocial.experiments.laboratory.aggregations import Aggregation
from fedsocial.experiments.laboratory.mechanisms import Mechanism, Round

__all__ = ["Aggregation", "Mechanism", "Round"]
