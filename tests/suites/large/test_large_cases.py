"""The large suite's cases are valid, reach the sizes that they name, and show a planted fault."""

import functools
import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import pytest

from epcheck.checks.parity.judge import compare_outputs
from epcheck.files import cache_root
from epcheck.model.types import Step
from epcheck.suites import large
from epcheck.suites.builder.case_spec import make_model
from epcheck.suites.builder.recipes import RECIPES, Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.large.calls import call_case
from support import open_run_context


@functools.cache
def cases():
    listed = large.cases({})
    by_id = {case.id.removeprefix("large/"): case for case in listed}
    assert len(by_id) == len(listed)
    return by_id


@functools.cache
def specs():
    return {spec.name: spec for spec in large.case_specs()}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with closing(open_run_context(tmp_path_factory.mktemp("large"))) as run_context:
        run_context.target_pool.probe(["cpu"])
        yield run_context


def verdict(bench, name, inputs=np.copy, outputs=np.copy):
    """The verdict on the CPU provider, with a fault in what it reads first or in what it writes."""
    model = bench.load(cases()[name])
    feeds = dict(model.stored[0].feeds)
    first = model.inputs[0].name
    feeds[first] = inputs(feeds[first])
    record = bench.executors["cpu"].observe(model, [Step(feeds, {})], "run")
    (run,) = record.runs
    run = replace(run, outputs={key: outputs(value) for key, value in run.outputs.items()})
    answer = bench.oracle.answer(model, model.stored, "fp32")
    return compare_outputs(record.but(runs=(run,)), model.stored, answer, "fp32")


def zero_at(index):
    def damage(array):
        array = array.copy()
        array.flat[index] = 0
        return array

    return damage


def test_ids_are_selectable_and_nearly_every_recipe_has_cases():
    assert all(re.fullmatch(r"\w+/[\w.]+-\d+-\w+-[\w.+]+", name) for name in cases())
    tiled = {spec.subject for spec in specs().values() if spec.name.startswith("tiles/")}
    assert len(tiled) > 0.9 * sum(recipe.scalable for recipe in RECIPES.values())
    assert all(RECIPES[op].scalable for op in tiled)


def test_a_sample_of_the_generic_models_is_valid():
    generic = [spec for name, spec in specs().items() if name.endswith(("remainders", "past256"))]
    for spec in [spec for spec in generic if "microsoft" not in spec.name][::20]:
        onnx.checker.check_model(spec.build().model(), full_check=True)


def test_tiles_have_each_remainder_in_the_last_axis():
    (feeds,) = specs()["tiles/Softmax-18-float32-remainders"].build().feeds
    remainders = {width + step for width in (8, 16, 32, 64, 128) for step in (-1, 1)}
    assert {value.shape[-1] for value in feeds.values()} == remainders


def test_each_axis_is_long_in_turn_along_the_operators_axis_and_across_it():
    graph = specs()["axes/ArgMax-18-float32-past4096"].build()
    seen = set()
    for node in graph.model().graph.node:
        shape = graph.feeds[0][node.input[0]].shape
        axis = onnx.helper.get_node_attr_value(node, "axis") % len(shape)
        assert max(shape) > 4096
        seen.add((int(np.argmax(shape)), axis))
    assert seen == {(0, 0), (0, 1), (1, 0), (1, 1)}


@pytest.mark.parametrize(
    "name",
    [
        "tiles/Sigmoid-18-float32-remainders",
        "axes/Gemm-18-float32-past1024",
        "broadcasts/Where-18-float32-scalars",
        "images/MaxPool-18-float32-kernels",
        "indices/Gather-18-float32-far",
        "layouts/Concat-18-float32-many",
        "layers/RMSNormalization-23-float32-wide",
        "products/MatMul-18-float32-deep",
    ],
)
def test_a_wrong_last_element_fails(bench, name):
    assert verdict(bench, name).status == "pass"
    assert verdict(bench, name, outputs=zero_at(-1)).kind == "mismatch"


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("reductions/ReduceMean-18-float32-past1048576", -1),
        ("reductions/ReduceL2-18-float32-past65536", 65536),
        ("reductions/ArgMax-18-float32-past65536", 65542),
        ("counts/ReduceSum-18-float32-past65536", 12345),
        ("products/MatMul-18-float32-past65536", -1),
    ],
)
def test_one_lost_term_of_a_long_reduction_fails(bench, name, lost):
    assert verdict(bench, name).status == "pass"
    assert verdict(bench, name, inputs=zero_at(lost)).kind == "mismatch"


def test_a_float16_accumulator_fails_even_on_float16(bench):
    def summed_in_float16(rows):
        sums = np.zeros_like(rows)
        sums[:, 0] = rows.cumsum(1, np.float16)[:, -1]
        return sums

    name = "reductions/ReduceSum-18-float16-past65536"
    assert verdict(bench, name).status == "pass"
    assert verdict(bench, name, inputs=summed_in_float16).kind == "mismatch"


def test_only_a_small_answer_of_a_suite_is_cached(bench):
    folder = cache_root() / "answers"
    for name, added in ("layouts/Split-18-float32-many", 1), ("layouts/Tile-18-float32-wide", 0):
        before = len(list(folder.glob("*")))
        verdict(bench, name)
        assert len(list(folder.glob("*"))) == before + added


@pytest.mark.parametrize(
    ("transform", "sizes"),
    [("tf_crop_and_resize", [2, 4, 16, 320]), ("align_corners", [1, 4, 16, 1600])],
)
def test_resizing_a_wide_image_is_neither_a_mismatch_nor_inconclusive(bench, transform, sizes):
    call = Call(
        RandomOperand((*sizes[:2], 8, 640)),
        roi=np.array([0, 0, 0.13, 0.21, 1, 1, 0.82, 1.137], np.float32),
        sizes=sizes,
        mode="cubic",
        coordinate_transformation_mode=transform,
    )
    spec = call_case("test", "Resize", "float32", "cropped", [call])
    model = make_model(f"large/{spec.name}", spec, bench.new_folder("case"))
    assert bench.check("cpu", "check_parity", model).status == "pass"
