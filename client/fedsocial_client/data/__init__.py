"""A client's tables, their rows as positions, and what a finished federation leaves it with."""
