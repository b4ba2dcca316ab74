"""Every setting, declared once. Flags, the TOML file, the Python API and `flwr run` all come through here."""
