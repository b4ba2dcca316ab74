"""Each piece of work timed beside its peer."""
