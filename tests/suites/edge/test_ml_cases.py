"""The edge suite's cases for `ai.onnx.ml` are valid, reach every operator, and show defects."""

import numpy as np
import onnx
import pytest

from epcheck.loading.load import load_generated
from epcheck.model.types import Step
from epcheck.suites.edge import corners, ml

SPECS = {spec.name.split("/")[1].removeprefix("ai.onnx.ml."): spec for spec in ml.case_specs(0)}


def verdict(run_context, spec):
    graph = spec.build()
    steps = [Step(feeds, {}) for feeds in graph.feeds]
    model = load_generated(spec.name, graph.model(), steps, run_context.scratch)
    return run_context.check("cpu", "check_parity", model)


def test_every_operator_has_valid_cases():
    schemas = onnx.defs.get_all_schemas_with_history()
    operators = {f"ai.onnx.ml.{each.name}" for each in schemas if each.domain == "ai.onnx.ml"}
    assert {spec.subject for spec in SPECS.values()} == operators
    for spec in SPECS.values():
        onnx.checker.check_model(spec.build().model(), full_check=True)


def test_examples_hit_thresholds_exactly_and_miss_them_by_one_step():
    graph = SPECS["TreeEnsembleRegressor-3-float32-LT+missing"].build()
    (values,) = (
        a.floats for a in graph.model().graph.node[0].attribute if a.name == "nodes_values"
    )
    x, thresholds = graph.feeds[-1]["X"], np.array([v for v in values if v], np.float32)
    assert np.isin(thresholds, x).all()
    assert np.isin(np.nextafter(thresholds, 9), x).all()
    assert np.isnan(x).any()


@pytest.mark.slow
def test_the_cpu_provider_passes_cases_and_shows_its_known_defects(run_context_with):
    run_context = run_context_with()
    right = """TreeEnsemble-5-float32-MEMBER+mixed TreeEnsembleClassifier-3-float32-binary+strings
        SVMClassifier-3-float32-probabilities CastMap-3-float32-INT64+SPARSE
        ZipMap-3-float32-string"""
    for name in right.split():
        assert verdict(run_context, SPECS[name]).status == "pass", name
    (clip,) = (
        spec for spec in corners.case_specs(0) if spec.name.endswith("/LSTM-18-float32-clip")
    )
    for spec in SPECS["TreeEnsemble-5-float32-LOGISTIC+one_target"], clip:
        assert verdict(run_context, spec).kind == "mismatch", spec.name


@pytest.mark.slow
def test_a_map_that_python_cannot_feed_is_no_failure(run_context_with):
    run_context = run_context_with()
    text = """<ir_version: 8, opset_import: ["ai.onnx.ml" : 3]>
        g (map(string, int64) x) => (int64[1, 1] y) {
            y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a"]>(x)
        }"""
    model = onnx.parser.parse_model(text)
    assert run_context.check("cpu", "check_parity", model, {"x": {"a": 1}}).status == "unsupported"
