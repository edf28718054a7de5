"""The corners are valid, hold what their labels say, and show real defects."""

import functools
from dataclasses import replace

import numpy as np
import onnx
import pytest

from epcheck.suites.builder import nodes, schemas
from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.edge import corners
from epcheck.suites.edge.corners.registry import CORNERS


@functools.cache
def plans(seed=0):
    return {plan.name.removeprefix("corners/"): plan for plan in corners.plans(seed)}


def built(name):
    graph = plans()[name].build()
    return graph.model().graph, graph.feeds


@pytest.mark.parametrize("seed", [0, 3])
def test_every_model_passes_the_full_check(seed):
    for plan in plans(seed).values():
        onnx.checker.check_model(plan.build().model(), full_check=True)


def test_every_offer_is_for_a_choice_that_is_made():
    """A misspelt one would silently leave the case an ordinary one."""

    class Watched(dict):
        def get(self, name, default):
            unused.discard(name)
            return super().get(name, default)

    for corner in CORNERS:
        unused = set(corner.offered)
        for op in corner.ops:
            signature = schemas.signature(op, corner.opset or schemas.opsets(op)[0])
            dtype = corner.dtype or corner.recipe(op).types(signature)[0]
            draw = NodeChoices(
                signature, dtype, "", common=corner.common, offered=Watched(corner.offered)
            )
            for index in range(corner.count):
                nodes.drawn(replace(draw, index=index), corner.recipe(op))
        assert not unused, (corner.label, corner.ops)


def test_values_reach_the_ends_of_the_type():
    brinks, tiny, vast, lowest = (run["input"] for run in built("Exp-18-float32-ends")[1])
    limits = np.finfo(np.float32)
    assert np.nextafter(np.float32(0.5), 0) in brinks
    assert limits.max / 1.1 < np.exp(brinks).max() < limits.max
    assert (np.abs(tiny).min(), vast.max()) == (limits.smallest_normal, limits.max)
    assert (lowest == limits.min).all()


def test_each_broadcast_is_made_on_either_side():
    graph, [feeds] = built("Add-18-float32-square")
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
