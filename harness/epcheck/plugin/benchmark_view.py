"""Hands the times of latency tests to pytest-benchmark, for its table, JSON and saved runs.

pytest-benchmark can't be given samples that were taken elsewhere, so they are replayed to it on a
fake clock.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from epcheck.errors import InputError
from epcheck.plugin import compat
from epcheck.plugin.result_id import ResultId
from epcheck.records.latency import Timing

_MAX_ROUNDS = 2001
_OPTIONS_THAT_NEED_SAMPLES = ("json", "save", "autosave", "compare", "compare_fail", "histogram")


def check_options(config: pytest.Config, distributed: bool) -> None:
    """Raises `InputError` for an option of pytest-benchmark that could not take effect."""
    # Under pytest-xdist, pytest-benchmark would disable itself, write nothing, and pass.
    for name in _OPTIONS_THAT_NEED_SAMPLES:
        if distributed and config.getoption(f"benchmark_{name}", None):
            raise InputError(
                f"--benchmark-{name.replace('_', '-')}: pytest-benchmark records nothing under "
                "pytest-xdist; leave out -n, or use the times in results.json"
            )
    # It would find out only after the last test that its file can't be written.
    if file := config.getoption("benchmark_json", None):
        try:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            existed = Path(file).exists()
            Path(file).open("a").close()
            if not existed:
                Path(file).unlink()
        except OSError as error:
            raise InputError(f"{file}: can't be written: {error.strerror}") from error


def treat_as_benchmark(item: pytest.Item, marks_before: int) -> None:
    """Applies `--benchmark-only` and `--benchmark-skip` as if the test had a `benchmark` fixture.

    `marks_before` is the number of marks that the test had before pytest-benchmark saw it.
    """
    if item.config.getoption("benchmark_only", None):
        marks = compat.own_marks(item)
        marks[marks_before:] = [
            mark
            for mark in marks[marks_before:]
            if "--benchmark-only" not in mark.kwargs.get("reason", "")
        ]
    elif item.config.getoption("benchmark_skip", None):
        item.add_marker(pytest.mark.skip(reason="--benchmark-skip"))


def add_benchmarks(
    item: pytest.Item,
    result_id: ResultId,
    timings: Iterable[tuple[Timing, Any]],
    conditions: Mapping[str, Any],
) -> None:
    """Adds a benchmark for each timing and its samples, in a group for its case and shape."""
    if not compat.is_benchmark_enabled(item.config):
        return
    case, label = result_id.case, str(result_id.target)
    if conditions["precision"] != "fp32":
        label += f" [{conditions['precision']}]"
    if conditions["software"]:
        label += " [software]"
    if conditions["unverified"]:
        label += " [unverified]"
    for timing, samples in timings:
        group, replay = f"{case} ({timing.label})", _SampleReplay(samples)
        params = {"case": case, "target": result_id.target, "shape": timing.shape}
        params["tensors"] = timing.tensors
        name = f"{group} on {label}"
        benchmark = compat.new_benchmark(item, name, group, params, replay.worker_clock)
        benchmark.extra_info |= {**conditions, **asdict(timing)}
        benchmark.pedantic(replay.advance, rounds=replay.rounds, iterations=1)


class _SampleReplay:
    """A fake clock, which each call of `advance` moves on by the next sample."""

    def __init__(self, samples: Any) -> None:
        # Evenly spaced ranks keep the minimum, the maximum and every quantile between.
        ranks = np.linspace(0, len(samples) - 1, min(len(samples), _MAX_ROUNDS)).round()
        kept = np.sort(np.argsort(samples)[ranks.astype(int)])
        self.rounds = len(kept)
        self._remaining = iter(samples[kept].tolist())
        self._now = 0.0

    def worker_clock(self) -> float:
        return self._now

    def advance(self) -> None:
        self._now += next(self._remaining)
