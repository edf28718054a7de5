"""Whether ONNX Runtime would capture a session as a CUDA graph."""

from collections import Counter
from collections.abc import Iterable, Sequence

from epcheck.providers.cuda import CUDA
from epcheck.providers.tensorrt import TENSORRT
from epcheck.records.copies import Capture, Copies, ExplainedCopy, PlacedGraph
from epcheck.records.messages import CPU

SWITCHES = {CUDA: {"enable_cuda_graph": "1"}, TENSORRT: {"trt_cuda_graph_enable": "True"}}
"""The providers that can capture, and the option that makes them."""

CONTROL_FLOW = ("If", "Loop", "Scan")
_SIZED_BY_VALUES = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


def foresee(
    provider: str,
    graph: PlacedGraph,
    copies: Copies,
    explained: Sequence[ExplainedCopy],
    dynamic: bool,
) -> Capture:
    """`graph` holds a compiled partition's nodes, under the provider that compiled them."""
    blockers, caveats = [], []
    if control := [node.op for node in graph.nodes if node.op in CONTROL_FLOW]:
        blockers.append(f"control flow ({_tally(control)})")
    # These wait for the device to learn the size, which a stream can't do while it is captured.
    if sized := [n.op for n in graph.nodes if n.op in _SIZED_BY_VALUES and n.provider != CPU]:
        blockers.append(f"outputs whose size depends on values ({_tally(sized)})")
    if copies.total:
        ops = [each.cause.op for each in explained if each.cause.op]
        blockers.append(f"{copies.total} Memcpy node(s)" + (f" ({_tally(ops)})" if ops else ""))
    left = [node.op for node in graph.nodes if node.provider not in (CPU, provider, None)]
    if provider == TENSORRT and left:
        blockers.append(f"nodes that TensorRT leaves to CUDA ({_tally(left)})")
    if not any(node.provider != CPU for node in graph.nodes):
        blockers.append("no node is on the device")
    if blockers:
        return Capture(tuple(blockers))
    if computing := _computing_on_cpu(graph):
        caveats.append(f"a replay skips the nodes on the CPU ({_tally(computing)})")
    if frozen := _inputs_read_on_the_host(graph):
        caveats.append(f"a replay ignores new values of inputs read on the host ({_tally(frozen)})")
    if dynamic:
        caveats.append("a capture serves one set of input shapes")
    return Capture(caveats=tuple(caveats))


def _computing_on_cpu(graph: PlacedGraph) -> list[str]:
    """Shapes are fixed once captured, so arithmetic on them needn't be repeated."""
    fixed, computing = set(graph.constants), []
    for node in graph.nodes:
        if node.op in ("Shape", "Size") or all(port.tensor in fixed for port in node.reads):
            fixed.update(port.tensor for port in node.writes)
        elif node.provider == CPU:
            computing.append(node.op)
    return computing


def _inputs_read_on_the_host(graph: PlacedGraph) -> list[str]:
    """A kernel takes such a value as a launch argument, which the capture records."""
    made = graph.constants | {port.tensor for node in graph.nodes for port in node.writes}
    kernels = [node for node in graph.nodes if node.provider != CPU]
    ports = (port for node in kernels for port in node.reads)
    return [port.tensor for port in ports if port.memory == "host" and port.tensor not in made]


def _tally(ops: Iterable[str]) -> str:
    counted = Counter(ops).most_common()
    return ", ".join(op for op, _ in counted[:4]) + (", ..." if counted[4:] else "")
