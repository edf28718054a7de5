"""Builds a history's trends: each night's counts, and each time as a series with its steps."""

import importlib.util
import json
import statistics
from collections.abc import Sequence
from dataclasses import replace

from epcheck.baselines import case_names
from epcheck.checks.latency import gpu_clocks
from epcheck.records.changes import TREND_WORDS, Change, Measure, Night, Series, Step, Trends
from epcheck.results.compare import versions
from epcheck.results.compare.times import LEAST_BUILD_SECONDS
from epcheck.results.history import steps, verdicts
from epcheck.results.history.summary import NightSummary, Point, SeriesKey

_MAX_NIGHTS, _MAX_SERIES = 366, 200
_CURRENT_NIGHTS = 7
_LEAST_SHOWN = 0.03
"""A step is shown only if the medians moved by this share."""


def of(nights: Sequence[NightSummary], changes: Sequence[Change] = ()) -> Trends:
    """The trends of the nights, which are given oldest first. `changes` are the last night's."""
    nights = _with_full_ids(nights)
    notes = []
    if older := len(nights[:-_MAX_NIGHTS]):
        notes.append(f"Left out: the oldest nights ({older:,}).")
    nights = nights[-_MAX_NIGHTS:]
    can_find = importlib.util.find_spec("ruptures") is not None
    if not can_find:
        notes.append(
            "No steps were looked for: ruptures is missing. It has no build for Windows on ARM, "
            "or for a Python newer than 3.13."
        )
    current = dict.fromkeys(name for n in reversed(nights[-_CURRENT_NIGHTS:]) for name in n.times)
    slowdowns = [change for change in changes if change.kind == "slower"]
    series = sorted((_series(name, nights, can_find, slowdowns) for name in current), key=_place)
    if marked := {night for each in series for night, _ in each.unusual_gpu}:
        notes.append(
            f"Hollow points are nights ({len(marked):,}) on which the GPU was throttled or had "
            f"other clocks than usual. They make no step. To avoid them, {gpu_clocks.HOW_TO_LOCK}."
        )
    if more := len(series[_MAX_SERIES:]):
        notes.append(f"Left out: the last {more:,} series. The slower ones come first.")
    return Trends(tuple(_nights(nights)), tuple(series[:_MAX_SERIES]), tuple(notes))


def _place(series: Series) -> tuple[int, int, bool]:
    """A sort key: by verdict, then the latest to have moved, and latencies before builds."""
    assert series.verdict
    moved = series.verdict.since or (series.steps[-1].night if series.steps else 0)
    return list(TREND_WORDS).index(series.verdict.kind), -moved, series.measure != "latency"


def _with_full_ids(nights: Sequence[NightSummary]) -> list[NightSummary]:
    """Renames earlier nights' short model names to the latest ids, so their series go on."""
    latest = {SeriesKey(*json.loads(name)).case for name in nights[-1].times}
    every_name = {name for night in nights for name in night.times}
    keys = {name: SeriesKey(*json.loads(name)) for name in every_name}
    earlier = {key.case for key in keys.values()} - latest
    ids = case_names.full_ids(earlier, case_names.own_models(latest))
    names = {
        name: json.dumps(key._replace(case=ids[key.case]))
        for name, key in keys.items()
        if key.case in ids
    }
    if not names:
        return list(nights)
    return [
        replace(night, times={names.get(name, name): point for name, point in night.times.items()})
        for night in nights
    ]


def _nights(summaries: Sequence[NightSummary]) -> list[Night]:
    nights = []
    latest: versions.Versions = {}  # each target's versions on the last night that had it
    for night in summaries:
        changed = versions.between(latest, night.versions)
        nights.append(Night(f"{night.started[:19]}+00:00", night.complete, night.counts, changed))
        latest |= night.versions
    return nights


def _series(
    name: str, nights: Sequence[NightSummary], with_steps: bool, slowdowns: Sequence[Change]
) -> Series:
    """One time over the nights on which it measured the same work as it does now."""
    key = SeriesKey(*json.loads(name))
    measured = {
        index: point for index, night in enumerate(nights) if (point := night.times.get(name))
    }
    work = measured[max(measured)].work
    measured = {index: point for index, point in measured.items() if point.work == work}
    unusual = _with_unusual_gpu(measured)
    usual = {index: point for index, point in measured.items() if index not in unusual}
    found = _steps(key, usual, nights) if with_steps else []
    measure: Measure = "latency" if key.measure == "latency" else "build"
    slowdown = _slowdown_of(key, slowdowns) if len(nights) - 1 in measured else None
    seconds = {index: point.seconds for index, point in measured.items()}
    return Series(
        measure,
        key.case,
        key.target,
        key.label,
        key.hardware,
        tuple(map(seconds.get, range(len(nights)))),
        tuple(found),
        tuple(unusual.items()),
        verdicts.of_slowdown(measured, slowdown)
        if slowdown
        else verdicts.of_series(usual, found, measure),
    )


def _slowdown_of(key: SeriesKey, slowdowns: Sequence[Change]) -> Change | None:
    """The slowdown that concerns a series. One without a label concerns all of a result's times."""
    for change in slowdowns:
        same_result = (change.case, change.target, change.check) == (
            key.case,
            key.target,
            key.check,
        )
        if same_result and change.label in (key.label, ""):
            return change
    return None


def _steps(key: SeriesKey, usual: dict[int, Point], nights: Sequence[NightSummary]) -> list[Step]:
    """The steps in a series' points, which are given by night."""
    indices, points = list(usual), list(usual.values())
    edges = [0, *steps.find([p.level for p in points]), len(points)]
    shown_steps = []
    for start, edge, end in zip(edges, edges[1:], edges[2:], strict=False):
        parts = points[start:edge], points[edge:end]
        before, after = (statistics.median(p.seconds for p in part) for part in parts)
        old_level, new_level = (statistics.median(p.level for p in part) for part in parts)
        # Steps are found in the figure that noise moves least, but the medians must show them.
        least = LEAST_BUILD_SECONDS if key.measure == "build" else before * _LEAST_SHOWN
        if abs(after - before) >= least and (after > before) == (new_level > old_level):
            sides = nights[indices[edge - 1]].versions, nights[indices[edge]].versions
            changed = versions.between(*sides, {key.target: key.target})
            shown_steps.append(Step(indices[edge], before, after, changed))
    return shown_steps


def _with_unusual_gpu(measured: dict[int, Point]) -> dict[int, str]:
    """The nights whose GPU state differs from the commonest recent one, and that state in words."""
    states = {night: point.gpu for night, point in measured.items() if point.gpu}
    recent = list(states.values())[-_CURRENT_NIGHTS:]
    if not recent:
        return {}
    usual = min(recent, key=lambda state: sum(gpu_clocks.differ(state, other) for other in recent))
    return {
        night: gpu_clocks.in_words(state)
        for night, state in states.items()
        if gpu_clocks.differ(usual, state)
    }
