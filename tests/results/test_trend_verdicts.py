"""Each series of a history says whether it moved, and that agrees with the exit status."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest
from stored_runs import run, save, timed

from epcheck.records.changes import Step, TrendVerdict
from epcheck.results import history, status, store
from epcheck.results.history import verdicts
from epcheck.results.history.summary import Point


def judged(seconds, levels=None, measure="latency"):
    points = [Point(*pair, "") for pair in zip(seconds, levels or seconds, strict=True)]
    verdict = verdicts.of_series(dict(enumerate(points)), [], measure)
    return verdict.kind, verdict.since


def nights_of(folder, *nights):
    """Reviews and stores each night's results in turn, and returns the reviewed runs."""
    reviewed = []
    for number, results in enumerate(nights):
        tonight = store.read(save(folder / "night", run(*results, night=number)))
        reviewed.append(history.review(tonight, folder / "history"))
        history.add(reviewed[-1], folder / "history")
    return reviewed


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [
        ([1] * 5, ("too_few", None)),
        ([1] * 6, ("steady", None)),
        ([1, 1, 1, 3, 1, 1, 1, 1], ("steady", None)),
        ([1] * 9 + [1.1], ("too_few", None)),
        ([1] + [1.1] * 9, ("too_few", None)),
        ([1, 1.1] * 5, ("too_noisy", None)),
        ([1.01**night for night in range(12)], ("too_noisy", None)),
        ([1] * 4 + [1.3] * 3, ("slower", 4)),
        ([1.3] * 3 + [1] * 4, ("faster", 3)),
        ([1] * 6 + [1.3] * 5 + [1], ("too_few", None)),
        ([1] * 5 + [2] * 30, ("steady", None)),
    ],
)
def test_the_verdict_on_a_series(seconds, verdict):
    assert judged(seconds) == verdict


def test_neither_the_medians_nor_the_fastest_runs_alone_make_a_verdict():
    flat, risen = [1] * 8, [1] * 4 + [1.3] * 4
    assert judged(flat, risen) == judged(risen, flat) == ("too_noisy", None)


def test_a_step_that_the_medians_noise_could_explain_is_too_noisy():
    seconds = [47.5, 47, 43.3, 54.3, 51.2, 48.5, 55.9]  # an unchanged model on a busy machine
    points = {night: Point(each, 40 + 5 * (night >= 3), "") for night, each in enumerate(seconds)}
    assert verdicts.of_series(points, [Step(3, 47, 52.8)], "latency").kind == "too_noisy"


@pytest.mark.parametrize(("kind", "is_clean"), [("slower", False), ("too_noisy", True)])
def test_only_a_step_that_stands_out_from_the_noise_is_a_caveat(tmp_path, kind, is_clean):
    last = nights_of(tmp_path, *([timed(1e-3, seed=night)] for night in range(6)))[-1]
    (series,) = last.trends.series
    series = replace(series, steps=(Step(3, 1e-3, 1.2e-3),), verdict=TrendVerdict(kind, ""))
    assert status.is_clean(replace(last, trends=replace(last.trends, series=(series,)))) == is_clean


def test_a_build_is_slower_only_by_a_second_or_more():
    assert judged([0.2] * 4 + [0.4] * 4, measure="build")[0] == "too_noisy"
    assert judged([2] * 4 + [4] * 4, measure="build")[0] == "slower"


@pytest.mark.parametrize("nights", [6, 20])
def test_seeded_series_with_a_step_are_not_steady_and_those_without_are_not_slower(nights):
    rng = random.Random(0)

    def kinds(noise, step):
        firsts = (rng.randrange(1, nights) for _ in range(100))
        return Counter(
            judged([rng.gauss(1, noise) * (step if n >= first else 1) for n in range(nights)])[0]
            for first in firsts
        )

    for noise in (0.01, 0.03, 0.08):
        assert kinds(noise, 1.1)["steady"] <= 2
        assert kinds(noise, 1)["slower"] <= 2
    assert kinds(0.01, 1)["steady"] >= 85


def test_a_series_is_slower_and_first_on_just_the_nights_that_fail_for_it(tmp_path):
    times = (1, 1, 1.5, 1.5, 1.5, 1.5, 1)
    nights = nights_of(tmp_path, *([timed(1e-3, "a"), timed(t * 1e-3, "b")] for t in times))
    assert [status.conclude(night)[0] for night in nights] == [0, 0, 1, 1, 1, 1, 0]
    for night, time in zip(nights, times, strict=True):
        slower = [
            (s.case, s.verdict.since) for s in night.trends.series if s.verdict.kind == "slower"
        ]
        assert slower == ([("b", 2)] if time > 1 else [])
    assert nights[5].trends.series[0].case == "b"
    assert nights[5].trends.tally == "1 slower, 1 steady"


def test_trends_that_were_stored_without_verdicts_open(tmp_path):
    data = json.loads(store.as_text(nights_of(tmp_path, [timed(1e-3)])[0]))
    del data["trends"]["series"][0]["verdict"]
    trends = store.read(save(tmp_path / "old", data)).trends
    assert (trends.series[0].verdict, trends.tally) == (None, "")
