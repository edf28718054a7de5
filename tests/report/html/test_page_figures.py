"""Trends say whether a time moved, and findings stand once, rounded and with Copy buttons."""

import json
import tomllib

from selenium.webdriver.common.keys import Keys
from stored_runs import run, save, timed

from epcheck.checks.latency.ratios import WHY_THEY_DIFFER
from epcheck.records.changes import Change, Comparison
from epcheck.records.targets import TargetInfo
from epcheck.results import history, store
from report.html.runs import failure, result, run_of

WRONG = {"wrong_outputs": {"y": {"elements": 6}}, "output": "y", "step": 0}
MESSAGE = "y differs: got 0.123771004, wanted 0.0825140029"


def last_night(folder, nights, **times):
    """The last night of a history in which each case has these milliseconds."""
    for night in range(nights):
        results = [timed(series[night] / 1000, case) for case, series in times.items()]
        tonight = store.read(save(folder / "night", run(*results, night=night)))
        tonight = history.review(tonight, folder / "history")
        history.add(tonight, folder / "history")
    return tonight


def copied(page, selector):
    """Presses a Copy button, and returns what a paste then gives."""
    page.click(f"{selector} button")
    page.run(f"document.querySelector('{selector}').after(document.createElement('textarea'))")
    page.find("textarea").send_keys(Keys.CONTROL, "v")
    return page.run(
        "const box = document.querySelector('textarea'); box.remove(); return box.value"
    )


def test_a_ratio_is_that_of_the_medians_beside_it(page, tmp_path):
    def disturbed_to(median):
        slow = timed(2e-3, target="cpu", group="one")
        slow["metrics"]["timings"][0]["median_seconds"] = median
        return store.read(save(tmp_path, run(timed(1e-3, group="one"), slow)))

    page.open(disturbed_to(2.02e-3))
    assert page.texts("#latency td b") == ["1 ms", "2.02 ms"]
    assert page.texts(".comparisons li") == ["cuda is faster than cpu: 2.02x at N=1"]
    assert page.open(disturbed_to(3e-3)).texts(".comparisons li") == [
        "cuda is faster than cpu: 3x at N=1 (but 2x by the least disturbed runs)",
        WHY_THEY_DIFFER,
    ]


def test_after_three_nights_a_trend_has_too_few_unless_the_run_fails_for_it(page, tmp_path):
    page.open(last_night(tmp_path, 3, flat=[1, 1, 1], risen=[1, 2, 2]))
    assert page.texts("#trends .moved b") == ["▲Slower since 2 Jan", "·Too few nights"]
    assert page.text(".tally") == "Timings over 3 nights: 1 slower, 1 with too few nights."


def test_every_trend_has_a_verdict_and_the_slower_come_first(page, tmp_path):
    times = {
        "flat": [1] * 8,
        "noisy": [1, 1.08] * 4,
        "fallen": [2] * 4 + [1] * 4,
        "risen": [1] * 5 + [2] * 3,
    }
    page.open(last_night(tmp_path, 8, **times))
    assert page.texts("#trends .moved b") == [
        "▲Slower since 6 Jan",
        "▼Faster since 5 Jan",
        "?Too noisy",
        "✓Steady",
    ]
    assert page.texts(".changes td a") == ["risen", "fallen"]


def test_a_defect_stands_once_whatever_the_checks_and_the_changes(page):
    failures = [
        failure("net", message=f"{MESSAGE}\nso it was not timed", check="latency", metrics=WRONG),
        failure("net", message=MESSAGE, metrics=WRONG),
    ]
    changes = tuple(Change("new_failure", "net", "gpu", f.check, "pass", "fail") for f in failures)
    page.open(run_of(failure("old"), *failures, changes=Comparison("a", "b", 3, 0, changes)))
    assert page.texts("#summary tbody a[href*=under]") == ["net", "old"]
    assert page.texts(".brief .tag") == ["new", "not new"]
    assert "net parity, latency y differs: got 0.1238, wanted 0.08251" in page.text(".brief")
    assert page.texts("#failures .finding b") == ["old", "net"]


def test_the_advised_options_are_copied_for_python_and_for_the_configuration(page):
    options = {"trt_profile_min_shapes": 'x"é:1x8', "trt_profile_max_shapes": 'x"é:4x8'}
    advice = {"options": options, "verified": True, "builds": [1, 0, 0], "caveats": []}
    metrics = {"builds": [0, 1, 1], "advice": advice | {"guessed_dims": ["N"]}}
    page.open(run_of(result("net", "gpu", "rebuilds", metrics=metrics)))
    assert "the range of N is a guess" in page.text("#rebuilds table")
    page.click("#rebuilds summary")
    assert page.text("#rebuilds").count("trt_profile_min_shapes") == 1
    assert json.loads(copied(page, ".options > .command")) == options
    page.click(".options summary")
    assert tomllib.loads(copied(page, ".options details .command")) == {"options": options}


def test_the_copies_section_says_which_copies_replaced_those_of_the_baseline(page):
    note = "not the recorded copies (gone: 1 to the host for Det; new: 1 to the host for Hardmax)"
    metrics = {"to_host": 1, "from_host": 0}
    page.open(run_of(failure("net", check="memcpy", kind="budget", baseline=note, metrics=metrics)))
    assert page.text("#copies .failing") == f"✕fail net on gpu {note}"


def test_a_results_numbers_are_rounded_and_have_units(page):
    metrics = {
        "tolerance_used": 1.00003412,
        "node_tolerance_used": 32194.308139,
        "build_seconds": [0, 1.23456789],
        "median_seconds": {"N=1": 0.000123456},
        "growth_per_cycle": {"heap_bytes": 1234567.8, "threads": 0.33333333},
        "extra_bytes_over_output_bytes": 2.00123,
        "seed": 123456789,
        "causes": [{"why": "x" * 300, "seconds": 0.0123456}],
    }
    page.open(run_of(failure("net", message=MESSAGE, metrics=metrics)))
    page.click(".brief td a")
    page.click("dialog dd summary")
    panel = page.text("dialog").replace("\N{MULTIPLICATION SIGN}", "x")
    for text in (
        "got 0.1238, wanted 0.08251",
        " 1.00003x ",
        " 32,200x ",
        " 0, 1.23 s ",
        "N=1: 123 µs",
        "heap_bytes: 1.18 MiB, threads: 0.3333 ",
        " 2x ",
        " 123456789 ",
        "seconds: 12.3 ms",
    ):
        assert text in panel


def test_the_commands_of_a_cure_and_of_accepting_a_slowdown_are_copied(page):
    install = "pip install onnxruntime-migraphx onnx"
    targets = {
        "amd": TargetInfo(False, required=True, cure=f"{install} in an environment of its own"),
        "gpu": TargetInfo(True, options={"trt_max_workspace_size": "4294967296"}),
    }
    changes = Comparison("a", "b", 1, 1, (Change("slower", "net", "gpu", "latency", "1 s", "2 s"),))
    page.open(run_of(targets=targets, changes=changes, asked={"history": "nights"}))
    assert copied(page, ".changes .command") == "epcheck history nights --accept"
    assert copied(page, "#targets .command") == install
    assert "trt_max_workspace_size = 4294967296 (4 GiB)" in page.text("#targets")
