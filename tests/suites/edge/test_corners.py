"""The edge suite's corner cases are valid, hold what their labels say, and show real defects."""

import functools
from dataclasses import replace

import numpy as np
import onnx
import pytest

from epcheck.model.contrib_schemas import for_onnx_checker
from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.edge import corners
from epcheck.suites.edge.corners.registry import CORNERS

pytestmark = pytest.mark.slow


@functools.cache
def specs(seed=0):
    return {spec.name.removeprefix("corners/"): spec for spec in corners.case_specs(seed)}


def build(name):
    """The graph and the feeds of the corner case with that name."""
    graph = specs()[name].build()
    return graph.model().graph, graph.feeds


@pytest.mark.parametrize("seed", [0, 3])
def test_every_model_passes_the_full_check(seed):
    for spec in specs(seed).values():
        onnx.checker.check_model(for_onnx_checker(spec.build().model()), full_check=True)


def test_every_override_names_a_choice_that_is_made():
    """A misspelt override would silently leave the case an ordinary one."""

    class RecordingOverrides(dict):
        """Crosses off each name that a choice looks up."""

        def get(self, name, default):
            unused.discard(name)
            return super().get(name, default)

    for corner in CORNERS:
        unused = set(corner.overrides)
        for op in corner.ops:
            schema = schemas.operator_schema(op, corner.opset or schemas.opsets(op)[0])
            dtype = corner.dtype or corner.recipe(op).types(schema)[0]
            choices = NodeChoices(
                schema,
                dtype,
                "",
                common=corner.common,
                overrides=RecordingOverrides(corner.overrides),
            )
            for index in range(corner.node_count):
                nodes.generate(replace(choices, index=index), corner.recipe(op))
        assert not unused, (corner.label, corner.ops)


def test_values_reach_the_ends_of_the_type():
    brinks, tiny, vast, lowest = (run["input"] for run in build("Exp-18-float32-ends")[1])
    limits = np.finfo(np.float32)
    assert np.nextafter(np.float32(0.5), 0) in brinks
    assert limits.max / 1.1 < np.exp(brinks).max() < limits.max
    assert (np.abs(tiny).min(), vast.max()) == (limits.smallest_normal, limits.max)
    assert (lowest == limits.min).all()


def test_each_broadcast_is_made_on_either_side():
    graph, [feeds] = build("Add-18-float32-square")
    shapes = {t.name: tuple(t.dims) for t in graph.initializer}
    shapes |= {name: value.shape for name, value in feeds.items()}
    pairs = {tuple(shapes[name] for name in node.input) for node in graph.node}
    assert len(pairs) == len(graph.node)
    assert pairs == {pair[::-1] for pair in pairs}


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        ("cpu", "PRelu-18-float32-square", "Resize-18-float32-region"),
        ("webgpu", "Exp-18-float32-ends", "Conv-18-float32-pointwise"),
        ("openvino", "Conv-18-float32-pointwise", "PRelu-18-float32-square"),
    ],
)
def test_real_defect_shows_on_its_provider_alone(epcheck, needs, target, right, wrong):
    if target != "cpu":
        needs(target)
    chosen = f"corners/{right} or corners/{wrong}"
    run = epcheck.run("--suite", "edge", "--target", target, "--blame-time", "0", "-k", chosen)
    assert run.one(case=f"edge/corners/{right}")["status"] == "pass"
    assert run.one(case=f"edge/corners/{wrong}")["kind"] == "mismatch"
