"""The list of checks, and the interface that each one's folder implements.

A check named `toy` is a line in `CHECKS` and the folder `checks/toy/`, which holds:

- `observe.py`, with the generator `observe(context, model, ...)`. It does all the I/O: it runs
  sessions through the `CheckContext`, and yields an observation for each verdict.
- `judge.py`, with the observation's class and the pure function `judge(observation) -> Verdict`.
- `metrics.py`, with a subclass of `Metrics` for what the check writes to results.json.
- `view.py`, if there is more to show than a verdict's message. It may define
  `details(result, verbose)` for one result, and `summary(results, verbose)` and
  `warnings(results)` for the whole run.

The folders are imported on first use, so any module may import this one.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from epcheck.checks.context import CheckContext
    from epcheck.execution.executor import Depth
    from epcheck.lines import Line
    from epcheck.model.types import Model
    from epcheck.records.results import Result

__tracebackhide__ = True


@dataclass(frozen=True)
class Check:
    """One check: when it runs, and how to run and show it."""

    name: str
    runs_on: Literal["every_case", "model_files", "request", "no_model"] = "model_files"
    """The models that get the check when `--check` doesn't name it.

    `model_files` leaves out the generated suites. `no_model` is for a check that has no folder,
    because it consists of pytest tests alone.
    """
    shared_session: Depth | None = None
    """What the check needs of the session that it shares with others, if it shares one."""
    suites: tuple[str, ...] = ()
    """The generated suites whose cases get the check by default, whatever `runs_on` says."""

    def run(self, context: CheckContext, model: Model, **arguments: Any) -> Any:
        """Observes the model, judges each observation, and returns the last observation.

        A failure ends the test by raising `CheckFailed`.
        """
        observe = _module(self.name, "observe").observe
        judge = _module(self.name, "judge").judge
        observation = None
        for observation in observe(context, model, **arguments):
            context.add(judge(observation))
        return observation

    def details(self, result: Result, verbose: bool) -> list[Line]:
        """The lines that are shown under one result."""
        return self._view("details", result, verbose)

    def summary(self, results: Sequence[Result], verbose: bool) -> list[Line]:
        """The check's own section of the terminal's summary."""
        return self._view("summary", results, verbose)

    def warnings(self, results: Sequence[Result]) -> list[str]:
        """What the check adds to the run's warnings."""
        return self._view("warnings", results)

    def _view(self, function: str, *arguments: object) -> list[Any]:
        if self.runs_on == "no_model" or not _has_view(self.name):
            return []
        render = getattr(_module(self.name, "view"), function, None)
        return list(render(*arguments)) if render else []


CHECKS = {
    check.name: check
    for check in (
        Check("parity", "every_case", shared_session="run"),
        Check("memcpy", shared_session="load"),
        Check("rebuilds", shared_session="builds"),
        # `outputs` and `latency` need sessions of their own, each of which may compile the model.
        Check("outputs", "request"),
        Check("isolation"),
        Check("state", "request", shared_session="run", suites=("state",)),
        Check("compiled", "request", shared_session="run", suites=("state",)),
        Check("schemas", "no_model"),
        Check("latency", "request"),
        Check("custom", "no_model"),
    )
}
"""By name, in the order in which reports show them."""


def model_checks() -> list[Check]:
    """The checks that take a model, in the order in which they run on it.

    Those that run the shared session come before one that only loads it, so one session serves all.
    """
    rank = {"run": 0, "builds": 0, "load": 1, None: 2}
    checks = [check for check in CHECKS.values() if check.runs_on != "no_model"]
    return sorted(checks, key=lambda check: rank[check.shared_session])


@functools.cache
def _module(check: str, name: str) -> ModuleType:
    return importlib.import_module(f"epcheck.checks.{check}.{name}")


@functools.cache
def _has_view(check: str) -> bool:
    return importlib.util.find_spec(f"epcheck.checks.{check}.view") is not None
