"""Counts what a provider asks of the dry driver, the stand-in for a vendor's GPU libraries.

The counts are evidence that doesn't depend on the provider's log.
"""

import threading
from collections import Counter
from dataclasses import dataclass
from typing import Literal

Event = Literal["builds", "engine_loads", "kernel_launches"]


@dataclass(frozen=True)
class DriverReport:
    """What the dry driver was asked to do since the previous report."""

    builds: int = 0
    """Successful TensorRT engine builds or MIGraphX compiles."""
    engine_loads: int = 0
    """Engines deserialized. The TensorRT provider also loads each engine that it has just built."""
    kernel_launches: int = 0
    """Compute calls that did nothing, so that values downstream of them are meaningless."""
    limits: tuple[str, ...] = ()
    """One sentence for each time that the dry driver could not do something."""
    engines_run: tuple[str, ...] = ()
    """The distinct engines that were asked to run, each named after its graph."""
    uncertain_operators: tuple[str, ...] = ()
    """The operators that the real library may well place otherwise."""


class CallCounts:
    """Collects the events of the next `DriverReport`, from any thread."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._counts: Counter[Event] = Counter()
        self._limits: list[str] = []
        self._engines_run: set[str] = set()
        self._uncertain: set[str] = set()

    def count(self, event: Event) -> None:
        with self._lock:
            self._counts[event] += 1

    def add_limit(self, sentence: str) -> None:
        with self._lock:
            self._limits.append(sentence)

    def add_run(self, engine: str) -> None:
        with self._lock:
            self._engines_run.add(engine)

    def add_uncertain(self, operators: set[str]) -> None:
        with self._lock:
            self._uncertain |= operators

    def take(self) -> DriverReport:
        """Returns the report of the events so far, and starts afresh."""
        with self._lock:
            counts, self._counts = self._counts, Counter()
            limits, self._limits = self._limits, []
            engines_run, self._engines_run = self._engines_run, set()
            uncertain, self._uncertain = self._uncertain, set()
        return DriverReport(
            builds=counts["builds"],
            engine_loads=counts["engine_loads"],
            kernel_launches=counts["kernel_launches"],
            limits=tuple(limits),
            engines_run=tuple(sorted(engines_run)),
            uncertain_operators=tuple(sorted(uncertain)),
        )
