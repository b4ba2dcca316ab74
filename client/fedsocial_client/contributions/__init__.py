"""What each user contributes to each release of a task."""
