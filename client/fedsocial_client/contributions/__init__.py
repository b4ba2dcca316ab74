"""The client's half of each task: what each user contributes to a release, and the personal stage."""
