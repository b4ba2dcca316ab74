"""The privacy maths: accounting, clipping, noise and the secure sum. `release.py` joins them; start reading there."""
