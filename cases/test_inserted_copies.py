"""Core suite: ONNX Runtime copies a value once when it crosses between host and device, only then.

In these graphs `OnCpu` stands for an operator that the provider leaves to the CPU.
"""

import pytest

pytestmark = pytest.mark.ep(check="memcpy", needs="device_memory")

CPU = "CPUExecutionProvider"
HEADER = '<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 3, "com.microsoft": 1]>'
# Operators to try as `OnCpu`. Each keeps its input's type and shape, and a vendor may support any.
CANDIDATES = ["ai.onnx.ml.Binarizer", "Hardmax", "ai.onnx.ml.Normalizer", "Mean", "Shrink", "Atanh"]
ISLAND = "g (float[N,4] x) => (float[N,4] y) { a = Relu(x)  b = OnCpu(a)  y = Neg(b) }"

cpu_operator_by_target = {}


def ops_on_cpu(target, graph):
    """The operators that the provider leaves to the CPU. Empty if the graph is not split."""
    placement = target.placement(graph)
    return sorted(placement.ops.get(CPU, ())) if len(placement.nodes) > 1 else []


def find_cpu_only_operator(target, model):
    """The first candidate that runs on the CPU between two nodes of the provider, or None."""
    for op in CANDIDATES:
        if ops_on_cpu(target, model(HEADER + ISLAND.replace("OnCpu", op))) == [op.split(".")[-1]]:
            return op
    return None


def cpu_only_operator(target, model):
    """The operator for `OnCpu`, which is searched for once per target. Skips if there is none."""
    if target.name not in cpu_operator_by_target:
        cpu_operator_by_target[target.name] = find_cpu_only_operator(target, model)
    if cpu_operator_by_target[target.name] is None:
        pytest.skip("no operator makes a CPU island here")
    return cpu_operator_by_target[target.name]


def checked_copies(target, graph):
    """The inserted copies, after checking them against the predicted ones. Skips without those."""
    report = target.explain_copies(graph)
    if report.prediction is None:
        pytest.skip("; ".join(report.gaps))
    return [explained.copy for explained in report.copies]


@pytest.fixture
def copies_of(target, model):
    """Gives a function from a graph's text to its copies, as sorted (direction, tensor) pairs."""

    def copies(text):
        op = cpu_only_operator(target, model) if "OnCpu" in text else ""
        graph = model(HEADER + text.replace("OnCpu", op))
        if ops_on_cpu(target, graph) != [op.split(".")[-1]] * text.count("OnCpu"):
            pytest.skip("the provider splits the graph in another way than the case needs")
        return sorted((copy.direction, copy.tensor) for copy in checked_copies(target, graph))

    return copies


def test_graph_on_the_device_has_no_copy(copies_of):
    assert copies_of("g (float[N,4] x) => (float[N,4] y) { a = Relu(x)  y = Neg(a) }") == []


def test_cpu_island_costs_one_copy_each_way(copies_of):
    assert copies_of(ISLAND) == [("from_host", "b"), ("to_host", "a")]


def test_value_is_copied_once_for_all_its_consumers(copies_of):
    graph = """g (float[N,4] x) => (float[N,4] y, float[N,4] z, float[N,4] v) {
        a = OnCpu(x)  y = Neg(a)  z = Abs(a)  v = Exp(a)
    }"""
    assert copies_of(graph) == [("from_host", "a")]


def test_input_is_copied_only_if_both_sides_read_it(copies_of):
    graph = """g (float[N,4] both, float[N,4] device, float[N,4] host)
        => (float[N,4] y, float[N,4] z, float[N,4] v) {
        y = Add(both, device)  z = OnCpu(both)  v = OnCpu(host)
    }"""
    assert copies_of(graph) == [("from_host", "both")]


def test_shared_initializer_is_duplicated_not_copied(copies_of):
    # As an input too, it can be overridden, so the optimizer can't fold OnCpu(w) away.
    graph = """g (float[N,4] x, float[1,4] w) => (float[N,4] y, float[1,4] z)
        <float[1,4] w = {1, 2, 3, 4}> {
        y = Add(x, w)  z = OnCpu(w)
    }"""
    assert copies_of(graph) == []


CONTROL_FLOW = {
    "if": """y = If(go) <
        then_branch = taken () => (float[2,4] out) { BODY },
        else_branch = other () => (float[2,4] same) { same = Abs(x) }>""",
    "loop": """y = Loop(trips, go, x) <
        body = step (int64 i, bool more, float[2,4] last) => (bool more, float[2,4] out)
        { BODY }>""",
    "scan": """y = Scan(x, x) <num_scan_inputs = 1,
        body = step (float[2,4] last, float[4] row) => (float[2,4] out) { BODY }>""",
}


@pytest.mark.parametrize("kind", CONTROL_FLOW)
def test_outer_value_is_copied_inside_if_both_sides_read_it_there(target, model, kind):
    body = "p = OnCpu(both)  q = OnCpu(host)  r = Add(p, q)  s = Add(r, both)  out = Mul(s, device)"
    text = f"""g (float[2,4] x, bool go, int64 trips) => (float[2,4] y) {{
        both = Relu(x)  host = Neg(x)  device = Exp(x)
        {CONTROL_FLOW[kind].replace("BODY", body)}
    }}"""
    graph = model(HEADER + text.replace("OnCpu", cpu_only_operator(target, model)))
    if {"Add", "Mul"} & set(ops_on_cpu(target, graph)):
        pytest.skip("the provider takes no node of this subgraph")
    copies = checked_copies(target, graph)
    assert sorted(copy.tensor for copy in copies if copy.scope) == ["both", "p", "q"]
    assert not [copy for copy in copies if copy.tensor in ("host", "device")]


def test_kernel_may_want_an_input_on_the_host(copies_of):
    graph = """g (float[N,4] x, float[2] f) => (float[A,B] y) {
        h = Neg(f)  s = Cast<to = 7>(h)  y = Reshape(x, s)
    }"""
    # A kernel reads the shape on the host, and an engine on the device. The prediction knows which.
    assert copies_of(graph) in ([("to_host", "s")], [])


def test_shape_passes_from_kernel_to_kernel_without_a_copy(copies_of):
    graph = """g (float[N,4] x, float[M] flat) => (float[N,4] y) {
        a = Relu(x)  s = Shape(a)  y = Reshape(flat, s)
    }"""
    assert copies_of(graph) == []


def test_providers_of_one_device_are_one_side(copies_of):
    # TensorRT leaves this operator to CUDA, and takes its neighbours.
    graph = """g (float[N,4] x) => (float[N,4] y) {
        a = Relu(x)  b = com.microsoft.QuickGelu(a)  y = Neg(b)
    }"""
    assert copies_of(graph) == []
