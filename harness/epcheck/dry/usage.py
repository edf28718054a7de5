"""The dry device's account of its memory."""

import threading


class DriverUsage:
    """Bytes of device memory. Pinned host memory is left out, as a real driver leaves it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.now = self.peak = 0

    def add(self, size: int) -> None:
        with self._lock:
            self.now += size
            self.peak = max(self.peak, self.now)

    def reset_peak(self) -> None:
        with self._lock:
            self.peak = self.now


USAGE = DriverUsage()
"""A process has one dry device."""
