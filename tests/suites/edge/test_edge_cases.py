"""The generated cases are valid, stable, and hold what their names say."""

import functools
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

from epcheck import suites
from epcheck.errors import InputError
from epcheck.suites import edge
from epcheck.suites.builder import schemas
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.edge.patterns.expression import PATTERNS

FAMILIES = {"values", "shapes", "attributes", "constants", "opsets", "neighbours", "sequences"}
FAMILIES |= {"corners"}


@functools.cache
def plans(seed=0):
    return {plan.name: plan for plan in edge.plans(seed)}


def built(name):
    graph = plans()[name].build()
    return graph.model().graph, graph.feeds


def ids(**given):
    return [case.id for case in edge.cases({k.replace("_", "-"): v for k, v in given.items()})]


@pytest.mark.parametrize(("seed", "every"), [(0, 3), (5, 11)])
def test_models_pass_the_full_check_and_feeds_fit_their_inputs(seed, every):
    for plan in list(plans(seed).values())[::every]:
        graph = plan.build()
        model = graph.model()
        onnx.checker.check_model(model, full_check=True)
        defaults = {tensor.name for tensor in model.graph.initializer}
        for feeds in graph.feeds:
            sizes = {}
            for value in (
                v for v in model.graph.input if v.name in feeds or v.name not in defaults
            ):
                tensor, fed = value.type.tensor_type, feeds[value.name]
                assert schemas.code_of(fed.dtype) == tensor.elem_type, plan.name
                for dim, size in zip(tensor.shape.dim, fed.shape, strict=True):
                    symbol = dim.dim_param
                    assert size == (sizes.setdefault(symbol, size) if symbol else dim.dim_value)


def test_ids_are_unique_selectable_and_cover_every_operator_and_pattern():
    listed = ids()
    assert len(set(listed)) == len(listed)
    assert all(re.fullmatch(r"edge/\w+/\w+-\d+-\w+-[\w.+]+", each) for each in listed)
    assert {each.split("/")[1] for each in listed} == FAMILIES | {"fusions"}
    assert {each.split("/")[2].split("-")[0] for each in listed} >= {*RECIPES, *PATTERNS}


def test_a_case_depends_on_its_id_alone(tmp_path):
    name = "attributes/Conv-18-float32-1"
    one, again, other = (
        suites.suite_case(f"edge/{prefix}{name}").make(tmp_path) for prefix in ("", "", "seed9/")
    )
    assert one.digest == again.digest != other.digest
    np.testing.assert_equal(dict(one.stored[0].feeds), dict(again.stored[0].feeds))


def test_twins_are_the_same_in_every_process():
    code = (
        "from epcheck.suites.edge import OperatorCases as O;"
        "print([p.build().model().SerializeToString() "
        "for p in O('Gemm', 0).plans() if 'twins' in p.name])"
    )
    models = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(models) == 1
    assert b"Gemm" in models.pop()


def test_a_time_budget_lists_every_family_early_and_goes_on_to_later_seeds():
    listed = ids(edge_time="100", edge_seed="3")
    assert {each.split("/")[2] for each in listed[:300]} == FAMILIES | {"fusions"}
    assert [edge.seed_of(each) for each in (listed[0], listed[-1])] == [3, 4]


@pytest.mark.parametrize(
    "given", [{"edge_seed": "-1"}, {"edge_seed": "x"}, {"edge_time": "0"}, {"edge_time": "nan"}]
)
def test_bad_option_is_named(given):
    with pytest.raises(InputError, match="--" + next(iter(given)).replace("_", "-")):
        ids(**given)


def test_a_series_of_draws_takes_every_option():
    signature = schemas.signature("Gemm", 18)
    alphas = [NodeChoices(signature, "float32", "any", at).setting("alpha") for at in range(6)]
    assert len(set(alphas)) == 6


def test_an_argument_is_an_attribute_or_an_input_as_the_version_says():
    old, new = (built(f"opsets/Unsqueeze-{opset}-float32-0")[0].node[0] for opset in (10, 24))
    assert ([a.name for a in old.attribute], len(old.input)) == (["axes"], 1)
    assert (list(new.attribute), len(new.input)) == ([], 2)


def test_values_reach_the_edges():
    floats = [run["X"] for run in built("values/Relu-18-float32-nonfinite")[1]]
    assert np.isnan(floats[0]).any()
    assert np.isposinf(floats[1]).any()
    integers = [run["X"] for run in built("values/Neg-18-int64-limits")[1]]
    assert [int(np.log2(each.max())) for each in integers] == [24, 31, 53, 63]


def test_each_size_of_a_product_is_empty_in_turn():
    def empty(at):
        feeds = built(f"shapes/Gemm-18-float32-empty{at}")[1][0]
        return not feeds["A"].size, not feeds["B"].size

    assert [empty(at) for at in range(3)] == [(True, False), (True, True), (False, True)]


def test_sequences_change_shapes_and_override_initializers():
    shapes = [run["input"].shape for run in built("sequences/Softmax-18-float32-resized")[1]]
    assert shapes[0] == shapes[2] != shapes[1]
    graph, runs = built("sequences/MatMul-18-float32-overridden")
    assert "B" in {tensor.name for tensor in graph.initializer}
    assert ["B" in run for run in runs] == [False, True, False, True]


def test_twins_differ_in_one_attribute():
    first, second = built("sequences/InstanceNormalization-18-float32-twins")[0].node[:2]
    assert first.attribute != second.attribute


def test_a_near_miss_differs_from_its_pattern_in_one_node():
    plain, swapped = (built(f"fusions/rms_norm-18-float32-{x}")[0] for x in ("plain", "swapped2"))
    divisions = [next(n for n in g.node if n.op_type == "Div").input for g in (plain, swapped)]
    assert list(divisions[0]) == list(divisions[1])[::-1]
    assert sorted(n.op_type for n in plain.node) == sorted(n.op_type for n in swapped.node)
