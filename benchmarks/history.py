"""Measures what a long history costs, and how well its change points and verdicts are found.

`python benchmarks/history.py RESULTS` repeats that run's results under new names, to 30,000.
"""

import argparse
import itertools
import json
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from epcheck.records.results import Result, Results
from epcheck.results import history, store
from epcheck.results.history import steps, trends
from epcheck.results.history.summary import NightSummary, Point, SeriesKey

RESULTS, TIMED, NIGHTS, SERIES = 30_000, 300, 365, 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    rng = random.Random(0)
    _cost(store.read(parser.parse_args().results), rng)
    for noise, step in itertools.product((0.02, 0.05), (1, 1.1, 1.25)):
        found = [steps.find(_series(60, noise, step, rng, 30)) for _ in range(SERIES)]
        hits = sum(
            any(step == 1 or abs(night - 30) <= 2 for night in steps_at) for steps_at in found
        )
        print(f"noise {noise:.0%}, step {step - 1:.0%}: a step in {hits} of {SERIES} series")
    count_verdicts(rng)


def count_verdicts(rng: random.Random) -> None:
    """Prints the verdicts on series without a step, and with one of 10% on a random night."""
    for nights, noise, step in itertools.product((6, 30), (0.01, 0.02, 0.05), (1, 1.1)):
        times = [_series(nights, noise, step, rng, rng.randrange(1, nights)) for _ in range(200)]
        series = trends.of([_summary(night, times) for night in range(nights)]).series
        kinds = Counter(each.verdict.kind for each in series if each.verdict)
        print(f"{nights} nights, noise {noise:.0%}, step {step - 1:.0%}: {dict(kinds)}")


def _summary(night: int, times: list[list[float]]) -> NightSummary:
    """A night that has nothing but one time of each series."""
    points = {}
    for index, series in enumerate(times):
        key = SeriesKey(f"m{index}", "cpu", "latency", "N=1", "latency", "")
        points[json.dumps(key)] = Point(series[night], series[night], "")
    none: frozenset[str] = frozenset()
    return NightSummary(str(night), "", True, None, "", none, "", none, {}, {}, points)


def _series(nights: int, noise: float, step: float, rng: random.Random, first: int) -> list[float]:
    """Noisy times with occasional spikes, which are multiplied by `step` from night `first` on."""
    spikes = [rng.uniform(1.2, 2) if rng.random() < 0.05 else 1 for _ in range(nights)]
    levels = [step if night >= first else 1 for night in range(nights)]
    return [rng.gauss(1, noise) * a * b for a, b in zip(spikes, levels, strict=True)]


def _cost(run: Results, rng: random.Random) -> None:
    """Builds a year's history, then times adding and reviewing its last night."""
    repeated = itertools.islice(itertools.cycle(run.results), RESULTS - TIMED)
    bulk = [
        replace(r, case=f"{r.case}-{index // len(run.results)}") for index, r in enumerate(repeated)
    ]
    times = [
        _series(NIGHTS, 0.02, 1.25 if index % 10 == 0 else 1, rng, NIGHTS // 2)
        for index in range(TIMED)
    ]

    def night(number: int) -> Results:
        timed = [
            Result(
                f"m{index}",
                "cpu",
                "latency",
                "pass",
                metrics={"median_seconds": {"N=1": s[number]}},
            )
            for index, s in enumerate(times)
        ]
        started = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=number)
        # Only the last night is read again, and only counts and times are kept of the others.
        results = (*bulk[: None if number >= NIGHTS - 2 else 1], *timed)
        environment = run.environment | {"started": started.isoformat()}
        return replace(run, environment=environment, results=results, coverage={})

    with tempfile.TemporaryDirectory() as name:
        for number in range(NIGHTS - 1):
            history.add(night(number), Path(name))
        last = night(NIGHTS - 1)
        with _timing("adding a night"):
            file = history.add(last, Path(name))
        with _timing(f"comparing it, and the trends of {NIGHTS} nights"):
            history.review(last, Path(name))
        print(f"a night on disk: {file.stat().st_size / 1e6:.2f} MB")


@contextmanager
def _timing(what: str) -> Iterator[None]:
    started = time.process_time()
    yield
    print(f"{what}: {time.process_time() - started:.1f} s of processor time")


if __name__ == "__main__":
    main()
