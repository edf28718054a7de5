"""Names the shapes to time, turns a target's samples into figures, and gives the verdict."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.checks.latency import engine_spread, gpu_clocks
from epcheck.checks.latency.fastest_runs import contention, fastest_run, reference_seconds
from epcheck.checks.latency.timer import ShapeKey, TimedShape
from epcheck.checks.verdicts import unless_provider_ran
from epcheck.durations import duration
from epcheck.model.types import Model, Step
from epcheck.records.latency import Latency, Timing, TimingSeries
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

_NOISY_CONTENTION = 0.10
_NOTABLE_ENGINE_SPREAD = math.log(1.1)
_PERCENTILES = {"p90": 0.9, "p95": 0.95, "p99": 0.99, "p99.9": 0.999}
_LEAST_SAMPLES_ABOVE = 10
"""A percentile is reported only if this many samples lie above it."""
_MAX_SHAPES, _MAX_INPUTS_NAMED = 16, 3


@dataclass(frozen=True)
class LatencyObservation:
    """One target's times for one model."""

    record: SessionRecord
    """The untimed session that showed the placement and the right answers."""
    latency: Latency
    samples: list[Any]
    """For each timing, the seconds of all its runs."""


def judge(observation: LatencyObservation) -> Verdict:
    """Passes if the provider ran the model correctly. Comparing runs finds slowdowns later."""
    latency, conditions = observation.latency, observation.latency.conditions
    host = [timing for timing in latency.timings if timing.tensors == "host"]
    ends = dict.fromkeys(f"{duration(t.median_seconds)} at {t.shape}" for t in (host[0], host[-1]))
    tags = [conditions.precision or ""] if conditions else []
    if conditions and conditions.software:
        tags.append("software adapter")
    if latency.noise:
        tags.append("noisy machine")
    if _throttling(latency.timings):
        tags.append("throttled GPU")
    text = f"median {' to '.join(ends)} ({', '.join(tags)})"
    prompts = [timing for timing in host if timing.first_token_seconds]
    following = [timing for timing in host if timing.tokens_per_second]
    if prompts:
        text += f"; first token in {duration(prompts[-1].median_seconds)} at {prompts[-1].shape}"
    if following:
        text += f"; {following[-1].tokens_per_second:,.1f} tokens/s at {following[-1].shape}"
    if latency.unverified:
        text = f"timed, but unverified: {text}\n{latency.unverified}"
    verdict = Verdict("inconclusive" if latency.unverified else "pass", text)
    return unless_provider_ran(observation.record, verdict)


def decoder_shapes(steps: Sequence[Step]) -> dict[str, int]:
    """Names the steps to time of a decoder's loop: each prompt, and the last token after it.

    The batch of two is left out. The result is empty for steps that are no such loop.
    """
    sizes = [step.tokens for step in steps if step.tokens]
    shapes = {}
    for index, tokens in enumerate(sizes):
        is_last = index + 1 == len(sizes) or sizes[index + 1].past != tokens.total
        if tokens.batch == sizes[0].batch and (is_last or not tokens.past):
            shapes[f"past={tokens.past}, new={tokens.new}"] = index
    return shapes


def distinct_shapes(steps: Sequence[Step]) -> dict[str, int]:
    """Maps the name of each distinct shape to the index of its first step, smallest shape first."""
    first_indices: dict[object, int] = {}
    for index, step in enumerate(steps):
        first_indices.setdefault((_input_shapes(step), tuple(step.dims.items())), index)
    shapes: dict[str, int] = {}
    for index in sorted(first_indices.values(), key=lambda index: _element_count(steps[index])):
        name = _shape_name(steps[index])
        shapes[f"{name} (run {index})" if name in shapes else name] = index
    return shapes


def representative_shapes(shapes: dict[str, int], steps: Sequence[Step]) -> dict[str, int]:
    """Keeps a shape log's commonest shapes, and an even spread of its other shapes."""
    spread = set(np.linspace(0, len(shapes) - 1, _MAX_SHAPES).round().astype(int).tolist())
    common = {_input_shapes(step) for step in steps if step.commonest}
    return {
        name: index
        for rank, (name, index) in enumerate(shapes.items())
        if rank in spread or _input_shapes(steps[index]) in common
    }


def samples_of(shape: TimedShape) -> list[Any]:
    """An array of seconds for each process, without the extra batches that were pinned to cores."""
    return [
        np.concatenate([b.seconds for b in batches if not b.pinned]) for batches in shape.batches
    ]


