"""`epcheck validate`, the vendor's one command."""

from dataclasses import replace

import pytest

from epcheck import cli
from epcheck.cli.progress import time_left
from support import provider_table

TAKEN, DECLINED = "onnx/test_relu", "edge/neighbours/Resize-18-float32-transposed"
BROKEN_ON_THE_CPU = "onnx/test_gru_batchwise"


def test_it_needs_a_target(capsys, tmp_path):
    assert cli.main(["validate", "--out", str(tmp_path)]) == 2
    assert "required: --target" in capsys.readouterr().err


def test_a_healthy_plugin_is_green_and_what_it_declines_is_not_judged(epcheck, needs):
    needs("sample")
    cases = TAKEN, DECLINED, BROKEN_ON_THE_CPU, "onnx/test_abs", "mlp"
    only = " or ".join(f"parity[{case}-" for case in cases)
    run = epcheck("validate", "--target", "sample", "-n", "0", "-k", only)
    assert run.status == 0, run.output
    assert run.one(case=TAKEN)["status"] == run.one(case="mlp")["status"] == "pass"
    declined = run.one(case=DECLINED)
    assert (declined["status"], declined["metrics"]["unjudged"]) == ("fallback", True)
    assert declined["message"].endswith("so the outputs were not judged")
    broken = run.one(case=BROKEN_ON_THE_CPU)
    assert (broken["status"], broken["ort_fault"]) == ("fail", True)
    coverage = run.file["coverage"]["sample"]
    assert coverage["by_type"]["Resize"]["float"] == "declined"
    assert (coverage["onnx_rule"]["cases"], coverage["onnx_rule"]["passed_as_written"]) == (3, 2)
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
