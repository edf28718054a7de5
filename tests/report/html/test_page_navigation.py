"""What stays in view, what the URL keeps, and the coverage's filters."""

from dataclasses import replace

import pytest
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from epcheck.records.targets import TargetInfo
from epcheck.results.derived import derive
from report.html.runs import TARGETS, failure, mixed, result, run_of, timing, with_history
from support import wait_until

ROWS = "#results tbody th"
OPERATORS = "#coverage .opener"
MANY_TARGETS = [f"provider-with-a-long-name-{number}" for number in range(9)]


def wide_run():
    """30 cases on nine targets, of which only the last fails."""
    *right, wrong = MANY_TARGETS
    passes = [result(f"case-{n:02}", target) for n in range(30) for target in right]
    return run_of(*passes, *(failure(f"case-{n:02}", wrong) for n in range(30)))


def long_run():
    return run_of(*(failure(f"case-{n:02}", message=f"fault {n}.") for n in range(60)))


def using(cell, place="provider"):
    return {"ops": (cell.split()[0],), "metrics": {"operators": {cell: place}}}


def covered_run():
    return derive(
        run_of(
            result("abs", "cpu", **using("Abs 13 float")),
            result("abs", "gpu", **using("Abs 13 float")),
            result("abs", "trt-dry", "memcpy", **using("Abs 13 float")),
            result("det", "gpu", status="fallback", **using("Det 22 float", "cpu")),
            result("pad", "gpu", **using("Pad 18 int8")),
            failure("pad", check="outputs", kind="invariant", ops=("Pad",)),
            failure("loop", check="state", kind="error", ops=("Loop", "Abs")),
        )
    )


def test_coverage_shows_the_failures_of_every_check(page):
    page.open(covered_run(), "#coverage")
    assert page.texts("#coverage tbody tr") == [
        "Pad ✕wrong ?untested",
        "Loop !suspect in 1 failed case",
        "Abs !suspect in 1 failed case ?untested ✓right",
    ]
    page.click("#coverage td.fail a")
    assert page.texts("#results tbody tr")[0].startswith("pad outputs ✕fail")
    page.click("#coverage .suspect a")
    assert page.texts(ROWS) == ["loop"]


def test_coverage_is_filtered_by_target_and_state_and_explains_its_words(page):
    page.open(covered_run(), "#coverage")
    target, state = (Select(page.find(f"select[name={n}]")) for n in ("coverage", "operators"))
    state.select_by_visible_text("Left to the CPU")
    assert page.texts("#coverage tbody tr") == ["Det ↓fallback"]
    state.select_by_visible_text("Wrong or suspect")
    assert page.texts(OPERATORS) == ["Pad", "Loop", "Abs"]
    target.select_by_visible_text("trt-dry")
    assert page.text("#coverage .empty") == "No operator is in this state."
    state.select_by_visible_text("What it takes")
    assert page.texts("#coverage tbody tr") == ["Abs ○placed dry"]
    assert "○placed The provider took it, but" in page.text("#coverage .meanings")


@pytest.mark.parametrize("run", [long_run(), wide_run()], ids=["fits", "scrolls sideways"])
def test_a_header_stays_while_its_table_scrolls(page, run):
    page.open(run).settle()
    page.run("document.querySelectorAll('#results tbody tr')[8].scrollIntoView()")
    page.settle()
    assert page.in_view("#results thead th")
    assert not page.in_view("#results tbody th")


def test_a_dry_pass_and_a_count_of_nothing_do_not_read_as_proof(page):
    none = {"check": "memcpy", "metrics": {"to_host": 0, "from_host": 0}}
    targets = TARGETS | {
        name: replace(TARGETS[name], offers=("device_memory",)) for name in ("gpu", "trt-dry")
    }
    page.open(run_of(*(result("add", name, **none) for name in targets), targets=targets))
    assert page.texts("#results td.cell") == ["\N{EN DASH}nothing to count", "✓pass", "✓pass dry"]
    assert page.texts(".totals td.pass") == ["1", "dry 1"]


