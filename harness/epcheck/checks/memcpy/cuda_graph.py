"""Predicts whether ONNX Runtime can capture a session as a CUDA graph, and replay it correctly."""

from collections import Counter
from collections.abc import Iterable, Sequence

from epcheck.providers.cuda import CUDA
from epcheck.providers.tensorrt import TENSORRT
from epcheck.records.copies import Capture, Copies, ExplainedCopy, PlacedGraph
from epcheck.records.messages import CPU

CAPTURE_OPTIONS = {CUDA: {"enable_cuda_graph": "1"}, TENSORRT: {"trt_cuda_graph_enable": "True"}}
"""The providers that can capture, each with the option that turns it on."""

CONTROL_FLOW = ("If", "Loop", "Scan")
_SIZED_BY_VALUES = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_MAX_NAMES = 4


def predict_capture(
    provider: str,
    graph: PlacedGraph,
    copies: Copies,
    explained: Sequence[ExplainedCopy],
    dynamic: bool,
) -> Capture:
    """What blocks a capture, or else what a replay would get wrong.

    `graph` has the nodes of each compiled partition, under the provider that compiled them.
    """
    blockers, caveats = [], []
    on_device = [node for node in graph.nodes if node.provider != CPU]
    if control := [node.op for node in graph.nodes if node.op in CONTROL_FLOW]:
        blockers.append(f"control flow ({_commonest(control)})")
    # These wait for the device to learn the size, which a stream can't do while it is captured.
    if sized := [node.op for node in on_device if node.op in _SIZED_BY_VALUES]:
        blockers.append(f"outputs whose size depends on values ({_commonest(sized)})")
    if copies.total:
        ops = [each.cause.op for each in explained if each.cause.op]
        blockers.append(f"{copies.total} Memcpy node(s)" + (f" ({_commonest(ops)})" if ops else ""))
    on_others = [node.op for node in on_device if node.provider not in (provider, None)]
    if provider == TENSORRT and on_others:
        blockers.append(f"nodes that TensorRT leaves to CUDA ({_commonest(on_others)})")
    if not on_device:
        blockers.append("no node is on the device")
    if blockers:
        return Capture(tuple(blockers))
    if skipped := _cpu_ops_on_data(graph):
        caveats.append(f"a replay skips the nodes on the CPU ({_commonest(skipped)})")
    if inputs := _inputs_read_on_the_host(graph):
        caveats.append(
            f"a replay ignores new values of inputs read on the host ({_commonest(inputs)})"
        )
    if dynamic:
        caveats.append("a capture works for only one set of input shapes")
    return Capture(caveats=tuple(caveats))


def _cpu_ops_on_data(graph: PlacedGraph) -> list[str]:
    """The operators on the CPU that depend on more than shapes and constants.

    Shapes are fixed once captured, so a replay may skip arithmetic on them.
    """
    fixed = set(graph.constants)
    ops = []
    for node in graph.nodes:
        if node.op in ("Shape", "Size") or all(port.tensor in fixed for port in node.reads):
            fixed.update(port.tensor for port in node.writes)
        elif node.provider == CPU:
            ops.append(node.op)
    return ops


def _inputs_read_on_the_host(graph: PlacedGraph) -> list[str]:
    """The graph inputs that a device kernel takes as launch arguments, which a capture records."""
    inner = graph.constants | {port.tensor for node in graph.nodes for port in node.writes}
    on_device = [node for node in graph.nodes if node.provider != CPU]
    ports = (port for node in on_device for port in node.reads)
    return [port.tensor for port in ports if port.memory == "host" and port.tensor not in inner]


def _commonest(names: Iterable[str]) -> str:
    """Lists the few names that occur most often."""
    ranked = [name for name, _ in Counter(names).most_common()]
    text = ", ".join(ranked[:_MAX_NAMES])
    return f"{text}, ..." if len(ranked) > _MAX_NAMES else text
