"""Federated social recommendation on Flower."""

import fedsocial_common  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
