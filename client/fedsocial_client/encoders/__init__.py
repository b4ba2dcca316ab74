"""From users' rows to the batches that a network sees, for training and for predictions alike."""
