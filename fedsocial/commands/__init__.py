"""One module for each command. Each imports its heavy libraries inside `run`, so that `--help` is quick."""
