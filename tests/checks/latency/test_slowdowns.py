"""The statistics, on seeded series whose truth is known."""

from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest

from epcheck.checks.latency import view as latency_view
from epcheck.checks.latency.comparability import conditions_of, why_incomparable
from epcheck.checks.latency.slowdowns import compare_series, level
from epcheck.records.latency import (
    Conditions,
    Latency,
    Timing,
    TimingSeries,
    build_series,
    read_latency,
)
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.results import store


@pytest.fixture
def series():
    random = np.random.default_rng(0)

    def make(seconds=1e-3, spread=0.015, machine=1.0, group=None, **changes):
        floors = seconds * machine * random.lognormal(0, spread, 6)
        references = 1e-4 * machine * random.lognormal(0, 0.01, 6)
        lists = map(tuple, (floors * 1.03, floors, references, [0.0] * 6))
        return replace(TimingSeries(*lists, group, delays=(0.0,) * 6), **changes)

    return make


def verdict(old, new):
    return compare_series([(old, new)])[0].verdict


@pytest.mark.parametrize("group", [None, "together"])
@pytest.mark.parametrize("spread", [0.015, 0.1, 0.3])
def test_many_comparisons_of_equals_rarely_raise_an_alarm(series, spread, group):
    def alarms():
        pairs = [[series(spread=spread, group=group) for _ in "ab"] for _ in range(20)]
        return any(change.verdict == "slower" for change in compare_series(pairs))

    assert sum(alarms() for _ in range(50)) <= 2


@pytest.mark.parametrize(("group", "factor"), [(None, 1.25), ("together", 1.1)])
def test_a_slowdown_is_found_and_so_is_its_reverse(series, group, factor):
    pairs = [(series(group=group), series(factor * 1e-3, group=group)) for _ in range(50)]
    assert Counter(verdict(old, new) for old, new in pairs)["slower"] >= 47
    assert Counter(verdict(new, old) for old, new in pairs)["faster"] >= 47
    (change,) = compare_series(pairs[:1])
    assert change.low < factor < change.high
    assert change.paired == bool(group)


@pytest.mark.parametrize(("factor", "expected"), [(1.0, "same"), (1.1, "slower"), (0.9, "faster")])
def test_targets_that_took_turns_are_compared_on_a_restless_machine(series, factor, expected):
    machine = np.array([1, 1.6, 1.3, 1, 1.5, 1.2])
    luck = np.array([1, 1.01, 0.7, 0.99, 1.3, 1])
    old = series(spread=0.3, group="g", medians=tuple(machine), contention=(0.3,) * 6)
    new = series(spread=0.3, group="g", medians=tuple(machine * luck * factor))
    assert verdict(old, new) == expected
    assert verdict(old, replace(new, group="another")) == "unclear"


def test_one_unlucky_process_does_not_hide_a_slowdown(series):
    old = series(contention=(0.5,) * 6)
    assert verdict(replace(old, floors=(2e-3, *old.floors[1:])), series(1.25e-3)) == "slower"


@pytest.mark.parametrize(("factor", "alarm"), [(1.0, False), (1.25, True)])
def test_runs_are_compared_at_equal_speeds_of_the_machine(series, factor, alarm):
    def on(machine, seconds):
        floors = tuple(np.array(series(seconds).floors) * np.sqrt(machine))
        return series(floors=floors, references=tuple(machine), contention=(0.3,) * 6)

    calm, slowed = np.array([1, 1, 1.05, 1.5, 1.6, 1.7]), np.array([1.4, 1.45, 1.5, 1.6, 1.7, 1.8])
    assert (verdict(on(calm, 1e-3), on(slowed, factor * 1e-3)) == "slower") == alarm


def test_a_significant_but_small_change_is_no_slowdown(series):
    assert verdict(series(spread=0, group="g"), series(1.03e-3, spread=0, group="g")) == "same"


def test_a_slower_machine_is_not_a_slower_provider(series):
    assert verdict(series(), series(machine=1.4)) == "unclear"
    assert verdict(series(), series(1.5e-3, machine=1.4)) == "slower"


