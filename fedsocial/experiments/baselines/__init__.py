"""The models that papers on ranking compare with, for simulations. Start reading at `runs.py`."""
