"""The cases for a provider's fusions, caches and saturation catch such a bug in the sample."""

import onnx
import pytest

import support
from epcheck.suites import suite_case

pytestmark = pytest.mark.slow

CASE_BY_BUG = {
    "transpose_plan_by_shapes": "state/Transpose-18-float32-square",
    "quantize_casts_before_clamp": "edge/corners/QuantizeLinear-18-float32-huge",
    "fused_relu_changes_output": "edge/pairs/MatMul-18-float32-Relu",
    "folded_transpose_loses_axes": "edge/pairs/Transpose-18-float32-MatMul",
}


def test_each_case_fails_only_with_its_bug(run_context_with):
    tables = [support.sample_table(bug, bug) for bug in CASE_BY_BUG]
    bench = run_context_with(support.sample_table() + "".join(tables))

    def status(target, model):
        return bench.verdict(target, lambda opened: opened._check("parity", model)).status

    for bug, case in CASE_BY_BUG.items():
        model = bench.model(case)
        assert (status("sample", model), status(bug, model)) == ("pass", "fail"), bug


@pytest.mark.parametrize("name", ["Transpose-18-float32-square", "Conv-18-float32-shifted"])
def test_a_twin_differs_only_in_attributes(tmp_path, name):
    model = suite_case(f"state/{name}").make(tmp_path)
    own, twin = (onnx.load(each.path).graph for each in (model, model.make_twin()))
    assert own.node != twin.node
    for node in (*own.node, *twin.node):
        del node.attribute[:]
    assert own == twin
