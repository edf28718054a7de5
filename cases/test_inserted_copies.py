"""ONNX Runtime copies a value once when it crosses between host and device, and only then."""

import pytest

pytestmark = pytest.mark.ep(check="memcpy", needs="device_memory")

CPU = "CPUExecutionProvider"


def require_on_cpu(target, graph, ops):
    placed = target.placement(graph)
    if sorted(placed.ops.get(CPU, ())) != ops:
        pytest.skip("the provider splits the graph in another way than the case needs")


def test_graph_on_the_device_has_no_copy(target, model):
    graph = model("all_gpu")
    require_on_cpu(target, graph, [])
    assert target.copies(graph).total == 0


def test_cpu_island_costs_one_copy_each_way(target, model):
    graph = model("cpu_island")
    require_on_cpu(target, graph, ["Hardmax"])
    copies = target.copies(graph)
    assert (copies.to_host, copies.from_host) == (1, 1)


def test_value_is_copied_once_for_all_its_consumers(target, model):
    graph = model("fanout_to_gpu")
    require_on_cpu(target, graph, ["Hardmax"])
    copies = target.copies(graph)
    assert (copies.to_host, copies.from_host) == (0, 1)
