"""Reports an exception that ends a command, and chooses the exit status for it."""

import contextlib
import os
import tempfile
import traceback
from pathlib import Path

from epcheck.cli.console import open_console
from epcheck.errors import EvaluationError, InputError
from epcheck.lines import printable
from epcheck.report.exports import github
from epcheck.results.status import BAD_INPUT, INTERNAL_ERROR, NOT_CHECKED


def report(error: Exception) -> int:
    """Prints the error and returns its exit status. Python's own 1 would mean a provider failed."""
    message, exit_status = str(error), BAD_INPUT
    # `Path.resolve` raises this before Python 3.13.
    is_symlink_loop = isinstance(error, RuntimeError) and message.startswith("Symlink loop")
    if type(error) is EvaluationError:
        exit_status = NOT_CHECKED
    elif isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}"
    elif not (isinstance(error, InputError) or is_symlink_loop):
        return report_internal("".join(traceback.format_exception(error)))
    if github.is_running():
        github.print_commands([github.command(github.Annotation("can't run", message), Path())])
    open_console(stderr=True).out(f"epcheck: {printable(message)}")
    return exit_status


def report_internal(trace: str) -> int:
    """Prints the traceback of a bug in epcheck, keeps it in a log, and returns status 70."""
    where = "the text above"
    with contextlib.suppress(OSError):
        descriptor, name = tempfile.mkstemp(prefix="epcheck-error-", suffix=".log")
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace") as log:
            log.write(trace)
        where = name
    text = f"{trace}\nepcheck: this is a fault in epcheck itself. Please report {where}"
    open_console(stderr=True).out(text)
    return INTERNAL_ERROR