def timing_of(
    key: ShapeKey, shape: TimedShape, model: Model, group: str, device_meter: str | None
) -> Timing:
    """The figures of one shape. `group` is shared by the targets that were timed in turns."""
    samples, sessions = samples_of(shape), shape.sessions
    pooled = np.concatenate(samples)
    floors = [fastest_run(batches) for batches in shape.batches]
    series = TimingSeries(
        medians=tuple(_rounded(np.median(seconds)) for seconds in samples),
        floors=tuple(_rounded(floor.seconds) for floor in floors),
        references=tuple(_rounded(reference_seconds(batches)) for batches in shape.batches),
        contention=tuple(round(contention(batches), 2) for batches in shape.batches),
        delays=tuple(round(floor.delay, 3) for floor in floors),
        group=group,
        engines=tuple(shape.engines),
        gpu=gpu_clocks.typical([b.gpu for batches in shape.batches for b in batches if b.gpu]),
    )
    peak_device_bytes = _median_bytes(s.peak_device_bytes for s in sessions)
    percentiles = {
        name: _rounded(np.quantile(pooled, quantile))
        for name, quantile in _PERCENTILES.items()
        if len(pooled) * (1 - quantile) > _LEAST_SAMPLES_ABOVE - 1e-6
    }
    median, tokens = _rounded(np.median(pooled)), shape.step.tokens
    generates = tokens is not None and tokens.past > 0 and tokens.new == 1
    return Timing(
        *key,
        median_seconds=median,
        series=series,
        dims=dict(shape.step.dims),
        interval_seconds=(min(series.medians), max(series.medians)),
        percentile_seconds=percentiles,
        samples=len(pooled),
        runs_per_second=_rounded(1 / pooled.mean()),
        batch=_batch_size(model, shape.step),
        create_seconds=_rounded(statistics.median(s.create_seconds for s in sessions)),
        first_run_seconds=_rounded(statistics.median(s.first_run_seconds for s in sessions)),
        peak_host_bytes=_median_bytes(s.peak_host_bytes for s in sessions),
        peak_device_bytes=peak_device_bytes,
        device_meter=None if peak_device_bytes is None else device_meter,
        first_token_seconds=median if tokens and not tokens.past else None,
        tokens_per_second=_rounded(tokens.batch / median) if tokens and generates else None,
    )


def noise_in(timings: Iterable[Timing]) -> str | None:
    """A sentence on how busy the machine was, or None if it was quiet enough."""
    lost = statistics.fmean(share for timing in timings for share in timing.series.contention)
    if lost < _NOISY_CONTENTION:
        return None
    return f"other work took {lost:.0%} of the processor time"


def remarks_on(timings: Sequence[Timing]) -> list[str]:
    """What limits the meaning of the figures: throttling, unequal engines, or a missing meter."""
    remarks = []
    if reasons := _throttling(timings):
        remarks.append(f"the GPU was throttled ({', '.join(reasons)}), so its times are too high")
    spread = max(sum(engine_spread.below_and_above(timing.series)) for timing in timings)
    if spread > _NOTABLE_ENGINE_SPREAD:
        remarks.append(
            f"separately built engines differ by up to {math.expm1(spread):.0%}, "
            "as when the builder chooses other tactics"
        )
    if all(timing.peak_host_bytes is None for timing in timings):
        remarks.append("host memory was not measured, which needs Linux's /proc")
    return remarks


def _throttling(timings: Iterable[Timing]) -> list[str]:
    states = (timing.series.gpu for timing in timings if timing.series.gpu)
    return sorted({reason for state in states for reason in gpu_clocks.throttling(state)})


def _shape_name(step: Step) -> str:
    """Names a step by its dimensions, as in `N=4`, or else by its inputs' shapes, as in `4x8`."""
    if step.dims:
        return ", ".join(f"{name}={size}" for name, size in step.dims.items())
    names = ["x".join(map(str, shape)) or "scalar" for shape in _input_shapes(step)]
    if len(names) > _MAX_INPUTS_NAMED:
        names[_MAX_INPUTS_NAMED:] = ["..."]
    return ", ".join(names) or "no inputs"


def _input_shapes(step: Step) -> tuple[tuple[int, ...], ...]:
    """The shape of each input that has a value. A sequence or a map counts by its length."""
    values = (value for value in step.feeds.values() if value is not None)
    return tuple((len(v),) if isinstance(v, list | dict) else np.shape(v) for v in values)


def _element_count(step: Step) -> int:
    return sum(int(np.prod(shape)) for shape in _input_shapes(step))


def _batch_size(model: Model, step: Step) -> int | None:
    """The size of the symbolic first dimension, if all the inputs that have one agree on it."""
    sizes = {
        np.shape(step.feeds[spec.name])[0]
        for spec in model.inputs
        if spec.shape and not (spec.containers or isinstance(spec.shape[0], int))
    }
    return int(sizes.pop()) if len(sizes) == 1 else None


def _median_bytes(readings: Iterable[int | None]) -> int | None:
    known = [reading for reading in readings if reading is not None]
    return statistics.median_high(known) if known else None


def _rounded(value: Any) -> float:
    """Rounds to four significant digits, which keeps results.json small."""
    return float(f"{value:.4g}")
