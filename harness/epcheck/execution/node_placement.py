"""Asks which nodes of a model a provider takes, by creating a session that is never run."""

import onnx

from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.records.messages import CPU


def operators_taken(
    worker: TargetWorker, timeouts: Timeouts, proto: onnx.ModelProto
) -> dict[str, bool] | None:
    """Each operator type that the provider takes, and whether it takes all of its nodes.

    Returns None if the model doesn't load.
    """
    record = worker.run_session(
        proto.SerializeToString(),
        [],
        worker.options(None),
        timeouts,
        optimize=False,
        suite_case=True,
    )
    if record.failure:
        return None
    written, placement = [node.op_type for node in proto.graph.node], record.placement
    if record.provider == CPU or placement is None:
        return dict.fromkeys(written, True)
    if record.fell_back:
        return {}
    if placement.taken is None:  # an older ONNX Runtime names only the CPU's nodes
        on_cpu = placement.ops.get(CPU, ())
        return {op: op not in on_cpu for op in written if on_cpu.count(op) < written.count(op)}
    taken = (op for provider, ops in placement.taken.items() if provider != CPU for op in ops)
    return {op: op not in placement.taken.get(CPU, ()) for op in taken}
