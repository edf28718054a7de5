"""Counts how often a comparison of times gives a false alarm, and finds a planted slowdown.

The slowdown is more work: a chain of 22 or 25 matrix products in place of 20. Each run times ten
batch sizes, each in sessions of its own, so ten runs give 100 comparisons.
"""

import argparse
import itertools
import json
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from timed_models import LAYERS, cpu_run_context, machine_load, rows_for, time_chains

from epcheck.checks.latency.slowdowns import compare_series
from epcheck.records.latency import Latency, read_latency

SHAPES = 10
Pair = tuple[Latency, Latency]


def measure(mode: str, runs: int, options: dict[str, str]) -> Iterator[list[Latency]]:
    """Yields each run's times: two equal models and a slower one together, or one model a run."""
    if mode == "interleaved":
        plan = [[LAYERS, LAYERS, LAYERS * 11 // 10]] * runs
    else:
        plan = [[LAYERS], [LAYERS * 5 // 4]] * runs + [[LAYERS]]
    with cpu_run_context(options) as run_context:
        rows = [rows_for(run_context.settings.threads) + extra for extra in range(SHAPES)]
        for number, layers in enumerate(plan, 1):
            yield time_chains(run_context, layers, rows)
            print(f"{mode}: run {number} of {len(plan)}, {machine_load()}", file=sys.stderr)


def report(mode: str, measured: Sequence[Latency]) -> None:
    """Prints the verdicts on equal models, and on the planted slowdown."""
    if mode == "interleaved":
        same = list(zip(measured[::3], measured[1::3], strict=True))
        planted = list(zip(measured[::3], measured[2::3], strict=True))
    else:
        same = list(itertools.pairwise(measured[::2]))
        planted = list(zip(measured[::2], measured[1::2], strict=False))
    timings = [timing for latency in measured for timing in latency.timings]
    lost = [share for timing in timings for share in timing.series.contention]
    print(f"{mode}: other work took {statistics.fmean(lost):.0%} of the processor time")
    for title, pairs in ("with itself", same), ("with the planted slowdown", planted):
        print(f"  {title}, one at a time: {_count(pairs, 1)}")
        print(f"  {title}, {SHAPES} at a time: {_count(pairs, SHAPES)}")


def _count(pairs: Sequence[Pair], at_once: int) -> str:
    """Counts the verdicts when the shapes are compared in reports of `at_once` comparisons."""
    series = [
        (before.series, after.series)
        for old, new in pairs
        for before, after in zip(old.timings, new.timings, strict=True)
    ]
    batches = (series[start : start + at_once] for start in range(0, len(series), at_once))
    counts = Counter(change.verdict for batch in batches for change in compare_series(batch))
    return ", ".join(f"{counts[word]} {word}" for word in ("slower", "faster", "same", "unclear"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["interleaved", "separate"])
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--latency-time", default="0.5", help="half of epcheck's own default")
    parser.add_argument("--threads", default="0")
    parser.add_argument("--keep", type=Path, help="keep the timings here; reuse them if it exists")
    given = parser.parse_args()
    if given.keep and given.keep.exists():
        measured = list(filter(None, map(read_latency, json.loads(given.keep.read_text()))))
    else:
        options = {"latency-time": given.latency_time, "threads": given.threads}
        measured = []
        for run in measure(given.mode, given.runs, options):
            measured += run
            if given.keep:
                given.keep.write_text(json.dumps([asdict(latency) for latency in measured]))
    report(given.mode, measured)


if __name__ == "__main__":
    main()
