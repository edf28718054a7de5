"""A finding names the settings or the type that set its failures apart from the passes."""

import itertools
import random

import numpy as np
import onnx.parser
import pytest

from epcheck.loading.node_settings import settings_of
from epcheck.records.results import Result
from epcheck.results import findings
from epcheck.results.validation import with_valid_metrics

NUMBERS = itertools.count()


def result(op, settings, wrong, dtype="float", place="provider"):
    metrics = {"operators": {f"{op} 13 {dtype}": place}, "settings": {"y": settings}}
    case = f"edge/attributes/{op}-18-float32-{next(NUMBERS)}"
    if not wrong:
        return Result(case, "acme", "parity", "pass", ops=(op,), metrics=metrics)
    metrics["output"] = "y"
    return Result(case, "acme", "parity", "fail", False, "mismatch", "provider", "", (op,), metrics)


def series(op, is_wrong):
    """Every combination of four attributes, four times."""
    every = itertools.product(("a=0", "a=1"), ("b=0", "b=1", ""), ("c=0", "c=1"), ("d=0", "d=1"))
    return [result(op, ", ".join(filter(None, s)), is_wrong(s)) for s in [*every] * 4]


def titles(results):
    return {finding.title: finding.subjects for finding in findings.group(results)}


@pytest.mark.parametrize(
    ("is_wrong", "conditions"),
    [
        (lambda s: "a=1" in s, ["a=1"]),
        (lambda s: "a=1" in s and "c=0" in s, ["a=1 and c=0"]),
        (lambda s: "a=1" in s and "" in s, ["a=1 and no b"]),
        (
            lambda s: {"a=1", "b=1"} <= {*s} or {"a=0", "b=0"} <= {*s},
            ["a=0 and b=0", "a=1 and b=1"],
        ),
    ],
)
def test_the_planted_condition_is_named(is_wrong, conditions):
    found = titles(series("Pool", is_wrong))
    assert sorted(found) == [f"wrong values with {each}" for each in conditions]


def test_failures_at_random_seldom_get_a_condition():
    rng = random.Random(0)
    runs = [titles(series("Pool", lambda _: rng.random() < 0.2)) for _ in range(40)]
    assert sum(list(found) != ["wrong values"] for found in runs) <= 2


def test_a_condition_joins_operators_unless_one_is_right_under_it():
    assert titles(
        [
            *series("Max", lambda s: "a=1" in s),
            result("Sum", "a=1", wrong=True),
            *(result("Mean", "a=1", wrong) for wrong in (True, False)),
        ]
    ) == {"wrong values with a=1": ["Max", "Sum"], "wrong values": ["Mean"]}


def test_lone_failures_with_a_setting_that_never_passes_are_one_finding():
    results = [result(op, "layout=0, a=1", wrong=False) for op in ("GRU", "RNN", "Tile")] * 2
    results += [result(op, "layout=1, a=1", wrong=True) for op in ("GRU", "RNN")]
    assert titles([*results, result("Tile", "a=1", wrong=True)]) == {
        "wrong values with layout=1": ["GRU", "RNN"],
        "wrong values": ["Tile"],
    }


def test_what_the_cpu_ran_says_nothing_for_the_provider():
    left = [result("Pool", "a=1", wrong=False, place="cpu") for _ in range(50)]
    assert list(titles([*series("Pool", lambda s: "a=1" in s), *left])) == ["wrong values with a=1"]


def test_a_type_that_fails_everywhere_is_one_finding_but_hides_no_other():
    ops = [f"Op{index}" for index in range(10)]
    results = [result(op, "", wrong=True, dtype="float16") for op in ops]
    results += [result(op, "", wrong=op == "Op9") for op in ops]
    assert titles(results) == {
        "wrong values in most float16 cases, whatever the operator": ops[:9],
        "wrong values": ["Op9"],
    }
    right = [result(f"Other{index}", "", wrong=False, dtype="float16") for index in range(20)]
    assert len(findings.group(results + right)) == len(ops)


def test_a_provider_that_is_wrong_nearly_everywhere_has_one_finding():
    wrong = [result(f"Op{index}", "", wrong=True) for index in range(60)]
    assert list(titles(wrong)) == ["wrong values in most cases, whatever the operator"]
    right = [result(f"Op{index}", "", wrong=False) for index in range(100)]
    assert len(findings.group(wrong + right)) == len(wrong)


@pytest.mark.parametrize("odd", [None, 3, "text", ["y"], {"y": None}, {}])
def test_results_without_sound_settings_still_group(odd):
    results = series("Pool", lambda s: "a=1" in s)
    for each in results:
        each.metrics.update(settings=odd, operators=odd)
    assert titles(map(with_valid_metrics, results)) == {"wrong values": ["Pool"]}


def test_settings_are_those_of_the_subjects_node_behind_each_output():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        g (float[1,1,4] x) => (float[] y, int64[] i, float[] z) {
            t = Neg(x)
            p, i = MaxPool<kernel_shape = [2], dilations = [1], pads = [0, 1], ceil_mode = 1>(t)
            y = Relu(p)
            z = MaxPool<kernel_shape = [2], auto_pad = "VALID">(x)
        }""")
    assert settings_of(proto, ["MaxPool"], {"x": np.zeros((1, 1, 4))}) == {
        "y": "rank 3, kernel_shape, pads, ceil_mode=1",
        "i": "rank 3, kernel_shape, pads, ceil_mode=1, output Indices",
        "z": "rank 3, kernel_shape, auto_pad=VALID",
    }


def test_settings_leave_out_the_tables_of_a_tree():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["ai.onnx.ml": 3]>
        g (float[1, 1] x) => (float[] y) {
            y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0],
                nodes_missing_value_tracks_true = [1], target_weights = [1.0]>(x)
        }""")
    settings = settings_of(proto, ["ai.onnx.ml.TreeEnsembleRegressor"], {"x": np.zeros((1, 1))})
    assert settings == {"y": "rank 2, n_targets=1, nodes_missing_value_tracks_true"}


def test_settings_set_constant_fed_and_empty_operands_apart():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        g (float[2] x, int64[1] fed) => (float[] a, float[] b, float[] c)
        <int64[1] last = {-1}, int64[0] none = {}> {
            a = ReduceSum(x, last)
            b = ReduceSum(x, fed)
            c = ReduceSum(x, none)
        }""")
    feeds = {"x": np.zeros(2), "fed": np.array([0])}
    assert settings_of(proto, ["ReduceSum"], feeds) == {
        "a": "rank 1, axes, constant axes, negative axes",
        "b": "rank 1, axes",
        "c": "rank 1",
    }
