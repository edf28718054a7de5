"""Tracks the dry driver's device memory in use. It stands in for NVML's memory readings."""

import threading


class DriverUsage:
    """The current and peak bytes in use. As with a real driver, pinned host memory is left out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.now = self.peak = 0

    def add(self, size: int) -> None:
        """Records an allocation, or with a negative `size` a release."""
        with self._lock:
            self.now += size
            self.peak = max(self.peak, self.now)

    def reset_peak(self) -> None:
        with self._lock:
            self.peak = self.now


USAGE = DriverUsage()
"""The usage of the process's only dry device."""
