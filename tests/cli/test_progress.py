"""What a run with slow engine builds prints into a CI log."""

import io
from types import SimpleNamespace

from rich.console import Console

from epcheck.cli import progress


def test_a_log_has_the_forecast_the_builds_and_the_time_left(monkeypatch):
    clock, log = SimpleNamespace(now=0), io.StringIO()
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    display = progress.ProgressDisplay(Console(file=log, soft_wrap=True, markup=False))
    display.pytest_xdist_node_collection_finished(["test"] * 30)
    for builds in [0] * 10 + [2] * 5:
        clock.now += 30 * builds
        report = SimpleNamespace(failed=False, epcheck_builds=builds, epcheck_forecast="expect 40")
        display.pytest_runtest_logreport(report)
        display.pytest_runtest_logfinish()
    display.pytest_runtest_logstart("file.py::test_parity[mlp]")
    assert log.getvalue().splitlines() == [
        "expect 40",
        "[15/30] 10 engine builds done; about 15 min left; parity[mlp]",
    ]
