"""Made-up runs for the page to draw."""

from dataclasses import replace

from epcheck.records.changes import Change, Comparison, Night, Series, Step, Trends, VersionChange
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo

TARGETS = {
    "cpu": TargetInfo(True, device="Xeon", precision="fp32", versions={"onnxruntime": "1.32.0"}),
    "gpu": TargetInfo(True, device="A100", precision="fp32", versions={"onnxruntime": "1.32.0"}),
    "trt-dry": TargetInfo(True, dry=True, device="none (dry driver)"),
}
UPGRADE = VersionChange("onnxruntime", "1.31.0", "1.32.0", "gpu")
REPEAT = "epcheck run 'my models/conv.onnx' --check parity --target gpu"


def run_of(*results, **fields):
    environment = {"started": "2026-03-08T02:00:00+00:00"}
    return replace(Results(1, environment, TARGETS, results), **fields)


def result(case, target="cpu", check="parity", status="pass", **fields):
    return Result(case, target, check, status, **{"dry": target == "trt-dry"} | fields)


def failure(case, target="gpu", message="3 of 8 elements differ", **fields):
    given = {"kind": "mismatch", "blame": "provider", "message": message, "repeat": REPEAT}
    return result(case, target, status="fail", **given | fields)


def mixed():
    return run_of(
        result("add", ops=("Add",)),
        result("add", "gpu", ops=("Add",)),
        result("conv", ops=("Conv", "Relu")),
        failure("conv", ops=("Conv", "Relu"), metrics={"tolerance_used": "inf"}),
        result("conv", "trt-dry", "memcpy", metrics={"to_host": 1, "from_host": 2}),
        result("deconv", "gpu", status="fallback", ops=("ConvTranspose",), message="took no node"),
        failure("topk", message="ties in the wrong order", known=True, baseline="an old defect"),
    )


def timing(batch, seconds, tensors="host"):
    return {
        "shape": f"N={batch}",
        "dims": {"N": batch},
        "batch": batch,
        "tensors": tensors,
        "median_seconds": seconds,
        "interval_seconds": [seconds * 0.9, seconds * 1.1],
        "series": {"medians": [seconds]},
    }


def with_history(run, case="conv", target="gpu", version=UPGRADE):
    nights = [
        Night(f"2026-03-0{day}T02:00:00+00:00", counts={target: {"pass": 3}}) for day in range(1, 9)
    ]
    nights[5] = replace(nights[5], versions=(version,), complete=False)
    seconds = (0.001, 0.00101, None, 0.00099, 0.001, 0.0015, 0.00151, 0.0015)
    step = Step(5, 0.001, 0.0015, (version,))
    series = Series("latency", case, target, "N=1", "A100", seconds, (step,))
    changes = (
        Change("slower", case, target, "parity", "1 ms", "1.5 ms", "at N=1", ratio=1.5),
        Change("fixed", "add", "trt-dry", "memcpy", "fail (budget)", "pass", dry=True),
    )
    comparison = Comparison("7 March", "8 March", 7, 2, changes, (version,), ("a note",))
    return replace(run, changes=comparison, trends=Trends(tuple(nights), (series,)))
