"""`latency`: the figures that a target's samples support."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.checks.latency.fastest_runs import contention_of, floor_of, reference_of
from epcheck.checks.latency.timer import Key, TimedShape
from epcheck.checks.verdicts import unless_provider_ran
from epcheck.durations import duration
from epcheck.model.types import Model, Step
from epcheck.records.latency import Latency, Timing, TimingSeries
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

DRY = "a dry run gives no times"
NOISY = 0.10
"""The contention from which a machine counts as noisy."""
_TAILS = {"p90": 0.9, "p95": 0.95, "p99": 0.99, "p99.9": 0.999}
_SAMPLES_BEYOND = 10
_MOST_SHAPES, _MOST_INPUTS_NAMED = 16, 3


@dataclass(frozen=True)
class LatencyObservation:
    """One target's times for one model."""

    record: SessionRecord
    """The untimed session that showed the placement and the right answers."""
    latency: Latency
    samples: list[Any]
    """For each timing, the seconds of all its runs."""


def judge(observation: LatencyObservation) -> Verdict:
    """Any times pass, as long as the provider ran the model. A history finds the regressions."""
    return unless_provider_ran(observation.record, Verdict("pass", message(observation.latency)))


def shapes_of(steps: Sequence[Step]) -> dict[str, int]:
    """The first step of each shape, by its name, smallest first."""
    first: dict[object, int] = {}
    for at, step in enumerate(steps):
        first.setdefault((_sizes(step), tuple(step.dims.items())), at)
    named: dict[str, int] = {}
    for at in sorted(first.values(), key=lambda at: _elements(steps[at])):
        name = _name(steps[at])
        named[f"{name} (run {at})" if name in named else name] = at
    return named


def thinned(shapes: dict[str, int], steps: Sequence[Step]) -> dict[str, int]:
    """A log may have hundreds: its commonest, and others from the smallest to the largest."""
    spread = set(np.linspace(0, len(shapes) - 1, _MOST_SHAPES).round().astype(int).tolist())
    common = {_sizes(step) for step in steps if step.commonest}
    return {
        name: at
        for place, (name, at) in enumerate(shapes.items())
        if place in spread or _sizes(steps[at]) in common
    }


def samples_of(subject: TimedShape) -> list[Any]:
    """An array of seconds for each process."""
    return [np.concatenate([b.seconds for b in each if not b.pinned]) for each in subject.blocks]


def timing_of(key: Key, subject: TimedShape, model: Model, group: str, on_device: bool) -> Timing:
    samples = samples_of(subject)
    pooled, floors = np.concatenate(samples), [floor_of(each) for each in subject.blocks]
    series = TimingSeries(
        medians=_short(np.median(each) for each in samples),
        floors=_short(floor.seconds for floor in floors),
        references=_short(map(reference_of, subject.blocks)),
        contention=tuple(round(contention_of(each), 2) for each in subject.blocks),
        delays=tuple(round(floor.delay, 3) for floor in floors),
        group=group,
    )
    opened = subject.opened
    median, rate, create, first = _short(
        [
            np.median(pooled),
            1 / pooled.mean(),
            statistics.median(each.create_seconds for each in opened),
            statistics.median(each.first_run_seconds for each in opened),
        ]
    )
    tails = {
        name: q for name, q in _TAILS.items() if len(pooled) * (1 - q) > _SAMPLES_BEYOND - 1e-6
    }
    return Timing(
        *key,
        median_seconds=median,
        series=series,
        dims=dict(subject.step.dims),
        interval_seconds=(min(series.medians), max(series.medians)),
        percentile_seconds={name: _short([np.quantile(pooled, q)])[0] for name, q in tails.items()},
        samples=len(pooled),
        runs_per_second=rate,
        batch=_batch(model, subject.step),
        create_seconds=create,
        first_run_seconds=first,
        peak_host_bytes=_typical(each.peak_host_bytes for each in opened),
        peak_device_bytes=_typical(each.peak_device_bytes for each in opened if on_device),
    )


def noise_in(timings: Iterable[Timing]) -> str | None:
    lost = statistics.fmean(share for timing in timings for share in timing.series.contention)
    return f"other work took {lost:.0%} of the processor time" if lost >= NOISY else None


def message(latency: Latency) -> str:
    host = [timing for timing in latency.timings if timing.tensors == "host"]
    ends = dict.fromkeys(f"{duration(t.median_seconds)} at {t.shape}" for t in (host[0], host[-1]))
    tags = [latency.conditions.precision or ""] if latency.conditions else []
    tags += ["software adapter"] * bool(latency.conditions and latency.conditions.software)
    tags += ["noisy machine"] * bool(latency.noise)
    return f"median {' to '.join(ends)} ({', '.join(tags)})"


def _name(step: Step) -> str:
    if step.dims:
        return ", ".join(f"{name}={size}" for name, size in step.dims.items())
    shapes = ["x".join(map(str, shape)) or "scalar" for shape in _sizes(step)]
    more = ", ..." * (len(shapes) > _MOST_INPUTS_NAMED)
    return ", ".join(shapes[:_MOST_INPUTS_NAMED]) + more or "no inputs"


def _sizes(step: Step) -> tuple[tuple[int, ...], ...]:
    values = (value for value in step.feeds.values() if value is not None)
    return tuple((len(v),) if isinstance(v, list | dict) else np.shape(v) for v in values)


def _elements(step: Step) -> int:
    return sum(int(np.prod(shape)) for shape in _sizes(step))


def _batch(model: Model, step: Step) -> int | None:
    leading = {
        np.shape(step.feeds[spec.name])[0]
        for spec in model.inputs
        if spec.shape and not (spec.containers or isinstance(spec.shape[0], int))
    }
    return int(leading.pop()) if len(leading) == 1 else None


def _typical(readings: Iterable[int | None]) -> int | None:
    known = [reading for reading in readings if reading is not None]
    return statistics.median_high(known) if known else None


def _short(values: Iterable[Any]) -> tuple[float, ...]:
    """Four digits keep results.json small."""
    return tuple(float(f"{value:.4g}") for value in values)
