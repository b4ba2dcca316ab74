"""A client: it holds users' data, makes releases of it, and keeps the personal model."""

import fedsocial_common  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