def test_waiting_for_a_core_is_not_held_against_the_provider(series):
    starved = series(2e-3, delays=(0.6,) * 6, contention=(0.5,) * 6)
    (change,) = compare_series([(series(), starved)])
    assert (change.verdict, change.why) == ("unclear", "the machine was too busy")
    assert verdict(series(), series(2e-3, contention=(0.5,) * 6)) == "slower"


def test_disturbed_processes_are_left_out(series):
    calm = series(contention=(0.5,) * 6)
    floors = (*calm.floors[:4], 2e-3, 2e-3)
    mixed = replace(calm, floors=floors, delays=(0, 0, 0, 0, 0.6, 0.6))
    assert verdict(series(), mixed) == "same"
    assert level(mixed) == pytest.approx(1e-3, rel=0.03)


def test_a_median_that_rose_alone_counts_on_a_quiet_machine(series):
    stalling = series()
    stalling = replace(stalling, medians=tuple(1.5 * each for each in stalling.medians))
    assert verdict(series(), stalling) == "slower"
    assert verdict(series(), replace(stalling, contention=(0.4,) * 6)) == "same"


def test_a_vast_difference_is_found_on_the_busiest_machine(series):
    busy = {"spread": 0.4, "group": "g", "delays": (0.5, 0.6, 0.7) * 2, "contention": (0.7,) * 6}
    assert verdict(series(**busy), series(0.1, **busy)) == "slower"


@pytest.mark.parametrize(
    ("before", "after", "found"), [(60, 70, False), (60, 300, True), (0.01, 0.5, False)]
)
def test_one_build_time_must_differ_vastly(before, after, found):
    old, new = (build_series([{"build_seconds": [0, each, None]}]) for each in (before, after))
    assert (verdict(old, new) == "slower") == found
    assert build_series([{"build_seconds": None}]) is None


def test_a_bare_median_is_read_and_compared():
    old, new = (read_latency({"median_seconds": {"N=4": t, "N=8": "nan"}}) for t in (1e-3, 3e-3))
    assert [(each.key, each.dims) for each in old.timings] == [(("N=4", "host"), {"N": 4})]
    assert verdict(old.timings[0].series, new.timings[0].series) == "slower"


@pytest.mark.parametrize("metrics", [{}, {"timings": [1]}, {"timings": "x", "median_seconds": 3}])
def test_other_metrics_of_the_same_name_are_no_latency(metrics):
    assert read_latency(metrics) is None


def test_the_summary_says_which_target_is_faster(series):
    def result(target, seconds, **conditions):
        timing = Timing("N=1", "host", seconds, series(seconds, group="g"))
        latency = Latency((timing,), Conditions(**conditions))
        metrics = store.plain(asdict(latency))
        assert read_latency(metrics) == latency
        return Result("mlp", target, "latency", "pass", metrics=metrics)

    results = [result("cpu", 2e-3), result("cuda", 1e-3, precision="tf32")]
    text = "\n".join("".join(t for t, _ in line) for line in latency_view.summary(results, False))
    assert "cuda [tf32] is faster than cpu: " in text


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"device": "H100"}, "the device differs (A10, then H100)"),
        ({"threads": 4}, "the number of threads differs (default, then 4)"),
        ({"precision": "fp16"}, "the precision differs (tf32, then fp16)"),
        ({"software": True}, "one ran on a software adapter and the other didn't"),
        ({"driver": "580", "versions": {"onnxruntime": "2"}, "cores": None}, None),
    ],
)
def test_unlike_conditions_are_named(changes, why):
    old = Conditions("EPYC", 8, "A10", "570", False, "tf32", 0)
    assert why_incomparable(old, replace(old, **changes)) == why


def test_a_new_driver_is_not_another_device():
    def conditions(device):
        run = Results(1, {"cpu": "EPYC"}, {"cuda": TargetInfo(True, device=device)}, ())
        return conditions_of(run, Result("mlp", "cuda", "rebuilds", "pass"))

    assert (
        why_incomparable(conditions("A10 (driver 570.1)"), conditions("A10 (driver 580.2)")) is None
    )
    assert why_incomparable(conditions("A10 (driver 570.1)"), conditions("L4 (driver 570.1)"))
