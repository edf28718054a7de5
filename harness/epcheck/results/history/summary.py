"""Summarizes a night (a stored run), so that trends never need to read a year of results."""

import functools
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from epcheck.checks.latency import slowdowns
from epcheck.records.gpu import GpuState
from epcheck.records.results import Results
from epcheck.results import store
from epcheck.results.compare import times, versions
from epcheck.results.runners import conditions_of, device_of, hardware_in_words
from epcheck.suites.scopes import suite_of

COUNTED = ("to_host", "from_host", "builds")


class SeriesKey(NamedTuple):
    """What was timed, and on what."""

    case: str
    target: str
    check: str
    label: str
    measure: str
    hardware: str


class Point(NamedTuple):
    """One night's time in a series."""

    seconds: float
    level: float
    """The figure that other work on the machine moves least."""
    work: str
    """A digest of the operators and shapes. Times of other work are no part of the series."""
    gpu: GpuState | None = None


@dataclass(frozen=True)
class NightSummary:
    """What identifies a night, and its counts, versions and times."""

    identity: str
    started: str
    complete: bool
    runner: str | None
    cpu: str
    gpus: frozenset[str]
    scope: str
    """A digest of what the command asked for."""
    suites: frozenset[str]
    counts: dict[str, dict[str, int]]
    versions: versions.Versions
    times: dict[str, Point]
    """By `SeriesKey`, as JSON."""

    @property
    def name(self) -> str:
        return f"{self.started[:10]} {self.started[11:19]} UTC"

    @functools.cached_property
    def checked(self) -> set[str]:
        """The targets on which anything was run."""
        return {name for name, counts in self.counts.items() if counts.keys() - {"not_run"}}

    def precedes(self, other: "NightSummary") -> bool:
        return self.started <= other.started and self.identity != other.identity

    def is_related(self, other: "NightSummary") -> bool:
        """True if both nights are of one runner and share a suite. GPUs tell unnamed runners apart.

        A night on which the GPU didn't open, or nothing ran, is still this runner's.
        """
        if self.runner != other.runner or _conflict(self.suites, other.suites):
            return False
        return bool(self.runner) or not _conflict(self.gpus, other.gpus)

    def times_by_name(self, start: tuple[str | None, ...]) -> Iterator[tuple[str, Point]]:
        """Yields the times whose `SeriesKey` starts with these fields."""
        prefix = json.dumps(start)[:-1] + ","
        return ((name, point) for name, point in self.times.items() if name.startswith(prefix))


def _conflict(one: frozenset[str], other: frozenset[str]) -> bool:
    return bool(one and other) and one.isdisjoint(other)


def dated(run: Results, otherwise: datetime | None = None) -> Results:
    """Returns the run with its start in UTC, as text that sorts. The default is `otherwise`."""
    try:
        started = datetime.fromisoformat(run.environment["started"])
        started = started.astimezone(UTC) if started.tzinfo else started.replace(tzinfo=UTC)
    except (KeyError, OverflowError, TypeError, ValueError):
        started = otherwise or datetime.now(UTC)
    return replace(run, environment=run.environment | {"started": started.isoformat()})


def summarize(run: Results) -> NightSummary:
    """Summarizes a run that `dated` has returned."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for result in run.results:
        counts[result.target or ""][result.state] += 1
    cpu, runner = str(run.environment.get("cpu") or ""), run.environment.get("runner")
    real = [name for name, info in run.targets.items() if info.available and not info.dry]
    devices = {device_of(run, name) or "" for name in real}
    points = dict(_points(run))
    verdicts = [
        (*r.key, r.status, r.kind, r.known, store.plain([r.metrics.get(key) for key in COUNTED]))
        for r in run.results
    ]
    # A stored night's identity must never change, since its acceptance is filed under it.
    figures = {name: (p.seconds, p.level, p.work) for name, p in points.items()}
    asked = [run.asked.get(key) for key in ("selection", "checks", "dims")]
    return NightSummary(
        identity=_digest(
            [run.environment["started"], runner, cpu, sorted(devices), verdicts, figures]
        ),
        started=run.environment["started"],
        complete=run.complete,
        runner=str(runner) if runner else None,
        cpu=cpu,
        gpus=frozenset(d for d in devices if d not in ("", "CPU") and not (cpu and cpu in d)),
        scope=_digest([asked, run.shard and [run.shard.get("index"), run.shard.get("count")]]),
        suites=frozenset(map(suite_of, {result.case for result in run.results})),
        counts={target: dict(count) for target, count in counts.items()},
        versions=versions.of(run),
        times=points,
    )


def _points(run: Results) -> Iterator[tuple[str, Point]]:
    for result in run.results:
        if timed := times.times_of(result):
            hardware = hardware_in_words(conditions_of(run, result))
            for time in timed.values():
                shapes = result.metrics.get("dims") if time.measure == "build" else None
                work = _digest(store.plain([sorted(set(result.ops)), shapes]))[:6]
                key = SeriesKey(*result.key, time.label, time.measure, hardware)
                level = slowdowns.level(time.series)
                point = Point(
                    float(f"{time.seconds:.4g}"), float(f"{level:.4g}"), work, time.series.gpu
                )
                yield json.dumps(key), point


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]
