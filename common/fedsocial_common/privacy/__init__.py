"""The privacy maths: accounting, clipping, noise and masks. `release.py` joins them; start reading there."""