@pytest.mark.parametrize("width", [390, 1280])
def test_the_failing_target_and_the_focus_are_in_view(page, width):
    page.open(wide_run(), width=width).settle()
    assert page.in_view(".brief .target")
    page.click("nav a[href='#results']")
    assert page.in_view("#results td.fail a")
    page.find("button[name=pass]").send_keys(Keys.TAB)
    assert page.text(":focus") == "✕fail mismatch"
    moves = [(Keys.RIGHT, 8), (Keys.DOWN, 24), (Keys.LEFT, 8), (Keys.UP, 22)]
    for key, times in [*moves, (Keys.TAB, 2), (Keys.ENTER, 1)]:
        page.press(key * times)
        page.settle()
        assert page.in_view(":focus"), (key, times)
    assert page.run("return document.documentElement.scrollWidth") <= width


def test_back_closes_a_result_and_returns_to_its_cell(page):
    page.open(mixed(), "#results").click("#results td.fail a")
    scrolled = page.run("return scrollY")
    page.click("dialog li a")
    page.driver.back()
    wait_until(lambda: page.texts(":focus") == ["✕fail mismatch"])
    assert (page.hash(), page.texts("dialog")) == ("#results", [])
    assert page.run("return scrollY") == scrolled
    page.driver.forward()
    wait_until(lambda: page.texts("dialog h2") == ["conv"])
    page.press(Keys.ESCAPE)
    wait_until(lambda: page.hash() == "#results")


def test_closing_a_linked_result_stays_in_the_report(page):
    page.open(mixed(), "#results?case=conv&on=gpu&under=parity").press(Keys.ESCAPE)
    wait_until(lambda: page.hash() == "#results")
    assert page.text(":focus") == "✕fail mismatch"


def test_the_url_restores_pages_folds_and_the_open_result(page):
    page.open(long_run(), "#results?status=fail")
    page.click("#failures .pager button:last-child")
    page.click("#failures summary")
    page.click("#results .pager button:last-child")
    page.click("#results td a")
    shown = ".pager span, #failures pre, dialog h2"
    before = page.texts(shown)
    assert {"26 to 50 of 60 rows", "13 to 24 of 60 findings", "case-25"} < set(before)
    assert page.count("#failures details[open]") == 1
    assert page.open(long_run(), page.hash()).texts(shown) == before
    page.press(Keys.ESCAPE)
    page.find("input[name=q]").send_keys("case")
    wait_until(lambda: "results-page" not in page.hash())
    assert page.text("#results .pager span") == "1 to 25 of 60 rows"
    assert page.open(long_run(), "#results?results-page=99").texts(ROWS)[-1] == "case-59"


def test_a_filter_that_matches_nothing_is_shown_and_can_be_cleared(page):
    timed = result("abs", "gpu", "latency", metrics={"timings": [timing(1, 0.001)]})
    built = result("abs", "gpu", "rebuilds", metrics={"builds": [0, 1, 1]})
    run = covered_run()
    page.open(with_history(replace(run, results=(*run.results, timed, built))))
    for section, names in {
        "results": ("q", "status", "target", "check", "op", "type"),
        "coverage": ("coverage", "operator", "operators"),
        "failures": ("finding",),
        "rebuilds": ("rebuilds",),
        "latency": ("latency",),
        "trends": ("trend",),
    }.items():
        for name in names:
            page.run("location.hash = arguments[0]", f"{section}?{name}=gone")
            page.settle()
            assert page.texts(f"#{section} .empty"), name
            values = """return [...document.querySelectorAll(arguments[0])]
                .map((each) => each.selectedOptions?.[0].text ?? each.value + each.innerText)"""
            controls = page.run(values, f"#{section} :is(input, select, .chips button)")
            assert any("gone" in text for text in controls), name
        page.click(f"#{section} .controls > button")
        assert page.texts(f"#{section} .empty") == []


def test_a_link_to_a_section_without_data_says_so(page):
    run = run_of(result("add"), targets={"cpu": TargetInfo(True)})
    assert page.open(run, "#trends?trend=add").text("#trends") == "Trends This run has none."
