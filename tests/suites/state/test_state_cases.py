"""The state suite's cases have the runs, constants and twins that their labels promise."""

import functools

import numpy as np
import onnx
import pytest

from epcheck.config.settings import read_settings
from epcheck.suites import suite_cases
from epcheck.suites.builder.recipes import RECIPES


@functools.cache
def listed():
    return {case.id: case for case in suite_cases("state", {})}


@pytest.fixture
def make(tmp_path):
    return lambda name: listed()[f"state/{name}"].make(tmp_path)


def weights(model):
    tensors = onnx.load(model.path).graph.initializer
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def test_every_operator_has_dynamic_and_static_cases():
    names = {(name.partition("-")[0], name.rpartition("-")[2]) for name in listed()}
    assert names >= {(f"state/{op}", label) for op in RECIPES for label in ("inputs", "static")}


def test_runs_have_new_values_and_larger_smaller_and_rotated_shapes(make):
    first, same, larger, smaller, rotated, last = (
        step.feeds["input"] for step in make("Softmax-18-float32-inputs").stored
    )
    assert first.shape == same.shape == last.shape == rotated.shape[::-1] != rotated.shape
    assert smaller.size < first.size < larger.size
    assert not np.array_equal(first, same)


def test_shapes_change_around_constant_weights(make):
    model = make("MatMul-18-float32-weights")
    assert "B" in weights(model)
    assert len({step.feeds["A"].shape for step in model.stored}) >= 3
    assert not any(spec.is_dynamic for spec in make("MatMul-18-float32-static").inputs)


def test_cache_that_the_operator_updates_in_place_is_fed(make):
    for label in "weights", "static":
        model = make(f"com.microsoft.PagedAttention-18-float16-{label}")
        assert {"key_cache", "value_cache"} <= model.updated_inputs <= set(model.input_names)


def test_twin_has_the_same_names_and_shapes_but_other_weights(make):
    model = make("Conv-18-float32-weights")
    own, twins = weights(model), weights(model.make_twin())
    assert [(n, w.shape) for n, w in own.items()] == [(n, w.shape) for n, w in twins.items()]
    assert not any(np.array_equal(own[name], twins[name]) for name in own)


def test_twin_without_weights_has_other_attributes(make):
    model = make("LeakyRelu-18-float32-inputs")
    twin = model.make_twin()
    assert twin.inputs == model.inputs
    assert twin.settings["Y"] != model.settings["Y"]


def test_only_this_suite_gets_the_check_state_by_default(tmp_path):
    settings = read_settings({"suite": ["state", "random"]}, tmp_path)
    assert {case.suite for case in settings.cases_for("state")} == {"state"}
    assert not settings.cases_for("memcpy")
