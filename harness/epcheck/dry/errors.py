"""The ways in which the dry driver, the stand-in for a vendor's GPU libraries, can fail.

They differ in whose fault the failure is: the machine's (`DryUnavailable`), the provider's or the
model's (`RefusalError`), or the dry driver's own (`LimitError`, `exit_with_fault`).
"""

import contextlib
import os
import traceback
from typing import NoReturn

FAULT_MARK = "epcheck dry driver fault:"
FAULT_EXIT = 70
LOG_TAG = "(stand-in)"


class DryUnavailable(Exception):  # noqa: N818
    """The dry driver can't be installed here. The message names the cause."""


class LimitError(Exception):
    """The dry driver can't do what the real library could.

    The native call fails, and the message is added to the `DriverReport`.
    """


class RefusalError(Exception):
    """The real library would refuse this call too, as far as the dry driver models it.

    The native call fails, and nothing is added to the `DriverReport`.
    """


def write_stderr(text: str) -> None:
    """Writes to where native code logs, whatever `sys.stderr` has been replaced with."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))


def exit_with_fault(where: str) -> NoReturn:
    """Prints the current exception as a bug in the dry driver, and ends the process.

    An exception can't cross native frames, and a made-up return value would be misleading.
    """
    write_stderr(f"\n{FAULT_MARK} in {where}\n{traceback.format_exc()}")
    os._exit(FAULT_EXIT)
