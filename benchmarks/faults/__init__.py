"""Real processes under faults. The tests use its lab and wiretap too."""
