"""Seeded nights on a GPU whose clocks vary, and with a builder whose engines vary."""

import random
from collections import Counter

import pytest
from stored_runs import command, run, save, timed

from epcheck.checks.latency import gpu_clocks, view
from epcheck.checks.latency.judge import remarks_on
from epcheck.checks.latency.slowdowns import compare_series
from epcheck.records.gpu import GpuState
from epcheck.records.latency import read_latency
from epcheck.report import html
from epcheck.results import history, store


def gpu(mhz=1500, *reasons, memory=5000):
    return {"core_mhz": mhz, "memory_mhz": memory, "celsius": 70, "throttled_by": list(reasons)}


def on_gpu(factor, state=None, engines=None, seed=0, group=None):
    """A latency result. `engines` has a factor for each of three engines."""
    result = timed(factor * 1e-3, seed=seed, group=group)
    series = result["metrics"]["timings"][0]["series"]
    series["gpu"] = state
    if engines:
        series["engines"] = [0, 1, 2] * 2
        for key in "medians", "floors":
            series[key] = [time * engines[i % 3] for i, time in enumerate(series[key])]
    return result


def change(old, new):
    pair = tuple(read_latency(result["metrics"]).timings[0].series for result in (old, new))
    return compare_series([pair])[0]


@pytest.mark.parametrize(
    ("old", "new", "factor", "verdict"),
    [
        (gpu(), gpu(1100), 1.35, "unclear"),
        (gpu(), gpu(memory=3600), 1.35, "unclear"),
        (gpu(), gpu(1100), 2.0, "slower"),
        (gpu(1100), gpu(), 1.0, "unclear"),  # the higher clock may hide a slowdown
        (gpu(1100), gpu(), 0.74, "unclear"),
        (gpu(1100), gpu(), 1.35, "slower"),
        (gpu(), gpu(1500, "power brake"), 3.0, "unclear"),
        (gpu(), gpu(1485, "power cap"), 1.35, "slower"),
        (gpu(1100, "temperature"), gpu(1100, "temperature"), 1.35, "slower"),
        (gpu(1100, "power cap"), gpu(1100, "power cap"), 1.0, "same"),
        (gpu(), gpu(210, "idle"), 1.35, "slower"),
        (None, gpu(1100, "power cap"), 1.35, "slower"),
        (None, gpu(1100, "temperature"), 1.35, "unclear"),
        (gpu("fast"), gpu(-1), 1.35, "slower"),
    ],
)
def test_a_change_counts_only_beyond_what_the_clocks_explain(old, new, factor, verdict):
    found = change(on_gpu(1, old), on_gpu(factor, new, seed=1))
    assert found.verdict == verdict
    assert ("--lock-gpu-clocks" in found.why) == (verdict == "unclear")


def test_targets_that_took_turns_are_compared_at_the_clocks_that_they_cause():
    assert (
        change(on_gpu(1, gpu(), group="g"), on_gpu(1.3, gpu(1100), group="g")).verdict == "slower"
    )


def test_idle_readings_and_a_moment_of_throttling_are_not_typical():
    idle, busy = GpuState(210, 405, 40, "P8", ("idle",)), GpuState(1500, 5000, 60, "P0")
    hot = GpuState(900, 5000, 85, "P0", ("temperature",))
    assert gpu_clocks.typical([idle] * 20 + [busy] * 9 + [hot]) == GpuState(1500, 5000, 85, "P0")
    assert gpu_clocks.typical([busy, hot, hot]) == hot


@pytest.mark.parametrize(
    "build",
    [lambda rng: rng.lognormvariate(0, 0.08), lambda rng: 1.3 if rng.random() < 0.15 else 1],
    ids=["spread", "rare slow tactic"],
)
def test_other_tactics_are_no_regression_but_a_slowdown_of_every_engine_is(build):
    rng = random.Random(0)

    def verdicts(factor, separate):
        def night(factor):
            engines = [build(rng) for _ in range(3)] if separate else [build(rng)] * 3
            return on_gpu(factor, engines=engines, seed=rng.random())

        return Counter(change(night(1), night(factor)).verdict for _ in range(200))

    assert verdicts(1, separate=False)["slower"] >= 16
    assert verdicts(1, separate=True)["slower"] <= 2
    assert verdicts(1.6, separate=True)["slower"] >= 190


def test_a_result_says_whether_it_was_the_tactics(tmp_path, capsys):
    old = save(tmp_path / "old", run(on_gpu(1, gpu(900, "temperature"), engines=[1, 1, 1])))
    unlucky = on_gpu(1, gpu(900, "temperature"), engines=[1.4, 1, 1.4])
    status, text = command(capsys, "compare", old, save(tmp_path / "a", run(unlucky)))
    assert (status, "other tactics" in " ".join(text.split())) == (0, True)
    slower = save(tmp_path / "b", run(on_gpu(1.4, gpu(900, "temperature"), engines=[1, 1, 1])))
    status, text = command(capsys, "compare", old, slower)
    assert (status, "each of 3 separately built" in " ".join(text.split())) == (1, True)
    remarks = remarks_on(read_latency(unlucky["metrics"]).timings)
    assert "throttled (temperature)" in remarks[0]
    assert "engines differ by up to 4" in remarks[1]
    lines = view.summary(store.read(tmp_path / "a").results, verbose=False)
    assert "900 MHz, memory 5000 MHz, 70 C, temperature" in str(list(lines))


def nights(tmp_path, *results):
    """Reviews and stores each night. Returns which were red, and the last."""
    red = []
    for number, result in enumerate(results):
        tonight = store.read(save(tmp_path / "out", run(result, night=number)))
        tonight = history.review(tonight, tmp_path / "history")
        history.add(tonight, tmp_path / "history")
        red.append(bool(tonight.changes and tonight.changes.worse))
    return red, tonight


def test_throttled_nights_are_marked_and_make_no_alarm_and_no_step(tmp_path):
    usual, hot = on_gpu(1, gpu()), on_gpu(1.5, gpu(1000, "temperature"))
    red, last = nights(tmp_path, on_gpu(1), *[usual] * 4, *[hot] * 3)
    (series,) = last.trends.series
    assert (any(red), series.steps, list(dict(series.unusual_gpu))) == (False, (), [5, 6, 7])
    assert "--lock-gpu-clocks" in last.trends.notes[0]
    assert "1000 MHz, memory 5000 MHz" in html.render(last)


def test_a_slowdown_that_came_on_a_throttled_night_is_found_on_the_next(tmp_path):
    red, _ = nights(
        tmp_path, on_gpu(1, gpu()), on_gpu(2, gpu(1000, "temperature")), on_gpu(1.4, gpu())
    )
    assert red == [False, False, True]


def test_after_a_lasting_change_of_clocks_slowdowns_are_found_again(tmp_path):
    locked = gpu(1000)
    red, _ = nights(tmp_path, on_gpu(1), on_gpu(1, gpu()), on_gpu(1.5, locked), on_gpu(1.9, locked))
    assert red == [False, False, False, True]
