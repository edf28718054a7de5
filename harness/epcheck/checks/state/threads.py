"""The last part of the `state` check: two threads on one session, and then on two."""

import numpy as np

from epcheck.checks.state.faults import Outputs
from epcheck.checks.state.other_sessions import OtherSessions
from epcheck.checks.state.trial import Trial
from epcheck.model.types import Model
from epcheck.processes.worker import request
from epcheck.providers.directml import DIRECTML, ONE_THREAD_PER_SESSION
from epcheck.records.messages import RaceAttempt, RaceJob
from epcheck.records.state_runs import MAIN, OTHER

__tracebackhide__ = True

INTERRUPTIONS = {"threads": 40, "session_threads": 20}
"""By the fault that a race looks for, how often its second thread wakes up in the first's runs."""
# A race has hung after these seconds plus the time of this many runs. A busy machine must fit.
_HUNG_SECONDS, _HUNG_RUNS = 30.0, 100

_Thread = tuple[int, int, Model, Outputs]
"""A session's key, a step, the session's model, and what that step gives with no other thread."""


def race(trial: Trial, others: OtherSessions) -> None:
    """Races the step with the largest inputs, whose kernels take longest, against another."""
    steps = trial.repeatable_steps()
    largest = max(steps[1:] or steps, key=lambda step: _input_size(trial, step))
    if largest == 0:
        trial.seen.untested.append("threads with different inputs (the model has one set of them)")
    first = MAIN, largest, trial.model, trial.alone[largest]
    if DIRECTML in trial.context.worker.provider_names:
        trial.seen.untested.append(f"two threads on one session ({ONE_THREAD_PER_SESSION})")
    else:
        _race(trial, "threads", (first, (MAIN, 0, trial.model, trial.alone[0])))
    if not trial.context.worker.provider.concurrent_sessions:
        trial.seen.untested.append("two sessions on two threads (a known defect: see isolation)")
    elif "threads" not in [fault.name for fault in trial.seen.failures]:
        _race(trial, "session_threads", (first, (OTHER, 0, others.twin, others.twin_outputs)))


def _race(trial: Trial, name: str, threads: tuple[_Thread, _Thread]) -> None:
    trial.activity = name, f"with the runs {threads[0][1]} and {threads[1][1]} at the same time"
    jobs = [RaceJob("run", key, trial.feeds(step)) for key, step, _, _ in threads]
    expected = [outputs for *_, outputs in threads]
    limit = _HUNG_SECONDS + _HUNG_RUNS * max(run.seconds for run in trial.seen.record.runs)
    seed = trial.context.settings.race_seed
    message = request("worker.overlap.interrupt", seed, jobs, expected, INTERRUPTIONS[name])
    attempt: RaceAttempt = trial.ask(message, limit)
    trial.seen.overlaps += attempt.overlaps
    if not attempt.overlaps:
        trial.seen.untested.append("threads (no run began during another)")
    how = "while another thread runs", "with no other thread"
    for (_, step, model, alone), odd_answers in zip(threads, attempt.odd_answers, strict=True):
        for outputs in odd_answers:
            trial.add(trial.difference(name, step, (outputs, alone), how, model))


def _input_size(trial: Trial, step: int) -> int:
    return sum(value.size for value in trial.feeds(step).values() if isinstance(value, np.ndarray))
