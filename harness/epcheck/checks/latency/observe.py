"""Times a model on all the targets that get the same test, taking turns between them."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from epcheck.checks.context import CheckContext, Dims
from epcheck.checks.latency.judge import LatencyObservation
from epcheck.checks.latency.metrics import LatencyMetrics
from epcheck.checks.latency.timed_target import TimedTarget
from epcheck.checks.latency.timer import Timer
from epcheck.checks.outcomes import CheckFailed, NotChecked, PendingResult, stop
from epcheck.checks.session_failures import says_out_of_memory
from epcheck.errors import InputError
from epcheck.execution.engine_cache import EngineCache
from epcheck.execution.record_builder import Feeds
from epcheck.model.types import Model
from epcheck.processes import device_lock
from epcheck.records.results import Verdict
from epcheck.run_context import RunContext
from epcheck.worker import wire

__tracebackhide__ = True

_Outcome = LatencyObservation | Verdict | InputError
"""A target's times, or the verdict or the bad input that kept it from being timed."""


@dataclass
class TimingGroup:
    """The targets that get the same test. The first target's test times them all."""

    waiting: list[str] = field(default_factory=list)
    """The targets whose tests haven't begun."""
    outcomes: dict[tuple[str, str], tuple[_Outcome, PendingResult]] = field(default_factory=dict)
    """The outcomes that no test has collected yet, by target and by the digest of the inputs."""


def observe(
    context: CheckContext, model: Model, feeds: Sequence[Feeds] = (), dims: Dims | None = None
) -> Iterator[LatencyObservation]:
    """Yields the target's times. The test ends if the provider takes no node or is wrong."""
    pending = context.pending
    dims = dims or {}
    pending.add_ops(model)
    if context.dry:
        stop(Verdict("not_run", "a dry run measures no times"))
    group = pending.timing_group or TimingGroup()
    digest = _digest(model, feeds, dims)
    if (context.name, digest) not in group.outcomes:
        targets = [
            TimedTarget(CheckContext(name, context.run, PendingResult()), model, feeds, dims)
            for name in (context.name, *group.waiting)
        ]
        for target, outcome in zip(targets, time_together(context.run, targets), strict=True):
            group.outcomes[target.context.name, digest] = outcome, target.context.pending
    outcome, gathered = group.outcomes.pop((context.name, digest))
    pending.metrics |= gathered.metrics
    pending.failure_to_blame = gathered.failure_to_blame
    if isinstance(outcome, InputError):
        raise outcome
    if isinstance(outcome, Verdict):
        stop(outcome)
    _add_timings(pending, model, outcome)
    yield outcome


def time_together(run: RunContext, targets: Sequence[TimedTarget]) -> list[_Outcome]:
    """Checks each target's answers, then times all but the wrong ones, holding the devices."""
    settings = run.settings
    group_id = uuid.uuid4().hex[:8]
    engines = EngineCache(run.scratch / "engines")
    timer = Timer(engines, settings.timeouts, settings.latency_seconds, settings.threads)
    outcomes: dict[TimedTarget, _Outcome] = {}
    jobs = {}
    with device_lock.holding(target.device for target in targets):
        for target in targets:
            try:
                jobs[target] = target.prepare_job()
            except (CheckFailed, NotChecked) as stopped:
                outcomes[target] = stopped.verdict
            except InputError as error:
                outcomes[target] = error
        if jobs:
            timer.time(list(jobs.values()))
        for target, job in jobs.items():
            outcomes[target] = target.outcome(job, group_id)
    for target, job in jobs.items():
        # The other targets' sessions may have filled the device.
        if len(jobs) > 1 and job.failure and says_out_of_memory(job.failure.message):
            outcomes[target] = time_together(run, [target])[0]
    return [outcomes[target] for target in targets]


def _add_timings(pending: PendingResult, model: Model, observation: LatencyObservation) -> None:
    """Adds to the test's timings. Those of a second model have its name before their labels."""
    if pending.first_timed_digest is None:
        pending.first_timed_digest = model.digest
    prefix = "" if model.digest == pending.first_timed_digest else f"{model.name}: "
    for timing, samples in zip(observation.latency.timings, observation.samples, strict=True):
        renamed = replace(timing, shape=prefix + timing.shape)
        pending.timings[renamed.label] = renamed, samples
    timings = tuple(timing for timing, _ in pending.timings.values())
    unverified = observation.latency.unverified or pending.metrics.get("unverified")
    latency = replace(observation.latency, timings=timings, unverified=unverified)
    pending.metrics |= LatencyMetrics.of(latency).as_dict()


def _digest(model: Model, feeds: Sequence[Feeds], dims: Dims) -> str:
    """Identifies what is to be timed, since one test may time several models or inputs."""
    sizes = {name: np.ravel(size).tolist() for name, size in dims.items()}
    digest = hashlib.sha256()
    for frame in wire.encode([model.digest, list(map(dict, feeds)), sizes]):
        digest.update(frame)
    return digest.hexdigest()
