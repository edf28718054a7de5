"""`epcheck validate`, the vendor's one command."""

from dataclasses import replace

import numpy as np
import pytest

from epcheck import cli
from epcheck.checks.outcomes import PendingResult
from epcheck.cli.progress import time_left
from epcheck.model.types import Step
from support import provider_table


def test_it_needs_a_target(capsys, tmp_path):
    assert cli.main(["validate", "--out", str(tmp_path)]) == 2
    assert "validate needs --target" in capsys.readouterr().err


def test_a_healthy_plugin_is_green_and_what_it_declines_is_not_judged(epcheck, needs):
    needs("sample")
    run = epcheck("validate", "--target", "sample", "-n", "0", "-k", "d-18-float32-transposed")
    broken = run.one(case="edge/neighbours/CenterCropPad-18-float32-transposed")
    assert (run.status, broken["status"], broken["ort_fault"]) == (0, "fail", True), run.output
    beside = run.one(case="edge/neighbours/Expand-18-float32-transposed")
    assert (beside["status"], beside["metrics"].get("unjudged")) == ("fallback", None)
    declined = run.one(case="edge/neighbours/Pad-18-float32-transposed")
    assert (declined["status"], declined["metrics"]["unjudged"]) == ("fallback", True)
    assert declined["message"].endswith("so the outputs were not judged")
    by_type = run.file["coverage"]["sample"]["by_type"]
    assert (by_type["Add"]["float"], by_type["Pad"]["float"]) == ("right", "declined")
    assert "and gets 0 wrong\noperator " in run.output


@pytest.mark.slow
@pytest.mark.parametrize("prefetched", [False, True])
def test_only_a_case_that_the_provider_takes_is_run(run_context_with, prefetched):
    bench = run_context_with(provider_table("sample"))
    bench.target("sample")
    executor, runs = bench.executors["sample"], {}
    models = {}
    for op in "Abs", "Relu":
        model = bench.model(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}")
        steps = bench.steps(model, {}, True)
        models[op] = replace(model, fixed=True, stored=steps, skip_if_declined=True)
        if prefetched:
            executor.prefetch(models[op], steps)
    for op, model in models.items():
        record = executor.observe_shared(model, model.stored, "run", for_parity=True).record
        runs[op] = len(record.runs), record.failure
    assert runs == {"Abs": (0, None), "Relu": (len(steps), None)}


def test_the_time_left_goes_by_the_later_tests():
    times = [10.0 * n for n in range(100)] + [1000 + 0.5 * n for n in range(300)]
    assert time_left(times[:50], 1000) == ""
    assert time_left(times, 1000) == "about 5 min left"
    assert time_left(times, 410) == "under 1 min left"


@pytest.mark.slow
def test_a_declined_node_test_still_counts_for_onnxs_scoreboard(run_context_with):
    bench, pending = run_context_with(provider_table("sample")), PendingResult()
    model = bench.model("g (float[2] x) => (float[2] y) { y = Abs(x) }")
    step = Step({"x": np.float32([-1, 2])}, {}, {"y": np.float32([1, 2])})
    model = replace(model, fixed=True, stored=(step,), skip_if_declined=True, onnx_rule=(0, 0))
    bench.target("sample", pending)._check("parity", model)
    verdict = pending.conclusion()
    assert (verdict.status, verdict.metrics["unjudged"]) == ("fallback", True)
    assert verdict.metrics["onnx_rule"] is True
