"""The top of the page, which is there without scripts."""

import re
from dataclasses import replace

import pytest

from epcheck.records.changes import Change, Comparison
from epcheck.records.targets import TargetInfo
from epcheck.report.html import render
from epcheck.results import status
from report.html.runs import REPEAT, TARGETS, failure, mixed, result, run_of, with_history

PASSED = result("add")


def closed(**how):
    return TARGETS | {"cuda": TargetInfo(False, cause="no driver", cure="install one", **how)}


@pytest.mark.parametrize(
    ("run", "tone"),
    [
        (run_of(PASSED), "good"),
        (run_of(PASSED, failure("topk", known=True)), "good"),
        (run_of(PASSED, targets=closed()), "good"),
        (run_of(PASSED, failure("conv")), "bad"),
        (run_of(PASSED, complete=False), "bad"),
        (run_of(PASSED, targets=closed(required=True)), "bad"),
        (run_of(), "bad"),
        (run_of(result("add", status="not_run")), "bad"),
        (run_of(PASSED, targets=closed(configured=True)), "wary"),
        (run_of(result("add", status="fallback")), "bad"),
        (run_of(failure("topk", known=True)), "wary"),
        (run_of(PASSED, changes=Comparison("a", "b", 1, times_refused=2)), "wary"),
    ],
)
def test_only_a_whole_run_with_a_pass_is_green(run, tone):
    shown, sentence = re.search(r'class="verdict (\w+)".*?<h1>(.*?)</h1>', render(run)).groups()
    assert shown == tone
    assert sentence.lower() == status.conclude(run)[1].replace("'", "&#x27;").lower()


def test_without_scripts_it_shows_the_verdict_the_changes_and_the_new_failures(page):
    run = replace(with_history(mixed()), complete=False, targets=closed(configured=True))
    page.open(run, scripts=False)
    assert page.texts("#results") == []
    assert page.text("h1").startswith("1 new failure")
    notices = page.text(".notices")
    assert "Incomplete" in notices
    assert "cuda can't be opened: no driver Cure: install one" in notices
    assert "1 result came from the real provider on a stand-in driver" in notices
    changes = page.text(".changes")
    assert "onnxruntime 1.31.0 → 1.32.0 on gpu" in changes
    assert "Slowdowns 1 conv parity gpu 1 ms 1.5 ms at N=1" in changes
    assert "Fixes 1 add memcpy trt-dry dry fail (budget) pass" in changes
    assert page.texts("#failures pre") == ["3 of 8 elements differ", REPEAT]


def test_sections_without_data_stay_away(page):
    assert page.open(run_of(PASSED)).texts("nav a") == ["Summary", "Results", "Targets"]
    assert len(page.texts("section")) == 3
    assert page.open(run_of(targets={}, environment={})).texts("nav a") == ["Summary"]


def test_many_new_failures_do_not_hide_a_slowdown(page):
    failures = [failure(f"net{n}", message=f"fault {n}") for n in range(20)]
    broken = [
        Change("new_failure", each.case, "gpu", "parity", "pass", "fail") for each in failures
    ]
    slower = Change("slower", "conv", "gpu", "latency", "1 ms", "2 ms")
    page.open(run_of(*failures, changes=Comparison("a", "b", 21, 1, (*broken, slower))))
    assert page.texts(".changes a") == ["conv"]
    assert page.text(".brief .more") == "15 more findings"
    page.click(".brief tr:last-child a")
    assert page.text("dialog pre") == "fault 4"
