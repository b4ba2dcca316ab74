"""`fedsocial audit`: attacks on what a simulated server receives, and an empirical ε. Start at `trials.py`."""
