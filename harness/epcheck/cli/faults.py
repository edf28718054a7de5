"""What the user is told of an exception that reaches the top."""

import argparse
import contextlib
import tempfile
import traceback

from epcheck.cli.console import open_console
from epcheck.errors import EvaluationError, InputError
from epcheck.report.lines import printable
from epcheck.report.status import BAD_INPUT, INTERNAL_ERROR, NOT_CHECKED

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
    """Prints a traceback of epcheck's own, and keeps it in a temporary file."""
    advice = "Please report the text above."
    with (
        contextlib.suppress(OSError),
        tempfile.NamedTemporaryFile(
            "wb", prefix="epcheck-error-", suffix=".log", delete=False
        ) as log,
    ):
        log.write(trace.encode(errors="backslashreplace"))
        advice = f"Please report {log.name}"
    open_console(stderr=True).out(f"{trace}\nepcheck: this is a fault in epcheck itself. {advice}")
    return INTERNAL_ERROR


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
        place = traceback.extract_tb(error.__traceback__)[-1].name
        return (
            f"{' or '.join(files)}: damaged, or written by another program: a field has a form "
            f"that epcheck can't read ({type(error).__name__}: {error}, in {place})"
        )
    return None
