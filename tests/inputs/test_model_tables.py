"""Generated strings, categories, maps and features hit the model's own tables."""

import numpy as np
import onnxruntime
import pytest

from epcheck.inputs.generate import generate
from epcheck.loading.load import load_text

HEADER = '<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 3]> g '


@pytest.fixture
def outputs_of(tmp_path):
    def run(text):
        model = load_text(HEADER + text, tmp_path)
        session = onnxruntime.InferenceSession(model.path, providers=["CPUExecutionProvider"])
        return np.concatenate([session.run(None, step.feeds)[0] for step in generate(model, {})])

    return run


@pytest.mark.parametrize(
    ("type_", "keys"),
    [("string", 'keys_strings = ["x", "y"]'), ("int64", "keys_int64s = [70, 90]")],
)
def test_every_key_is_hit_and_so_is_the_default(outputs_of, type_, keys):
    text = f"""({type_}[N] x) => (int64[N] y) {{
        y = ai.onnx.ml.LabelEncoder<{keys}, values_int64s = [1, 2], default_int64 = 3>(x) }}"""
    assert set(outputs_of(text)) == {1, 2, 3}


def test_each_column_gets_its_own_categories(outputs_of):
    text = """(string[N,2] x) => (float[N,4] y) <int64 first = {0}, int64 second = {1}> {
        a = Gather<axis = 1>(x, first)  b = Gather<axis = 1>(x, second)
        c = ai.onnx.ml.OneHotEncoder<cats_strings = ["red", "blue"], zeros = 0>(a)
        d = ai.onnx.ml.OneHotEncoder<cats_strings = ["cat", "dog"], zeros = 0>(b)
        y = Concat<axis = 1>(c, d) }"""
    assert outputs_of(text).any(axis=0).all()


@pytest.mark.parametrize(
    ("key", "vocabulary"),
    [
        ("string", 'string_vocabulary = ["a", "b", "c", "d"]'),
        ("int64", "int64_vocabulary = [9, 50, 7, 3]"),
    ],
)
def test_a_map_has_most_of_the_vocabulary(outputs_of, key, vocabulary):
    text = f"""(map({key}, float) x) => (float[1,4] y) {{
        y = ai.onnx.ml.DictVectorizer<{vocabulary}>(x) }}"""
    assert (np.count_nonzero(outputs_of(text), axis=1) == 3).all()


def test_features_lie_on_both_sides_of_a_trees_thresholds(outputs_of):
    text = """(float[40,2] x) => (float[40,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<
        n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_featureids = [1, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values = [5000.0, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
        target_ids = [0, 0], target_weights = [1.0, 2.0]>(x) }"""
    assert set(outputs_of(text).ravel()) == {1, 2}
