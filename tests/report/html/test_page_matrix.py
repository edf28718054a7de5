"""Filtering, searching, linking and the keyboard."""

from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from report.html.runs import REPEAT, failure, mixed, result, run_of
from support import wait_until

ROWS = "#results tbody th"
ALL = ["conv", "topk", "add", "conv", "deconv"]


def test_filters_narrow_the_rows_and_combine(page):
    assert page.open(mixed()).texts(ROWS) == ALL
    first = "conv parity ✓pass ✕fail mismatch gpu: 3 of 8 elements differ"
    assert page.texts("#results tbody tr")[0] == first
    page.click("button[name=known]")
    assert page.texts(ROWS) == ["topk"]
    page.click("button[name=fallback]")
    assert page.texts(ROWS) == ["topk", "deconv"]
    Select(page.find("select[name=target]")).select_by_visible_text("cpu")
    assert page.text("#results .empty") == "No result matches."
    assert page.text("button[name=pass]") == "✓pass 2"
    page.click("#results .controls > button")
    assert page.texts(ROWS) == ALL
    Select(page.find("select[name=check]")).select_by_visible_text("memcpy")
    assert page.text("#results thead") == "Case Check trt-dry dry Message"
    assert page.text("#results tbody") == "conv memcpy ✓pass dry 3 copies"


def test_search_takes_every_word_in_any_field(page):
    page.open(mixed()).press("/")
    for typed, rows in {
        "CONV": ["conv", "conv", "deconv"],
        "relu gpu": ["conv"],
        "wrong order": ["topk"],
        "old defect": ["topk"],
        ".*": [],
    }.items():
        page.press(Keys.CONTROL, "a", Keys.NULL, typed)
        assert page.texts(ROWS) == rows, typed


def test_a_view_can_be_linked_and_gone_back_from(page):
    page.open(mixed()).click(".totals td.fail a")
    page.find("input[name=q]").send_keys("co")
    wait_until(lambda: "q=co" in page.driver.current_url)
    link = "#" + page.driver.current_url.partition("#")[2]
    assert link == "#results?status=fail&target=gpu&q=co"
    page.driver.back()
    wait_until(lambda: page.texts(ROWS) == ALL)
    assert page.open(mixed(), link).texts(ROWS) == ["conv"]
    assert page.find("input[name=q]").get_property("value") == "co"
    assert page.open(mixed(), "#results?op=Conv").texts(ROWS) == ["conv"]
    assert page.open(mixed(), "#%zz?case=%&target=gone").text("dialog p").endswith("such result.")


def test_the_keyboard_reaches_a_failure_and_copies_its_command(page):
    page.open(mixed(), "#results?status=fail")
    page.find("button[name=pass]").send_keys(Keys.TAB)
    page.press(Keys.ARROW_LEFT, Keys.ARROW_RIGHT)
    page.press(Keys.ENTER)
    panel = page.text("dialog")
    assert "fail (mismatch) · parity on gpu 3 of 8 elements differ Blame provider" in panel
    assert "tolerance_used inf" in panel
    page.press(Keys.TAB)
    page.press(Keys.ENTER)
    wait_until(lambda: page.text("dialog .command button") == "Copied")
    page.press(Keys.ESCAPE)
    assert page.texts("dialog") == []
    assert page.text(":focus") == "✕fail mismatch"
    page.press("/")
    page.press(Keys.CONTROL, "v")
    assert page.find("input[name=q]").get_property("value") == REPEAT


def test_30000_results_are_paged_and_all_searched(page):
    passes = [
        result(f"edge/case-{number:05}", target, metrics={"nodes": {"CPUExecutionProvider": 1}})
        for number in range(14_000)
        for target in ("cpu", "gpu")
    ]
    failures = [failure(f"model-{number}", message=f"fault {number}.") for number in range(2_000)]
    page.open(run_of(*passes, *failures))
    assert page.text("h1") == "2,000 new failures"
    assert page.count("*") < 2_000
    assert (page.folder / "report0.html").stat().st_size < 2_000_000
    page.click("#results .pager button:last-child")
    assert page.text("#results .pager span") == "26 to 50 of 16,000 rows"
    page.find("input[name=q]").send_keys("13999")
    assert page.texts(ROWS) == ["edge/case-13999"]
    page.find("input[name=finding]").send_keys("1999.")
    page.settle()
    assert page.text("#failures pre") == "fault 1999."
