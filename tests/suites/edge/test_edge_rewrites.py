"""The edge suite's fusion patterns reach the optimizer rewrites that they are aimed at."""

import functools

import onnx
import pytest

from epcheck.suites.edge import patterns
from epcheck.suites.edge.patterns.expression import PATTERNS


@functools.cache
def specs(seed=0):
    return {spec.name.removeprefix("fusions/"): spec for spec in patterns.case_specs(seed)}


def near_miss_specs(seed):
    return {
        name: p
        for name, p in specs(seed).items()
        if PATTERNS[name.split("-")[0]].has_only_near_misses
    }


@pytest.mark.parametrize("seed", [0, 3])
def test_ready_made_near_misses_are_valid_and_only_other_seeds_mutate_them(seed):
    for spec in near_miss_specs(seed).values():
        onnx.checker.check_model(spec.build().model(), full_check=True)
    labels = {name.split("-")[-1].rstrip("0123456789.") for name in near_miss_specs(seed)}
    assert (labels == {"plain", "form"}) == (seed == 0)


def test_hoisting_changes_only_the_order_of_the_nodes():
    def ops(label):
        model = specs()[f"reciprocal_product-18-float32-{label}"].build().model()
        return [node.op_type for node in model.graph.node]

    assert ops("relayed") == ["Cast", "Div", "Cast", "Mul"]
    assert ops("hoisted") == ["Cast", "Cast", "Div", "Mul"]


def test_unknown_sizes_broadcast_in_the_first_run_only():
    first, second = specs()["unknown_sizes-18-float32-form2"].build().feeds
    assert first["x"].shape != first["x_2"].shape
    assert second["x"].shape == second["x_2"].shape


def test_each_kind_of_near_miss_shows_a_real_defect_of_its_pass(epcheck, needs):
    """Uses OpenVINO's build: its version is fixed, and no baseline stops the search for blame."""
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
