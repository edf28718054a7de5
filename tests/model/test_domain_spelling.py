"""The standard domain may be spelt `ai.onnx`, in nodes and in opset imports."""

import onnx
import pytest

from epcheck.loading.load import checker_complaint, load_text
from epcheck.model.written_nodes import written_nodes

TEXT = """<ir_version: 9, opset_import: ["{imported}": 17, "local": 1]>
g (float[3,4] x, int64[2] picks) => (float[2,4] y) {{
    t = local.Twice(x)
    r = {prefix}Relu(t)
    g = {prefix}Gather(r, picks)
    y = {prefix}Softmax(g)
}}
<domain: "local", opset_import: ["": 17]>
Twice (a) => (b) {{ b = Add(a, a) }}"""
SPELLINGS = [("ai.onnx.", ""), ("", "ai.onnx"), ("ai.onnx.", "ai.onnx")]


def spelt(prefix, imported):
    return TEXT.format(prefix=prefix, imported=imported)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_model_is_described_alike(tmp_path, spelling):
    plain, model = load_text(spelt("", ""), tmp_path), load_text(spelt(*spelling), tmp_path)
    assert plain.inputs[1].domain is not None
    assert (model.inputs, model.operators) == (plain.inputs, plain.operators)
    assert written_nodes(model) == written_nodes(plain)
    assert checker_complaint(model) is None


@pytest.mark.slow
def test_the_answer_does_not_rest_on_the_cpu_provider_alone(run_context_with):
    run_context = run_context_with()
    for spelling in SPELLINGS:
        proto = onnx.parser.parse_model(spelt(*spelling))
        verdict = run_context.check("cpu", "check_parity", proto)
        assert verdict.status == "pass", (spelling, verdict.message)
