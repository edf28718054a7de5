"""A provider must run the operators that its vendor declares."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from epcheck.model.written_nodes import WrittenNode
from epcheck.records.messages import CPU
from epcheck.records.results import Result
from epcheck.records.targets import Support

# Other refusals, such as of a new opset, are the runtime's.
_NO_KERNEL = re.compile(r"Could not find an implementation|Provider type for|Failed to find kernel")
# An optimizer may remove these, so that no provider is ever offered them.
_MAY_VANISH = ("Identity", "Dropout", "Cast", "CastLike")
_MOST_NAMED = 5


def judge(
    result: Result, supports: Sequence[Support], read: Callable[[], Sequence[WrittenNode]]
) -> Result:
    """`read` is called only if something was left out."""
    on_cpu = result.metrics.get("nodes", {}).get(CPU, 0)
    refused = result.status == "unsupported" and bool(_NO_KERNEL.search(result.message))
    if result.status in ("fail", "not_run") or not (on_cpu or refused):
        return result
    if not {support.op.rpartition(".")[2] for support in supports}.intersection(result.ops):
        return result
    # Shape arithmetic is kept on the CPU by ONNX Runtime, whatever a provider offers.
    nodes = [node for node in read() if node.role != "constant"]
    promised = [n for n in nodes if n.role != "shape" and any(_covers(s, n) for s in supports)]
    broken = _left_out(result, nodes, promised, refused)
    if not broken:
        return result
    names = list(dict.fromkeys(map(_described, broken)))
    listed = ", ".join(names[:_MOST_NAMED]) + (" and more" if names[_MOST_NAMED:] else "")
    what = "refused" if refused else "left to the CPU"
    if not refused and len({node.op_type for node in broken}) > 1 and not _by_name(result, broken):
        what += ", wholly or in part"
    text = f"declared as supported, but {what}: {listed}{' (seen dry)' * result.dry}"
    return replace(
        result,
        status="fail",
        kind="invariant",
        blame="provider",
        message=f"{text}\n{result.message}",
        metrics=result.metrics
        | {"observed": result.status, "declared_ops": sorted({node.name for node in broken})},
    )


def _left_out(
    result: Result, nodes: Sequence[WrittenNode], promised: list[WrittenNode], refused: bool
) -> list[WrittenNode]:
    all_promised = len(promised) == len(nodes)
    if refused:
        return promised if all_promised else []
    if set(result.metrics["nodes"]) == {CPU}:
        sure = [n for n in promised if n.role == "data" and n.op_type not in _MAY_VANISH]
        return sure or (promised if all_promised else [])
    # The CPU's nodes are known by type only, so those that weren't promised are taken to be these.
    excused = Counter(n.op_type for n in nodes) - Counter(n.op_type for n in promised)
    left = Counter(result.metrics.get("cpu_ops", {})) - excused
    if not all_promised:
        del left["Cast"]  # the runtime adds its own around a CPU node
    # Fused or expanded, a node has another type than it was written with.
    given = _given_to_the_cpu(result).difference(excused)
    named = [n for n in promised if n.op_type in left or n.op_type in given]
    return named or (promised if all_promised else [])


def _given_to_the_cpu(result: Result) -> set[str]:
    """The operators of which it got every node, before its fusions. `parity` records them."""
    places = result.metrics.get("operators", {}).items()
    return {cell.split()[0].rpartition(".")[2] for cell, place in places if place == "cpu"}


def _by_name(result: Result, broken: Sequence[WrittenNode]) -> bool:
    left = result.metrics.get("cpu_ops")
    named = {*(left or ()), *_given_to_the_cpu(result)}
    return not left or all(node.op_type in named for node in broken)


def _covers(support: Support, node: WrittenNode) -> bool:
    in_range = support.first_opset <= node.opset <= (support.last_opset or node.opset)
    typed = not support.dtypes or node.dtypes.issubset(support.dtypes)
    return support.op == node.name and in_range and typed


def _described(node: WrittenNode) -> str:
    return f"{node.name} (opset {node.opset}, {' and '.join(sorted(node.dtypes))})"
