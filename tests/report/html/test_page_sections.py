"""Coverage, copies, rebuilds, latency and trends."""

import json
from dataclasses import replace

import pytest

from epcheck import shipped
from epcheck.results import store
from epcheck.results.derived import derive
from report.html.runs import failure, mixed, result, run_of, timing, with_history
from support import BATCHES, needs_dry

CONTRAST = """
const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
  .map((v) => (v /= 255) <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
  .reduce((sum, v, at) => sum + v * [0.2126, 0.7152, 0.0722][at], 0.05);
const behind = (node) => {
  const colour = getComputedStyle(node).backgroundColor;
  return colour.startsWith("rgba") ? behind(node.parentElement) : colour;
};
const ratios = [...document.querySelectorAll("h1, p, a, td, .state, .tag, .figure")]
  .map((node) => light(getComputedStyle(node).color) / light(behind(node)));
return [light(behind(document.body)), Math.min(...ratios.map((r) => Math.max(r, 1 / r)))];
"""


def timed():
    timings = [timing(n, 0.001 * n, where) for where in ("host", "device") for n in (1, 2, 8)]
    conditions = {"precision": "tf32", "software": True}
    metrics = {"timings": timings, "conditions": conditions, "noise": "others took 40%"}
    bare = {"median_seconds": {"N=1": 0.002, "N=2": 0.003, "N=8": "nan"}}
    return (
        result("conv", "gpu", "latency", metrics=metrics),
        result("conv", "cpu", "latency", metrics=bare),
        result("conv", "trt-dry", "latency", metrics=bare),
    )


@needs_dry
def test_a_real_run_shows_its_copies_and_its_rebuilds_with_and_without_profiles(epcheck, page):
    model, sizes = shipped.MODELS / "copies/cpu_island.onnxtxt", ",".join(map(str, BATCHES))
    targets = ("--target", "cuda-dry", "--target", "tensorrt-dry")
    outcome = epcheck.run(model, *targets, "--check=memcpy", "--check=rebuilds", f"--dim=N={sizes}")
    page.open_file(outcome.folder / "report.html").settle()
    assert "All results came from the real provider on a stand-in driver" in page.text(".notices")
    (cause,) = page.texts("#copies tbody tr")
    assert cause.startswith("Hardmax: no kernel for the operator cuda-dry dry 1 1")
    assert page.texts("#rebuilds tbody th") == [
        "Run",
        "N",
        "tensorrt-dry dry without a profile",
        "tensorrt-dry dry with the advised profile",
    ]
    assert page.texts("#rebuilds tbody tr:nth-child(2) text") == sizes.split(",")
    assert page.count("#rebuilds tr:nth-child(3) .again") == 4
    assert page.count("#rebuilds tr:nth-child(4) .build") == 1
    page.click("#rebuilds summary")
    assert '"trt_profile_max_shapes": "x:16x' in page.text("#rebuilds .command")
    assert page.texts("#latency") == []


def test_a_file_with_only_the_contracts_fields_is_drawn(page, tmp_path):
    plain = {"case": "net", "status": "pass", "known": False, "kind": None, "blame": None}
    rows = [
        ("cuda-dry", "memcpy", {"to_host": 1, "from_host": 2}),
        ("trt", "rebuilds", {"builds": [0, 1, 0, 2], "build_seconds": [0, 1.5, 0, 2]}),
        ("trt", "latency", {"median_seconds": {"1x3x8x8": 0.001, "4x3x8x8": 0.002}}),
        (None, "schemas", {}),
    ]
    results = [plain | {"target": t, "check": c, "message": "", "metrics": m} for t, c, m in rows]
    file = tmp_path / "results.json"
    file.write_text(json.dumps({"format": 1, "environment": {}, "targets": {}, "results": results}))
    page.open(store.read(file)).settle()
    assert page.texts(".totals tbody th") == ["cuda-dry dry", "trt", "(no provider)"]
    assert page.text("#copies tbody tr") == "no cause was recorded cuda-dry dry 1 2 ? net"
    assert page.texts("#rebuilds td.number")[:2] == ["2", "3.5 s"]
    assert page.texts("#latency .chart text")[-3:] == ["1x3x8x8", "4x3x8x8", "Shape"]


def test_a_long_timeline_keeps_every_rebuild(page):
    builds = [0, 1, *(int(at % 100 == 99) for at in range(999))]
    metrics = {"builds": builds, "dims": {"N": list(range(1, 1001))}}
    page.open(run_of(result("net", "gpu", "rebuilds", metrics=metrics))).settle()
    assert page.count("#rebuilds .build.again") == 9
    assert page.texts("#rebuilds text")[:3] == ["create", "50", "100"]
    assert "≤ 1000" in page.texts("#rebuilds text")


