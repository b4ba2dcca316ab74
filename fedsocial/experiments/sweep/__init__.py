"""`fedsocial sweep`: simulations over a grid of settings. Start reading at `runs.py`."""
