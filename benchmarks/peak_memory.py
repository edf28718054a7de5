"""Measures the memory of a process and its descendants together, on Linux."""

import contextlib
import re
import subprocess
import time
from pathlib import Path

_SECONDS_BETWEEN_SAMPLES = 0.05


def peak_bytes_until_exit(process: subprocess.Popen[bytes]) -> int:
    """Waits for the process to end. Returns the most memory that was seen meanwhile."""
    peak_bytes = 0
    while process.poll() is None:
        peak_bytes = max(peak_bytes, _bytes_of_tree(process.pid))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    return peak_bytes


def _bytes_of_tree(pid: int) -> int:
    """The proportional set size of a process and its descendants: shared pages count once."""
    total = 0
    with contextlib.suppress(OSError):  # the process has ended
        sizes = re.findall(r"(?m)^Pss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text())
        total += 1024 * sum(map(int, sizes))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_bytes_of_tree(int(child)) for child in children.read_text().split())
    return total
