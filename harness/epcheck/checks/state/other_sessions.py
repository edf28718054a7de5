"""The parts of the `state` check that create further sessions: twins, and the search for leaks."""

import functools
import math
import time
from collections.abc import Callable
from weakref import WeakSet

from epcheck.checks.device_meter import meter_of
from epcheck.checks.isolation import leaks
from epcheck.checks.isolation.session_group import SessionGroup
from epcheck.checks.state.faults import Fault, Outputs
from epcheck.checks.state.trial import Trial
from epcheck.checks.state.twins import twin_of
from epcheck.execution.target_worker import TargetWorker
from epcheck.lines import first_line
from epcheck.model.types import Model
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import request
from epcheck.records.gpu import MAPPINGS_METER, DeviceMeter
from epcheck.records.messages import ResourceUsage
from epcheck.records.state_runs import MAIN, OTHER, ReplacedSession

__tracebackhide__ = True

_SLOW_SESSION_SECONDS = 2.0
_RUNS_PER_READING, _SECONDS_PER_READING = 18, 0.5
_HEAP_BUDGET = 256
"""The bytes that a session, or the runs between two readings, may leave behind."""
# A bounded cache may take long to fill. So a leak must last for so many readings or seconds, or
# get this large.
_LEAK_READINGS, _LEAK_BYTES = 150, 64 << 20
_RUN_LEAK_SECONDS, _SESSION_LEAK_SECONDS = 1.0, 5.0
_LATEST_READINGS = 6
_LEAKS_SESSIONS: WeakSet[TargetWorker] = WeakSet()
"""The targets with a lasting leak of sessions. Their later cases don't wait for it to end."""


class OtherSessions:
    """Opens one session after another beside the main one. All but one are of the twin."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.twin = trial.model
        """The model's twin, or the model itself if it has none that runs."""
        self.twin_outputs = trial.alone[0]
        """What the twin gives for the first step."""

    def run_beside_twin(self) -> None:
        """Runs the twin and then the model, while both have a session."""
        trial = self._trial
        twin = twin_of(trial.model, trial.context.run.scratch)
        trial.activity = "live_sessions", "beside a session with other weights or attributes"
        if twin is None:
            trial.seen.untested.append("other weights (they are not in an .onnx file)")
        if twin is None or twin.digest == trial.model.digest or not self._open_twin(twin):
            self._open(trial.model, trial.alone[0], "live_sessions", "in a second session")
        _, [outputs] = trial.ask(request("worker.state_runs.repeat", MAIN, [trial.feeds(0)], 1))
        how = "once another session has run", "before that"
        trial.add(trial.difference("live_sessions", 0, (outputs, trial.alone[0]), how))

    def run_in_turn(self) -> None:
        """Replaces the other session by one of the model and then of the twin, and finds leaks."""
        trial, record = self._trial, self._trial.seen.record
        if sum(call.seconds for call in record.stages[:2]) > _SLOW_SESSION_SECONDS:
            trial.seen.untested.append("later sessions (each takes seconds to create)")
            _find_run_leak(trial, MAIN)
            return
        how = "in a session that follows a destroyed one"
        trial.activity = "later_session", how
        first = self._open(trial.model, trial.alone[0], "later_session", how)
        if trial.seen.failures:
            return
        _find_run_leak(trial, OTHER)
        trial.activity = "later_session", how
        reopen = functools.partial(self._open, self.twin, self.twin_outputs, "later_session", how)
        seconds = 0.0 if trial.context.worker in _LEAKS_SESSIONS else _SESSION_LEAK_SECONDS
        if growth := _lasting_growth(trial, [first], reopen, seconds):
            _LEAKS_SESSIONS.add(trial.context.worker)
            # A software adapter's buffers are host memory, and leak along with their heap.
            is_software = first.device_meter == DeviceMeter(MAPPINGS_METER)
            others = growth.keys() - {"device_bytes"} if is_software else growth.keys()
            trial.add(_leak("session_leak", growth, "session", others == {"heap_bytes"}))

    def _open_twin(self, twin: Model) -> bool:
        """Opens the twin, and judges its first run. Returns False if it can't run even alone."""
        trial, context = self._trial, self._trial.context
        opened = self._replace(str(twin.session_path), trial.feeds(0))
        outputs = opened.outputs
        if opened.error or trial.parity(twin, 0, outputs, list(outputs)).status == "fail":
            group = SessionGroup(context.worker, context.settings.timeouts)
            spec = group.new_spec(twin.session_path, trial.stack[0][1])
            alone = group.run_alone(spec, trial.feeds(0))
            if alone.failure:
                trial.seen.untested.append("other weights or attributes (they fail even alone)")
                return False
            outputs = alone.runs[0].outputs
            how = "beside a session with other weights or attributes"
            self._judge(opened, twin, outputs, "live_sessions", (how, "in a process of its own"))
        self.twin, self.twin_outputs = twin, outputs
        return True

    def _open(self, model: Model, expected: Outputs, fault: str, how: str) -> ResourceUsage:
        """Replaces the other session, whose first run must give what is `expected`."""
        opened = self._replace(str(model.session_path), self._trial.feeds(0))
        self._judge(opened, model, expected, fault, (how, "in the model's first session"))
        return opened.usage

    def _judge(
        self,
        opened: ReplacedSession,
        model: Model,
        expected: Outputs,
        fault: str,
        how: tuple[str, str],
    ) -> None:
        trial = self._trial
        if opened.error:
            error = first_line(without_source_locations(opened.error))
            trial.add(Fault(fault, f"{how[0]}, but not {how[1]}: {error}"))
        else:
            trial.add(trial.difference(fault, 0, (opened.outputs, expected), how, model))

    def _replace(self, model: str, feeds: Outputs) -> ReplacedSession:
        stack, meter = self._trial.stack, meter_of(self._trial.context)
        message = request("worker.state_runs.replace_other", model, stack, feeds, meter)
        opened: ReplacedSession = self._trial.ask(message)
        return opened


