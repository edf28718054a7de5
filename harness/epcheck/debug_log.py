"""The log that `--debug FILE` turns on: workers' requests, replies and restarts, and tracebacks."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

from epcheck.errors import InputError

LOG = logging.getLogger("epcheck")
# A project's own logging settings, such as pytest's --log-level, don't turn this log on.
LOG.setLevel(logging.WARNING)
LOG.propagate = False
PROGRESS = logging.getLogger("epcheck.progress")
"""Says how far a long evaluation is. `epcheck run` shows it, and the debug log has it too."""
PROGRESS.setLevel(logging.INFO)
LOG.addHandler(logging.NullHandler())


def start(path: Path) -> Callable[[], None]:
    """Appends the log to a file, which several processes may share. Returns what ends that."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise InputError(f"--debug: {path} can't be written: {error.strerror}") from error
    handler.setFormatter(logging.Formatter("%(asctime)s [%(process)d] %(message)s"))
    LOG.addHandler(handler)
    LOG.setLevel(logging.DEBUG)

    def stop() -> None:
        LOG.setLevel(logging.WARNING)
        LOG.removeHandler(handler)
        handler.close()

    return stop
