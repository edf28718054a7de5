"""Makes a process end when its parent does."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    """Arranges for this process to be killed once the process `parent` has ended."""
    if sys.platform == "linux":
        # The kernel's signal also reaches a worker that hangs in native code with the GIL held.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        return
    if sys.platform == "win32":  # the parent has put this process in a job that ends with it
        return

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
