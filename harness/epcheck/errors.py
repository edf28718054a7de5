"""Errors that are the user's to fix."""


class InputError(Exception):
    """Bad usage or input. The message names the file and the cause; the exit status is 2."""
