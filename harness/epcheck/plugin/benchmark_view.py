"""Hands the worker's samples to pytest-benchmark, for its table, JSON, saved runs and compare.

It has no way to take samples, so they are replayed on a clock of their own.
"""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

from epcheck.errors import InputError
from epcheck.plugin.result_id import ResultId
from epcheck.records.latency import Timing

_MOST_ROUNDS = 2001
_NEED_SAMPLES = ("json", "save", "autosave", "compare", "compare_fail", "histogram")


def check_options(config: pytest.Config, distributed: bool) -> None:
    """Under pytest-xdist it would disable itself, write nothing, and pass."""
    for name in _NEED_SAMPLES if distributed else ():
        if config.getoption(f"benchmark_{name}", None):
            raise InputError(
                f"--benchmark-{name.replace('_', '-')}: pytest-benchmark records nothing under "
                "pytest-xdist; leave out -n, or use the times in results.json"
            )
    if file := config.getoption("benchmark_json", None):  # it would only find out at the end
        try:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            existed = Path(file).exists()
            Path(file).open("a").close()
            if not existed:
                Path(file).unlink()
        except OSError as error:
            raise InputError(f"{file}: can't be written: {error.strerror}") from error


def treat_as_benchmark(item: pytest.Item, own_markers: int) -> None:
    """`--benchmark-only` and `--benchmark-skip` go by the `benchmark` fixture."""
    session = getattr(item.config, "_benchmarksession", None)
    if session and session.only:
        item.own_markers[own_markers:] = [
            mark
            for mark in item.own_markers[own_markers:]
            if "--benchmark-only" not in mark.kwargs.get("reason", "")
        ]
    elif session and session.skip:
        item.add_marker(pytest.mark.skip(reason="--benchmark-skip"))


def show(
    item: pytest.Item,
    who: ResultId,
    timings: Iterable[tuple[Timing, Any]],
    conditions: Mapping[str, Any],
) -> None:
    """One benchmark for each timing. A group has the targets of one case and shape."""
    session = getattr(item.config, "_benchmarksession", None)
    if session is None or session.disabled:
        return
    from pytest_benchmark.fixture import BenchmarkFixture
    from pytest_benchmark.utils import NameWrapper

    tags = [conditions["precision"]] * (conditions["precision"] != "fp32")
    tags += ["software"] * conditions["software"]
    label = " ".join([str(who.target), *(f"[{tag}]" for tag in tags)])
    for timing, samples in timings:
        group = f"{who.case} ({timing.label})"
        params = {"case": who.case, "target": who.target, "shape": timing.shape}
        callspec = SimpleNamespace(id=who.target, params=params | {"tensors": timing.tensors})
        name, replay = f"{group} on {label}", _Replay(samples)
        own = {"timer": NameWrapper(replay.worker_clock), "cprofile": False, "group": group}
        fixture = BenchmarkFixture(
            SimpleNamespace(name=name, nodeid=f"latency::{name}", callspec=callspec),
            add_stats=session.benchmarks.append,
            logger=session.logger,
            warner=item.warn,
            disabled=False,
            **session.options | own,
        )
        fixture.extra_info |= {**conditions, **asdict(timing)}
        fixture.pedantic(replay.advance, rounds=replay.rounds, iterations=1)


class _Replay:
    def __init__(self, samples: Any) -> None:
        # Evenly spaced ranks keep the least, the most and every quantile between.
        ranks = np.linspace(0, len(samples) - 1, min(len(samples), _MOST_ROUNDS)).round()
        kept = np.sort(np.argsort(samples)[ranks.astype(int)])
        self.rounds, self._left, self._now = len(kept), iter(samples[kept].tolist()), 0.0

    def worker_clock(self) -> float:
        return self._now

    def advance(self) -> None:
        self._now += next(self._left)
