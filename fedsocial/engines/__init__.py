"""Where a simulation's work runs: in this process, or on Ray."""
