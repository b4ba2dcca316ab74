"""The server: it plans the releases, sums them and holds the shared parameters."""

import fedsocial_common  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
