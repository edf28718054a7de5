"""The patterns reach the rewrites that they are aimed at."""

import functools

import onnx
import pytest

from epcheck.suites.edge import patterns
from epcheck.suites.edge.patterns.expression import PATTERNS


@functools.cache
def plans(seed=0):
    return {plan.name.removeprefix("fusions/"): plan for plan in patterns.plans(seed)}


def assorted(seed):
    return {name: p for name, p in plans(seed).items() if PATTERNS[name.split("-")[0]].assorted}


@pytest.mark.parametrize("seed", [0, 3])
def test_assortments_are_valid_and_only_other_seeds_twist_them(seed):
    for plan in assorted(seed).values():
        onnx.checker.check_model(plan.build().model(), full_check=True)
    labels = {name.split("-")[-1].rstrip("0123456789.") for name in assorted(seed)}
    assert (labels == {"plain", "form"}) == (seed == 0)


def test_hoisting_changes_only_the_order_of_the_nodes():
    def ops(label):
        model = plans()[f"reciprocal_product-18-float32-{label}"].build().model()
        return [node.op_type for node in model.graph.node]

    assert ops("relayed") == ["Cast", "Div", "Cast", "Mul"]
    assert ops("hoisted") == ["Cast", "Cast", "Div", "Mul"]


def test_unknown_sizes_broadcast_in_the_first_run_only():
    first, second = plans()["unknown_sizes-18-float32-form2"].build().feeds
    assert first["x"].shape != first["x_2"].shape
    assert second["x"].shape == second["x_2"].shape


def test_each_kind_of_near_miss_shows_a_real_defect_of_its_pass(epcheck, needs):
    """On OpenVINO's build, whose version is fixed and which no baseline keeps from being blamed."""
    needs("openvino")
    passes = {
        "reciprocal_product-18-float32-hoisted": "DivMulFusion",
        "layer_norm-18-float32-flattened": "LayerNormFusionL1",
        "further_outputs-17-float32-form4": "CommonSubexpressionElimination",
        "other_operand-18-float32-form3": "Pad_Fusion",
    }
    run = epcheck.run("--suite", "edge", "--target", "openvino", "-k", " or ".join(passes))
    for case, name in passes.items():
        metrics = run.one(case=f"edge/fusions/{case}")["metrics"]
        assert name in (metrics["pass"], *metrics["rules"])
