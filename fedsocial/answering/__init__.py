"""Answers from a finished run: predictions, recommendations and explanations."""
