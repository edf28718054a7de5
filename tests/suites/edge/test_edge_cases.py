"""The edge suite's cases are valid, stable, and hold what their names say."""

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
from epcheck.model.contrib_schemas import for_onnx_checker
from epcheck.suites import edge, seed_of
from epcheck.suites.builder import schemas
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.edge.patterns.expression import PATTERNS

pytestmark = pytest.mark.slow

FAMILIES = {"values", "shapes", "attributes", "constants", "opsets", "neighbours", "sequences"}
FAMILIES |= {"corners", "fusions", "pairs", "ml"}


@functools.cache
def specs(seed=0):
    return {spec.name: spec for spec in edge.plans(seed)}


def build(name):
    """The graph and the feeds of the case with that name."""
    graph = specs()[name].build()
    return graph.model().graph, graph.feeds


def ids(**options):
    """The ids that the suite lists under those options, spelled with underscores."""
    return [case.id for case in edge.cases({k.replace("_", "-"): v for k, v in options.items()})]


@pytest.mark.parametrize(("seed", "every"), [(0, 5), (5, 17)])
def test_models_pass_the_full_check_and_feeds_fit_their_inputs(seed, every):
    for spec in list(specs(seed).values())[::every]:
        graph = spec.build()
        model = graph.model()
        onnx.checker.check_model(for_onnx_checker(model), full_check=True)
        defaults = {tensor.name for tensor in model.graph.initializer}
        for feeds in graph.feeds:
            sizes = {}
            for value in (
                v for v in model.graph.input if v.name in feeds or v.name not in defaults
            ):
                tensor, fed = value.type.tensor_type, feeds[value.name]
                if isinstance(fed, dict):
                    assert value.type.HasField("map_type"), spec.name
                    continue
                assert schemas.onnx_type(fed.dtype) == tensor.elem_type, spec.name
                for dim, size in zip(tensor.shape.dim, fed.shape, strict=True):
                    symbol = dim.dim_param
                    assert size == (sizes.setdefault(symbol, size) if symbol else dim.dim_value)


def test_ids_are_unique_selectable_and_cover_every_operator_and_pattern():
    listed = ids()
    assert len(set(listed)) == len(listed)
    assert all(re.fullmatch(r"edge/\w+/[\w.]+-\d+-\w+-[\w.+]+", item) for item in listed)
    assert {item.split("/")[1] for item in listed} == FAMILIES
    assert {item.split("/")[2].split("-")[0] for item in listed} >= {*RECIPES, *PATTERNS}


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
        "for p in O('Gemm', 0).case_specs() if 'twins' in p.name])"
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
    listed = ids(edge_time="200", edge_seed="3")
    assert {item.split("/")[2] for item in listed[:300]} == FAMILIES
    assert [seed_of(item) for item in (listed[0], listed[-1])] == [3, 4]


@pytest.mark.parametrize(
    "options", [{"edge_seed": "-1"}, {"edge_seed": "x"}, {"edge_time": "0"}, {"edge_time": "nan"}]
)
def test_bad_option_is_named(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        ids(**options)


def test_a_series_of_nodes_takes_every_option():
    schema = schemas.operator_schema("Gemm", 18)
    alphas = [NodeChoices(schema, "float32", "any", index).attribute("alpha") for index in range(6)]
    assert len(set(alphas)) == 6


def test_an_argument_is_an_attribute_or_an_input_as_the_version_says():
    old, new = (build(f"opsets/Unsqueeze-{opset}-float32-0")[0].node[0] for opset in (10, 24))
    assert ([a.name for a in old.attribute], len(old.input)) == (["axes"], 1)
    assert (list(new.attribute), len(new.input)) == ([], 2)


def test_values_reach_the_edges():
    floats = [run["X"] for run in build("values/Relu-18-float32-nonfinite")[1]]
    assert np.isnan(floats[0]).any()
    assert np.isposinf(floats[1]).any()
    integers = [run["X"] for run in build("values/Neg-18-int64-limits")[1]]
    assert [int(np.log2(item.max())) for item in integers] == [24, 31, 53, 63]


def test_each_size_of_a_product_is_empty_in_turn():
    def empty(index):
        feeds = build(f"shapes/Gemm-18-float32-empty{index}")[1][0]
        return not feeds["A"].size, not feeds["B"].size

    assert [empty(index) for index in range(3)] == [(True, False), (True, True), (False, True)]


def test_sequences_change_shapes_and_override_initializers():
    shapes = [run["input"].shape for run in build("sequences/Softmax-18-float32-resized")[1]]
    assert shapes[0] == shapes[2] != shapes[1]
    graph, runs = build("sequences/MatMul-18-float32-overridden")
    assert "B" in {tensor.name for tensor in graph.initializer}
    assert ["B" in run for run in runs] == [False, True, False, True]


def test_twins_differ_in_one_attribute():
    first, second = build("sequences/InstanceNormalization-18-float32-twins")[0].node[:2]
    assert first.attribute != second.attribute


def test_a_near_miss_differs_from_its_pattern_in_one_node():
    plain, swapped = (build(f"fusions/rms_norm-18-float32-{x}")[0] for x in ("plain", "swapped2"))
    divisions = [next(n for n in g.node if n.op_type == "Div").input for g in (plain, swapped)]
    assert list(divisions[0]) == list(divisions[1])[::-1]
    assert sorted(n.op_type for n in plain.node) == sorted(n.op_type for n in swapped.node)