def _find_run_leak(trial: Trial, key: int) -> None:
    """Repeats the steps on one session, whose last outputs must still be the first ones."""
    trial.activity = "history", "over many runs"
    steps, shared = trial.repeatable_steps(), trial.seen.record.runs
    feeds = [trial.feeds(step) for step in steps]
    affordable = _SECONDS_PER_READING / max(min(run.seconds for run in shared), 1e-6)
    rounds = math.ceil(min(_RUNS_PER_READING, affordable) / len(steps))
    readings: list[ResourceUsage] = []

    def read() -> ResourceUsage:
        message = request("worker.state_runs.repeat", key, feeds, rounds, meter_of(trial.context))
        usage, last_outputs = trial.ask(message)
        how = f"after {(len(readings) + 1) * rounds * len(steps)} runs", "in the first runs"
        for step, outputs in zip(steps, last_outputs, strict=True):
            trial.add(trial.difference("history", step, (outputs, trial.alone[step]), how))
        result: ResourceUsage = usage
        return result

    if growth := _lasting_growth(trial, readings, read, _RUN_LEAK_SECONDS):
        runs = rounds * len(steps)
        trial.add(_leak("run_leak", {name: total / runs for name, total in growth.items()}, "run"))
    if readings[0].heap_bytes is None:
        trial.seen.untested.append("growth of the heap (only glibc's can be measured)")
    if readings[0].threads is None:
        trial.seen.untested.append("growth of threads and descriptors (only Linux shows them)")


def _lasting_growth(
    trial: Trial, readings: list[ResourceUsage], read: Callable[[], ResourceUsage], seconds: float
) -> dict[str, float]:
    """Adds readings until growth stops. If it lasts, this returns the growth per reading."""
    per_cycle, deadline = _HEAP_BUDGET // leaks.CYCLES_PER_READING, time.monotonic() + seconds
    while len(readings) < 2:
        readings.append(read())
    while True:
        # Once several readings have grown, a single one that doesn't is noise.
        window = _LATEST_READINGS if len(readings) >= _LATEST_READINGS else 2
        rates = leaks.over_budget(readings[-window:], per_cycle)
        grown = (readings[-1].heap_bytes or 0) - (readings[0].heap_bytes or 0)
        is_long = len(readings) >= _LEAK_READINGS or time.monotonic() > deadline
        lasts = is_long or grown > _LEAK_BYTES
        if not rates or (lasts and leaks.has_settled(readings, per_cycle, dry=False)):
            break
        readings.append(read())
    if why := leaks.why_device_is_unmeasured(readings):
        rates.pop("device_bytes", None)
        if (untested := f"growth of device memory ({why})") not in trial.seen.untested:
            trial.seen.untested.append(untested)
    return {name: rate * leaks.CYCLES_PER_READING for name, rate in rates.items()}


def _leak(name: str, growth: dict[str, float], what: str, is_budget: bool = False) -> Fault:
    """The fault for the growth with each run or session.

    A session's leak of heap is a `budget` failure, as in `isolation`. A baseline's entry for it
    then bounds its size, and excuses no other fault.
    """
    text = f"each {what} leaves {leaks.in_words(growth)}"
    return Fault(name, text, "budget" if is_budget else "invariant", {"growth_per_cycle": growth})
