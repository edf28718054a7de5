"""Other people's text stays text, and their metrics may be anything."""

from epcheck.lines import printable
from epcheck.records.changes import VersionChange
from epcheck.records.targets import TargetInfo
from epcheck.results.derived import derive
from epcheck.results.validation import with_valid_metrics
from report.html.runs import failure, mixed, result, run_of, timing, with_history

NAMES = [
    "</script><script>document.title='ran'</script>",
    "<!--<script>",
    "\"'><img src=x.png onerror=\"document.title='ran'\">",
    "</title></style></pre><b class=planted>&amp;${data}$script",
    "a&case=b#c?d=%41+e",
    "line\u2028break",
    "gpj.\u202eexe\u2066\x1b[31m\x00",
    "lone\udc80surrogate",
    "__proto__",
    "constructor",
    "long" * 5_000,
]
ANYTHING = [None, True, -1, 2**70, 1e308, "nan", float("inf"), "", [], {}, [None], [[1]], [{}]]
ANYTHING += [{"a": None}, {"toString": 1, "length": 2}, [{"op": {"toString": 0}, "to_host": "1"}]]
METRICS = """to_host from_host causes copies builds build_seconds rebuilds dims advice profile cure
    timing median_seconds timings conditions noise remarks warnings cautions shape_log log_tail
    reduce subjects operators tolerance_used bytes tried predicted __proto__""".split()  # noqa: SIM905
OPEN_EVERYTHING = """
for (const each of document.querySelectorAll("details")) each.open = true;
for (const each of document.querySelectorAll(".opener")) each.click();
"""
OPEN_EVERY_RESULT = """
const titles = [], next = document.querySelector("#results .pager button:last-child");
for (let more = true; more; next?.click()) {
  for (const cell of document.querySelectorAll("#results td a")) {
    cell.click();
    const found = document.querySelector("dialog h3");
    titles.push(found && document.querySelector("dialog h2").textContent);
  }
  more = next?.ariaDisabled === "false";
}
document.querySelector("dialog").close();
return titles;
"""
CHOOSE_EVERY_CASE = """
const [done] = arguments;
const frame = () => new Promise((then) => requestAnimationFrame(() => setTimeout(then)));
(async () => {
  for (const menu of document.querySelectorAll("#rebuilds select, #latency select")) {
    for (const option of menu.options) {
      option.selected = true;
      menu.dispatchEvent(new Event("change"));
      await frame();
    }
  }
})().then(done);
"""


def named_everywhere(name):
    cause = {"op": name, "why": name, "to_host": 1, "from_host": 0, "bytes": 4, "step": 1}
    metrics = {
        name: {name: name},
        "operators": {f"{name} 1 {name}": "provider"},
        "log_tail": name,
        "to_host": 1,
        "causes": [cause],
        "builds": [0, 1, 1],
        "dims": {name: [1, 2]},
    }
    times = {"timings": [timing(1, 0.5) | {"shape": name}], "noise": name, "remarks": [name]}
    return [
        failure(name, name, name, ops=(name,), repeat=name, baseline=name, metrics=metrics),
        result(name, name, name, metrics=times),
    ]


def test_hostile_names_stay_text_in_every_part(page):
    about = {n: TargetInfo(True, device=n, versions={n: n}, options={n: n}) for n in NAMES}
    run = run_of(
        *(each for name in NAMES for each in named_everywhere(name)),
        targets=about | {"shut": TargetInfo(False, required=True, cause=NAMES[2], cure=NAMES[0])},
        environment={"started": NAMES[3]} | {name: name for name in NAMES},
        gaps=tuple(NAMES),
    )
    run = with_history(derive(run), NAMES[0], NAMES[2], VersionChange(*NAMES[:4]))
    shown = [printable(name) for name in NAMES]
    for scripts in (False, True):
        page.open(run, scripts=scripts).run(OPEN_EVERYTHING)
        if scripts:
            page.driver.execute_async_script(CHOOSE_EVERY_CASE)
            assert sorted(page.run(OPEN_EVERY_RESULT)) == sorted(shown * 2)
            assert len(page.texts("section")) == 9
        assert page.driver.title == "Can't open shut · epcheck"
        assert (page.count("script"), page.count("img, .planted")) == (2, 0)
        in_failures = page.run("return document.querySelector('#failures').textContent")
        assert all(name in in_failures for name in shown)
        assert "\u202e" not in page.run("return document.querySelector('main').textContent")
        assert page.run("return document.documentElement.scrollWidth") <= 1300


def test_hostile_names_can_be_searched_and_linked(page):
    page.open(run_of(*(failure(name, name, "wrong " + name) for name in NAMES[:10])))
    for at, name in enumerate(NAMES[:10], start=1):
        page.run("arguments[0].click()", page.find(f".totals tr:nth-child({at}) a"))
        assert page.texts("#results tbody th") == [" ".join(printable(name).split())]
    page.click("#results .controls > button")
    page.press("</script><script>")
    assert page.texts("#results tbody th") == [NAMES[0]]


def test_a_name_like_a_ci_command_can_be_linked(page):
    page.open(run_of(failure("##[error]"))).click(".brief td a")
    assert page.text("dialog pre") == "3 of 8 elements differ"


def test_a_vendors_metrics_may_be_anything(page):
    sound = {"builds": [0, 1], "to_host": 1, "median_seconds": {"N=1": 0.1}}
    results = []
    for at, value in enumerate(ANYTHING):
        odd = dict.fromkeys(METRICS, value)
        nested = odd | dict.fromkeys(("advice", "timing", "dims", "conditions"), odd)
        nested["timings"] = [dict.fromkeys(timing(1, 1), value) | {"series": {"medians": [1]}}]
        nested["timings"][0]["median_seconds"] = 1
        results += [
            failure(f"odd {at}", check="custom", message=f"wrong {at}", metrics=odd),
            result(f"partly {at}", "cpu", "custom", metrics=odd | sound),
            result(f"partly {at}", "gpu", "custom", metrics=nested | sound),
        ]
    results = [with_valid_metrics(each) for each in results]  # as reading a file does
    page.open(run_of(*results)).run(OPEN_EVERYTHING)
    page.driver.execute_async_script(CHOOSE_EVERY_CASE)
    titles = page.run(OPEN_EVERY_RESULT)
    assert sorted(titles) == sorted(each.case for each in results)
    page.open(run_of(results[9]), "#results?case=odd+3&on=gpu&under=custom")
    assert f"__proto__ {2**70}" in page.text("dialog")


def test_the_policy_stops_what_a_mistake_would_let_in(page):
    (page.folder / "x.png").write_bytes(b"")
    page.open(mixed())
    page.run("document.body.append(Object.assign(new Image(), {src: 'x.png'}))")
    page.settle()
    assert any("Content Security Policy" in message for message in page.console())
    assert [url.rpartition("/")[2] for url in page.requests()] == ["x.png"]
