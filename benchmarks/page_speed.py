"""Measures how long report.html takes to write, to load, and to answer what a reader does.

Each size is made by repeating the results of a real run under new case names. Times are processor
time, of this process and of the page's main thread, so a busy machine moves them little.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import headless
from selenium.webdriver import Chrome, Keys

from epcheck.records.results import Results
from epcheck.report.html import render
from epcheck.results import store

_REPEATS = 5
_TYPED = ("conv float", "pass")
# The script that is timed, and the one that undoes it.
_COVERAGE = ("location.hash = 'coverage?operators=all'", "location.hash = 'summary'")
_FILTER = ("location.hash = 'results?status=pass'", "location.hash = 'results'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a results.json")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 2228, 30_000])
    arguments = parser.parse_args()
    run = store.read(arguments.results)
    print("results  render ms  file KB  load ms  key ms  slowest key ms  coverage ms  filter ms")
    with tempfile.TemporaryDirectory() as folder, headless.start() as browser:
        for size in arguments.sizes:
            sized, path = _resized(run, size), Path(folder, f"{size}.html")
            rendering = statistics.median(_write(sized, path) for _ in range(_REPEATS))
            loading = statistics.median(_load(browser, path) for _ in range(_REPEATS))
            keys = _type(browser)
            coverage = _show(browser, *_COVERAGE)
            filtering = _show(browser, *_FILTER)
            print(
                f"{size:7} {rendering * 1e3:10.0f} {path.stat().st_size / 1e3:8.0f} "
                f"{loading * 1e3:8.0f} {statistics.median(keys) * 1e3:7.0f} {max(keys) * 1e3:15.0f}"
                f"{coverage * 1e3:13.0f} {filtering * 1e3:10.0f}"
            )


def _resized(run: Results, size: int) -> Results:
    renamed = (
        replace(result, case=f"{result.case}.{copy}")
        for copy in itertools.count()
        for result in run.results
    )
    return replace(run, results=tuple(itertools.islice(renamed, size)))


def _write(run: Results, path: Path) -> float:
    start = time.process_time()
    path.write_text(render(run), encoding="utf-8")
    return time.process_time() - start


def _load(browser: Chrome, path: Path) -> float:
    """The seconds that the page takes to load. It uses a new tab, whose clock starts near zero."""
    browser.switch_to.new_window("tab")
    browser.execute_cdp_cmd("Performance.enable", {})
    browser.get(path.as_uri())
    return _thread_seconds(browser)


def _type(browser: Chrome) -> list[float]:
    """Types into the search box and deletes again, and returns the seconds that each key took."""
    box = browser.find_element("name", "q")
    keys = [key for text in _TYPED for key in (*text, *[Keys.BACKSPACE] * len(text))]
    return [_busy(browser, partial(box.send_keys, key)) for key in keys]


def _show(browser: Chrome, script: str, undo: str) -> float:
    """The median seconds that it takes to show the view that `script` leads to."""
    seconds = []
    for _ in range(_REPEATS):
        browser.execute_script(undo)
        seconds.append(_busy(browser, partial(browser.execute_script, script)))
    return statistics.median(seconds)


def _busy(browser: Chrome, action: Callable[[], object]) -> float:
    before = _thread_seconds(browser)
    action()
    return _thread_seconds(browser) - before


def _thread_seconds(browser: Chrome) -> float:
    """The processor time of the page's main thread so far, once the next frame is drawn."""
    browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return next(float(metric["value"]) for metric in metrics if metric["name"] == "ThreadTime")


if __name__ == "__main__":
    main()
