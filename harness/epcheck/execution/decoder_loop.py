"""Runs a decoder's steps, and feeds each `present` output back as the next run's `past`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epcheck.execution.record_builder import RecordBuilder
from epcheck.model.types import Step
from epcheck.records.observations import CallRecord


def run_steps(steps: Sequence[Step], session: RecordBuilder) -> None:
    """Runs each step on the session, with the caches that its earlier runs gave."""
    for index, step in enumerate(steps):
        session.run(index, _with_past(step, index, session.record.runs).feeds)


def as_run(steps: Sequence[Step], runs: Sequence[CallRecord]) -> tuple[Step, ...]:
    """The steps with the feeds that `run_steps` gave them. They carry nothing any more."""
    return tuple(_with_past(step, index, runs) for index, step in enumerate(steps))


def _with_past(step: Step, index: int, runs: Sequence[CallRecord]) -> Step:
    feeds = dict(step.feeds)
    for past, (runs_back, present) in step.carried.items():
        source = index - runs_back
        value = runs[source].outputs.get(present) if 0 <= source < len(runs) else None
        # An output that doesn't fit is for parity to report, and the generated cache stays.
        generated = feeds[past]
        if isinstance(value, np.ndarray) and (value.shape, value.dtype) == (
            generated.shape,
            generated.dtype,
        ):
            feeds[past] = value
    return replace(step, feeds=feeds, carried={})
