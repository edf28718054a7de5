"""The exceptions that decide an exit status."""


class InputError(Exception):
    """Bad usage or input. The message names the file and the cause; the exit status is 2."""


class EvaluationError(Exception):
    """The float64 evaluation was killed, or ran out of memory or time. The exit status is 3."""


class EvaluationBugError(EvaluationError):
    """The float64 evaluation raised an exception. The exit status is 70."""
