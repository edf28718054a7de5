"""Fails a result if the provider didn't run an operator that its vendor declares as supported."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from epcheck.model.written_nodes import WrittenNode
from epcheck.records.messages import CPU
from epcheck.records.observations import CAST_WITHOUT_KERNEL
from epcheck.records.results import Result
from epcheck.records.targets import Support

# Other refusals, such as of a new opset, are the runtime's.
_NO_KERNEL = re.compile(
    "Could not find an implementation|Provider type for|Failed to find kernel"
    f"|{CAST_WITHOUT_KERNEL}"
)
# An optimizer may remove these, so that no provider ever sees them.
_MAY_VANISH = ("Identity", "Dropout", "Cast", "CastLike")
_MAX_NAMED = 5


def judge(
    result: Result, supports: Sequence[Support], read: Callable[[], Sequence[WrittenNode]]
) -> Result:
    """Fails a result if a node that `supports` covers was refused, or left to the CPU.

    `read` returns the model's nodes. It is called only if the provider left something out.
    """
    on_cpu = result.metrics.get("nodes", {}).get(CPU, 0)
    refused = result.status == "unsupported" and bool(_NO_KERNEL.search(result.message))
    if result.status in ("fail", "not_run") or not (on_cpu or refused):
        return result
    if not {support.op.rpartition(".")[2] for support in supports}.intersection(result.ops):
        return result
    # Shape arithmetic is kept on the CPU by ONNX Runtime, whatever a provider supports.
    nodes = [node for node in read() if node.role != "constant"]
    declared = [n for n in nodes if n.role != "shape" and any(_covers(s, n) for s in supports)]
    left_out = _left_out(result, nodes, declared, refused)
    if not left_out:
        return result
    names = list(dict.fromkeys(map(_describe, left_out)))
    listed = ", ".join(names[:_MAX_NAMED])
    if len(names) > _MAX_NAMED:
        listed += " and more"
    if result.dry:
        listed += " (seen dry)"
    what = "refused" if refused else "left to the CPU"
    if (
        not refused
        and len({node.op_type for node in left_out}) > 1
        and not _all_identified(result, left_out)
    ):
        what += ", wholly or in part"
    text = f"declared as supported, but {what}: {listed}"
    return replace(
        result,
        status="fail",
        kind="invariant",
        blame="provider",
        message=f"{text}\n{result.message}",
        metrics=result.metrics
        | {"observed": result.status, "declared_ops": sorted({node.name for node in left_out})},
    )


def _left_out(
    result: Result, nodes: Sequence[WrittenNode], declared: list[WrittenNode], refused: bool
) -> list[WrittenNode]:
    """The declared nodes that the provider can be shown not to have run."""
    all_declared = len(declared) == len(nodes)
    if refused:
        return declared if all_declared else []
    if set(result.metrics["nodes"]) == {CPU}:
        certain = [n for n in declared if n.role == "data" and n.op_type not in _MAY_VANISH]
        return certain or (declared if all_declared else [])
    # The CPU's nodes are known by type only, so undeclared nodes are taken to account for them.
    undeclared = Counter(n.op_type for n in nodes) - Counter(n.op_type for n in declared)
    left = Counter(result.metrics.get("cpu_ops", {})) - undeclared
    if not all_declared:
        del left["Cast"]  # the runtime adds its own around a CPU node
    # Fused or expanded, a node has another type than it was written with.
    given = _given_to_the_cpu(result).difference(undeclared)
    named = [n for n in declared if n.op_type in left or n.op_type in given]
    return named or (declared if all_declared else [])


def _given_to_the_cpu(result: Result) -> set[str]:
    """The operators of which the CPU got every node before fusing any, as `parity` records."""
    places = result.metrics.get("operators", {}).items()
    return {cell.split()[0].rpartition(".")[2] for cell, place in places if place == "cpu"}


def _all_identified(result: Result, left_out: Sequence[WrittenNode]) -> bool:
    """True unless the CPU's operators are listed and some node's type is not among them."""
    left = result.metrics.get("cpu_ops")
    named = {*(left or ()), *_given_to_the_cpu(result)}
    return not left or all(node.op_type in named for node in left_out)


def _covers(support: Support, node: WrittenNode) -> bool:
    in_range = support.first_opset <= node.opset <= (support.last_opset or node.opset)
    typed = not support.dtypes or node.dtypes.issubset(support.dtypes)
    return support.op == node.name and in_range and typed


def _describe(node: WrittenNode) -> str:
    return f"{node.name} (opset {node.opset}, {' and '.join(sorted(node.dtypes))})"
