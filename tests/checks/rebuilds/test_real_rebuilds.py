"""The answers and times in a `rebuilds` result, which a dry target doesn't have."""

import numpy as np
import pytest

from epcheck.checks.rebuilds import judge as rebuilds
from epcheck.checks.rebuilds.build_counts import timing
from epcheck.checks.rebuilds.metrics import RebuildsMetrics, ShapeLogSummary
from epcheck.checks.rebuilds.view import side_by_side
from epcheck.model.types import Step
from epcheck.records.observations import Build, CallRecord, Placement, SessionRecord
from support import provider_table

SOFTMAX = "softmax (float[N] x) => (float[N] y) { y = Softmax(x) }"


def test_wrong_answer_after_a_rebuild_does_not_pass(run_context, epcheck):
    provider_table("webgpu")
    verdicts = {}
    # A length that is a multiple of 4 gets another shader.
    for wrong in (), (3,), (8, 3):
        data = []
        for size in 8, 3:
            x = np.linspace(0, 1, size, dtype="f")
            data.append(({"x": x}, {"y": np.exp(x) / np.exp(x).sum() + (size in wrong)}))
        folder = epcheck.test_folder(f"wrong{len(wrong)}", SOFTMAX, *data)
        verdicts[wrong] = run_context.check("webgpu", "check_rebuilds", run_context.model(folder))
    right, after, throughout = verdicts.values()
    assert (right.status, right.metrics["parity_after_rebuilds"]) == ("pass", "pass")
    assert (after.status, after.kind) == ("fail", "mismatch")
    assert after.message.startswith("wrong after a rebuild: output 'y' in run 1")
    assert throughout.status == "inconclusive"


def test_long_log_of_few_shapes_keeps_a_budget_without_a_rule(run_context_with, tmp_path):
    run_context = run_context_with(provider_table("openvino")).with_log(
        tmp_path, "N\n" + "3\n8\n5\n" * 99
    )
    verdict = run_context.check("openvino", "check_rebuilds", run_context.model(SOFTMAX), budget=0)
    assert (verdict.status, verdict.metrics["shape_log"]["predicted_rebuilds"]) == ("pass", 0)


def timed_record(creation, *runs):
    """A record whose stages are each given as their seconds, and their build's seconds or 0."""
    stages = [
        CallRecord(seconds, (Build("e", building),) if building else ())
        for seconds, building in (creation, *runs)
    ]
    return SessionRecord("P", False, stages[0], tuple(stages[1:]), Placement({"P": 1}))


def test_side_by_side_compares_the_same_steps():
    implicit = timed_record((1, 0), (61, 60), (0.004, 0), (92, 90))
    explicit = timed_record((101, 100), (0.5, 0), (0.005, 0), (0.050, 0))
    columns = {
        title: RebuildsMetrics(builds=each.builds, timing=timing(each))
        for title, each in (("without", implicit), ("with", explicit))
    }
    rows = [[text.strip() for text, _ in line] for line in side_by_side(columns)]
    assert rows[1:] == [
        ["builds at creation", "0", "1"],
        ["builds in runs", "2", "0"],
        ["time stalled", "150 s", "0 s"],
        ["worst step", "92 s", "500 ms"],
        ["first answer", "62 s", "102 s"],
        ["steady latency", "4 ms", "5 ms"],
    ]


@pytest.mark.parametrize(("rows", "status"), [(2, "pass"), (500, "inconclusive")])
def test_sample_of_a_log_does_not_keep_a_budget_without_a_rule(rows, status):
    log = ShapeLogSummary(
        file="log", rows=rows, lines=[2, 3], ignored_columns=[], predicted_rebuilds=None
    )
    prediction = rebuilds.BuildPrediction(shape_log=log)
    record, steps = timed_record((2, 1), (1, 0), (1, 0)), [Step({}, {"N": 1}), Step({}, {"N": 2})]
    observation = rebuilds.RebuildsObservation(None, steps, record, 0, prediction=prediction)
    assert rebuilds.judge(observation).status == status
