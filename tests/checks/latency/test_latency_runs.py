"""`latency` as users run it. Nothing here depends on how long anything takes."""

import json

import numpy as np
import pytest

from epcheck.records.latency import read_latency
from support import HEADER, NEGATE, needs_dry

QUICK = "0.01"
VENDOR = f"""
    import pytest

    @pytest.mark.ep(check="latency")
    def test_speed(target, model):
        latency = target.check_latency(model({(HEADER.strip() + NEGATE)!r}), N=2)
        assert latency.median_seconds["N=2"] > 0
"""


@needs_dry
def test_targets_are_timed_together_and_pytest_benchmark_gets_their_samples(epcheck):
    epcheck.configure('[targets.twin]\nprovider = "CPUExecutionProvider"\n')
    targets = [word for name in ("cpu", "cuda-dry", "twin") for word in ("--target", name)]
    options = ["--dim=N=16,1,16", "--threads=1", "--benchmark-json=out/times.json"]
    model = epcheck.model("negate", NEGATE)
    done = epcheck.run(model, "--check=latency", f"--latency-time={QUICK}", *targets, *options)
    assert done.status == 0, done.output
    dry = done.one(target="cuda-dry")
    assert (dry["status"], read_latency(dry["metrics"])) == ("not_run", None)
    metrics = done.one(target="cpu")["metrics"]
    assert list(metrics["median_seconds"]) == ["N=1", "N=16"]
    assert len(json.dumps(metrics)) < 2500
    cpu, twin = (read_latency(done.one(target=name)["metrics"]) for name in ("cpu", "twin"))
    assert (cpu.conditions.threads, cpu.conditions.precision) == (1, "fp32")
    assert "onnxruntime" in cpu.conditions.versions
    timing = cpu.timings[1]
    assert timing.series.group == twin.timings[1].series.group is not None
    assert (timing.batch, len(timing.series.medians), timing.peak_device_bytes) == (16, 8, None)
    assert timing.interval_seconds[0] <= timing.median_seconds <= timing.interval_seconds[1]
    assert min(timing.create_seconds, timing.first_run_seconds, timing.peak_host_bytes) > 0
    assert "latency of negate" in done.output

    saved = json.loads((epcheck.folder / "out/times.json").read_text())["benchmarks"]
    by_name = {each["name"]: each for each in saved}
    assert len(by_name) == 4
    replayed = by_name["negate (N=16) on cpu"]
    assert replayed["stats"]["median"] == pytest.approx(timing.median_seconds, rel=1e-3)
    assert replayed["stats"]["rounds"] == min(timing.samples, 2001)
    assert replayed["group"] == by_name["negate (N=16) on twin"]["group"]


def test_a_wrong_answer_fails_and_gets_no_time(epcheck):
    x = np.ones((2, 4), np.float32)
    folder = epcheck.test_folder("wrong", NEGATE, ({"x": x}, {"y": x}))
    done = epcheck.run(folder, "--check=latency", "--target=cpu", "--blame-time=0")
    result = done.one()
    assert (done.status, result["kind"]) == (1, "mismatch")
    assert read_latency(result["metrics"]) is None


def test_a_fallback_is_not_timed_and_the_run_is_not_green(epcheck, needs):
    needs("webgpu")
    model = epcheck.model("hard", "hard (float[2,4] x) => (float[2,4] y) { y = Hardmax(x) }")
    done = epcheck.run(model, "--check=latency", "--target=webgpu")
    assert (done.status, done.one()["status"]) == (3, "fallback")
    assert "not proven: latency of hard on webgpu is a fallback" in done.output


def test_a_vendors_test_is_shown_and_saved_by_pytest_benchmark(epcheck):
    epcheck.write("test_own.py", VENDOR)
    options = "--ep-target=cpu", f"--ep-latency-time={QUICK}", "--benchmark-only"
    first = epcheck.pytest(*options, "--benchmark-save=first")
    assert first.status == 0, first.output
    assert "N=2" in first.one(check="latency")["metrics"]["median_seconds"]
    assert "test_own.py::test_speed (N=2) on cpu" in first.output
    (saved,) = (epcheck.folder / ".benchmarks").rglob("0001_first.json")
    (benchmark,) = json.loads(saved.read_text())["benchmarks"]
    assert benchmark["fullname"] == "latency::test_own.py::test_speed (N=2) on cpu"  # compare's key


def test_pytest_benchmark_under_xdist_is_refused_not_left_empty(epcheck):
    model = epcheck.model("negate", NEGATE)
    done = epcheck.run(model, "--check=latency", "-n", "2", "--benchmark-json=times.json")
    assert done.status == 2
    assert "records nothing under pytest-xdist" in done.output
    epcheck.write("test_own.py", VENDOR)
    own = epcheck.pytest("-n", "1", "-k", "cpu", "--benchmark-autosave")
    assert own.status == 2
    assert "records nothing under pytest-xdist" in own.output


def test_under_xdist_the_other_workers_wait_while_one_times(epcheck):
    epcheck.write("test_own.py", VENDOR)
    epcheck.write("test_others.py", "import time\n")
    with (epcheck.folder / "test_others.py").open("a") as file:
        file.writelines(f"def test_{i}(): time.sleep(0.05)\n" for i in range(30))
    epcheck.write(
        "conftest.py",
        """
        import json, os

        def pytest_runtest_logreport(report):
            if report.when == "call" and "PYTEST_XDIST_WORKER" not in os.environ:
                with open("spans", "a") as file:
                    print(json.dumps([report.nodeid, report.start, report.stop]), file=file)
        """,
    )
    options = "--ep-target=cpu", f"--ep-latency-time={QUICK}"
    done = epcheck.pytest("test_own.py", "test_others.py", "-n", "2", *options)
    assert done.status == 0, done.output
    assert read_latency(done.one(check="latency")["metrics"])
    spans = [json.loads(line) for line in (epcheck.folder / "spans").read_text().splitlines()]
    ((_, start, stop),) = (span for span in spans if "test_speed" in span[0])
    assert [name for name, began, ended in spans if began < stop and ended > start] == [
        name for name, *_ in spans if "test_speed" in name
    ]
