"""A stated ratio is that of the medians beside it."""

import pytest
from stored_runs import command, run, save, timed

from epcheck.checks.latency.ratios import WHY_THEY_DIFFER, StatedRatio
from epcheck.checks.latency.slowdowns import TimingChange


@pytest.mark.parametrize(
    ("verdict", "estimate", "new", "text"),
    [
        ("slower", 2.1, 2, "2x at N=1"),
        ("faster", 0.26, 0.25, "4x at N=1"),
        ("slower", 2, 3, "3x at N=1 (but 2x by the least disturbed runs)"),
        ("slower", 2, 0.8, "0.8x at N=1 (but 2x by the least disturbed runs)"),
        ("same", 1, 1.02, "at N=1"),
        ("same", 1, 0.5, "at N=1 (though the medians differ 2x)"),
        ("unclear", 1, 2, "at N=1"),
    ],
)
def test_a_factor_is_the_medians(verdict, estimate, new, text):
    change = TimingChange(verdict, estimate, estimate / 1.07, estimate * 1.07, True)
    assert StatedRatio(change, 1, new).as_factor("N=1") == text


@pytest.mark.parametrize(("median", "explained"), [(2.04e-3, 0), (3e-3, 1)])
def test_compare_states_the_medians_change_and_explains_another_once(
    tmp_path, capsys, median, explained
):
    slower = [timed(2e-3, case) for case in "ab"]
    for result in slower:
        result["metrics"]["median_seconds"]["N=1"] = median
        result["metrics"]["timings"][0]["median_seconds"] = median
    old = save(tmp_path / "old", run(timed(1e-3, "a"), timed(1e-3, "b")))
    status, printed = command(capsys, "compare", old, save(tmp_path / "new", run(*slower, night=1)))
    text = " ".join(printed.split())
    assert status == 1
    assert f"N=1: {median / 1e-3 - 1:+.0%} " in text
    assert ("by the medians, but +100%" in text) == text.count(WHY_THEY_DIFFER) == explained
