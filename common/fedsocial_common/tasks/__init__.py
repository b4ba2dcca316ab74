"""The public half of each task: its budget plan, the shape of each release, and what the server makes of the sums."""
