"""Failures that are explained to the user, with no traceback. Each message names the cause and the fix."""


class FedsocialError(Exception):
    """Something outside the user's input went wrong: a peer, the network, the disk."""

    exit_status = 1


class InputError(FedsocialError):
    """The user's files or options are wrong."""

    exit_status = 2
