"""What the user is told of an exception that reaches the top."""

import argparse
import contextlib
import os
import tempfile
import traceback

from epcheck.cli.console import open_console
from epcheck.errors import EvaluationError, InputError
from epcheck.lines import printable
from epcheck.results.status import BAD_INPUT, INTERNAL_ERROR, NOT_CHECKED

_OF_A_WRONG_SHAPE = (TypeError, LookupError, AttributeError, ValueError, ArithmeticError)
_STORED_RUNS = ("results", "old", "new", "add", "folder")


def report(error: Exception, arguments: argparse.Namespace) -> int:
    """Returns the exit status. Python's own would be 1, which says that a provider failed."""
    if type(error) is EvaluationError:
        open_console(stderr=True).out(f"epcheck: {printable(str(error))}")
        return NOT_CHECKED
    if message := _message(error, arguments):
        open_console(stderr=True).out(f"epcheck: {printable(message)}")
        return BAD_INPUT
    return report_internal("".join(traceback.format_exception(error)))


def report_internal(trace: str) -> int:
    """Prints a traceback of epcheck's own, and keeps it in a log."""
    where = _logged(trace) or "the text above"
    text = f"{trace}\nepcheck: this is a fault in epcheck itself. Please report {where}"
    open_console(stderr=True).out(text)
    return INTERNAL_ERROR


def _logged(trace: str) -> str | None:
    """The name of a new temporary file that holds it."""
    with contextlib.suppress(OSError):
        descriptor, name = tempfile.mkstemp(prefix="epcheck-error-", suffix=".log")
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace") as log:
            log.write(trace)
        return name
    return None


def _message(error: Exception, arguments: argparse.Namespace) -> str | None:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, RuntimeError) and str(error).startswith("Symlink loop"):
        return str(error)  # Path.resolve, before Python 3.13
    given = [getattr(arguments, name, None) for name in _STORED_RUNS]
    files = [f for each in filter(None, given) for f in ([each] if isinstance(each, str) else each)]
    # Metrics are free in form, so only their readers find out that one is damaged.
    if files and isinstance(error, _OF_A_WRONG_SHAPE):
        log = _logged("".join(traceback.format_exception(error)))
        return (
            f"{' or '.join(files)}: damaged, or written by another program: a field has a form "
            f"that epcheck can't read ({type(error).__name__}: {error}; see {log})"
        )
    return None