def test_coverage_opens_an_operator_and_leads_to_its_results(page):
    def using(cell, place="provider"):
        return {"ops": (cell.split()[0],), "metrics": {"operators": {cell: place}}}

    run = run_of(
        result("abs", "gpu", **using("Abs 13 float")),
        result("abs8", "gpu", status="fallback", **using("Abs 13 int8", "cpu")),
        failure("neg", **using("Neg 13 float")),
    )
    assert page.open(derive(run)).texts("#coverage .opener") == ["Neg", "Abs"]
    assert page.texts("#coverage tbody tr")[1] == "Abs ✓right \N{EN DASH}declined"
    page.click("#coverage td.unsupported a")
    assert page.texts("#results tbody th") == ["abs8"]
    page.find("input[name=operator]").send_keys("ab")
    page.click("#coverage .opener")
    assert "13 ✓passed float ↓fallback int8 ·untested bfloat16" in page.text("tr.opened")
    page.click("tr.opened a")
    assert page.texts("#results tbody th") == ["abs", "abs8"]


def test_onnx_runtimes_own_faults_come_last_and_apart(page):
    page.open(run_of(failure("pad", ort_fault=True, message="a"), failure("conv", message="b")))
    assert page.texts("#failures .finding b, #failures h3") == [
        "conv",
        "ONNX Runtime's own faults (1)",
        "pad",
    ]


def test_latency_is_labelled_and_a_dry_target_has_none(page):
    page.open(run_of(*timed())).settle()
    assert page.texts("#latency .legend li") == [
        "cpu tensors on the host",
        "gpu tf32 software noisy tensors on the host",
        "gpu tf32 software noisy tensors bound on the device",
    ]
    assert "gpu: the machine was noisy: others took 40%" in page.text("#latency .notes")
    assert "host N=8 8 ms 7.2 ms to 8.8 ms" in page.texts("#latency tbody tr")[4]
    assert page.count("#latency .chart .marker") == 8
    assert page.count("#latency .chart .hollow") == 3
    markers = page.driver.find_elements("css selector", "#latency .chart .hollow")
    one, two, eight = (marker.rect for marker in markers)
    assert one["y"] > two["y"] > eight["y"]
    assert eight["x"] - two["x"] == pytest.approx(2 * (two["x"] - one["x"]), abs=0.5)


def test_targets_timed_in_turn_are_set_side_by_side(page):
    def on(target, seconds):
        samples = [seconds * (1 + at / 1000) for at in range(6)]
        series = {"medians": samples, "floors": samples, "group": "one"}
        metrics = {"timings": [timing(1, seconds) | {"series": series}]}
        return result("conv", target, "latency", metrics=metrics)

    page.open(run_of(on("cpu", 0.004), on("gpu", 0.001)))
    assert page.text("#latency .comparisons").startswith("gpu is faster than cpu: 4")


def test_a_trend_names_its_change_point_and_the_versions_there(page):
    page.open(with_history(mixed())).settle()
    step = "▲+50% on 6 Mar, from 1 ms to 1.5 ms onnxruntime 1.31.0 → 1.32.0 on gpu"
    assert page.text("#trends figure li") == step
    assert (page.count("#trends .marker"), page.count("#trends line.step")) == (7, 1)
    assert page.texts("#trends tbody th")[:3] == ["8 Mar this run", "7 Mar", "6 Mar incomplete"]


def test_it_fits_a_phone_and_has_contrast_in_light_and_dark(page):
    run = with_history(replace(mixed(), results=(*mixed().results, *timed())))
    backgrounds = []
    for dark in (False, True):
        page.open(run, width=380, dark=dark).settle()
        assert page.run("return document.documentElement.scrollWidth") <= 380
        background, least_contrast = page.run(CONTRAST)
        assert least_contrast >= 4.5
        backgrounds.append(background)
    assert backgrounds[0] > 0.9 > 0.1 > backgrounds[1]


def test_a_mismatch_plots_each_layer_and_lists_the_wrong_one(page):
    layers = [
        {"node": f"<b>{n}", "op": "Conv", "sqnr": 60 - n, "own_sqnr": 70, "wrong": n == 17}
        for n in range(30)
    ]
    run = run_of(failure("net", metrics={"layers": [*layers, "damaged", {"sqnr": "nan"}]}))
    page.open(run, "#results?case=net&on=gpu&under=parity").settle()
    assert (page.count("dialog .chart .series"), page.count("dialog .chart line.step")) == (2, 1)
    assert page.texts("dialog tbody tr") == ["18 Conv <b>17 43 dB 70 dB wrong"]
    assert "means that there is no error" in " ".join(page.texts("dialog p.quiet"))
