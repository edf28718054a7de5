"""The ways in which a stand-in says no. They differ in whose fault it is."""

import contextlib
import os
import traceback
from typing import NoReturn

FAULT_MARK = "epcheck dry driver fault:"
FAULT_EXIT = 70
LOG_TAG = "(stand-in)"


class DryUnavailable(Exception):  # noqa: N818
    """The stand-in can't be installed here. The message names the cause."""


class LimitError(Exception):
    """The stand-in can't do what the real library could. Reported; the native call fails."""


class RefusalError(Exception):
    """The real library would refuse too, as modelled. Not reported; the native call fails."""


def write_stderr(text: str) -> None:
    """Write where native code logs, whatever `sys.stderr` has been replaced with."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))


def exit_with_fault(where: str) -> NoReturn:
    """End the process: an exception can't cross native frames, and a made-up result would lie."""
    write_stderr(f"\n{FAULT_MARK} in {where}\n{traceback.format_exc()}")
    os._exit(FAULT_EXIT)
