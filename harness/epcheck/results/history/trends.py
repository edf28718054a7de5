"""Counts and times, night by night."""

import importlib.util
import itertools
import json
import statistics
from collections.abc import Sequence
from dataclasses import replace

from epcheck.baselines import case_names
from epcheck.records.changes import Night, Series, Step, Trends
from epcheck.results.compare import versions
from epcheck.results.compare.times import LEAST_BUILD_SECONDS
from epcheck.results.history import steps
from epcheck.results.history.summary import NightSummary, SeriesKey

_MOST_NIGHTS, _MOST_SERIES = 366, 200
_CURRENT_NIGHTS = 7
_LEAST_SHOWN = 0.03


def of(nights: Sequence[NightSummary]) -> Trends:
    nights = _with_full_ids(nights)
    notes = []
    if older := len(nights[:-_MOST_NIGHTS]):
        notes.append(f"Left out: the oldest nights ({older:,}).")
    nights = nights[-_MOST_NIGHTS:]
    can_find = importlib.util.find_spec("ruptures") is not None
    if not can_find:
        notes.append(
            "No steps were looked for: ruptures is missing. It needs Python 3.13 or older."
        )
    current = dict.fromkeys(name for n in reversed(nights[-_CURRENT_NIGHTS:]) for name in n.times)
    series = sorted(
        (_series(name, nights, can_find) for name in current),
        key=lambda each: (-(each.steps[-1].night if each.steps else 0), each.measure != "latency"),
    )
    if more := len(series[_MOST_SERIES:]):
        notes.append(f"Left out: {more:,} series with no step, or with the oldest steps.")
    return Trends(tuple(_nights(nights)), tuple(series[:_MOST_SERIES]), tuple(notes))


def _with_full_ids(nights: Sequence[NightSummary]) -> list[NightSummary]:
    """A series goes on where earlier nights have a model under a short name."""
    latest = {SeriesKey(*json.loads(name)).case for name in nights[-1].times}
    subjects = {name: SeriesKey(*json.loads(name)) for name in {n for e in nights for n in e.times}}
    earlier = {subject.case for subject in subjects.values()} - latest
    ids = case_names.full_ids(earlier, case_names.own_models(latest))
    names = {
        name: json.dumps(subject._replace(case=ids[subject.case]))
        for name, subject in subjects.items()
        if subject.case in ids
    }
    if not names:
        return list(nights)
    return [
        replace(night, times={names.get(name, name): at for name, at in night.times.items()})
        for night in nights
    ]


def _nights(summaries: Sequence[NightSummary]) -> list[Night]:
    nights = []
    seen: versions.Versions = {}  # a target that missed a night is held against its last one
    for each in summaries:
        changed = versions.between(seen, each.versions)
        nights.append(Night(f"{each.started[:19]}+00:00", each.complete, each.counts, changed))
        seen |= each.versions
    return nights


def _series(name: str, nights: Sequence[NightSummary], with_steps: bool) -> Series:
    subject = SeriesKey(*json.loads(name))
    measured = {at: point for at, night in enumerate(nights) if (point := night.times.get(name))}
    work = measured[max(measured)].work
    when = [at for at, point in measured.items() if point.work == work]
    points = [measured[at] for at in when]
    edges = [0, *(steps.find([p.level for p in points]) if with_steps else ()), len(points)]
    levels = [
        statistics.median(p.seconds for p in points[a:b]) for a, b in itertools.pairwise(edges)
    ]
    found = []
    for edge, (before, after) in zip(edges[1:-1], itertools.pairwise(levels), strict=True):
        # Steps are found in the figure that noise moves least, but the medians must show them.
        least = LEAST_BUILD_SECONDS if subject.measure == "build" else before * _LEAST_SHOWN
        if abs(after - before) >= least:
            sides = nights[when[edge - 1]].versions, nights[when[edge]].versions
            changed = versions.between(*sides, {subject.target: subject.target})
            found.append(Step(when[edge], before, after, changed))
    seconds = {at: point.seconds for at, point in zip(when, points, strict=True)}
    return Series(
        "latency" if subject.measure == "latency" else "build",
        subject.case,
        subject.target,
        subject.label,
        subject.hardware,
        tuple(map(seconds.get, range(len(nights)))),
        tuple(found),
    )
