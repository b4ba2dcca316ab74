import os

# The tests run side by side and start processes of their own, so each keeps to one thread.
os.environ["OMP_NUM_THREADS"] = "1"

import fedsocial_common  # noqa: F401  (switches Flower's telemetry off before Flower is imported)
