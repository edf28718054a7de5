"""Asks which nodes of a model a provider takes, by creating a session that is never run."""

import onnx

from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.records.messages import CPU


def operators_taken(
    worker: TargetWorker, timeouts: Timeouts, proto: onnx.ModelProto
) -> set[str] | None:
    """The operator types of which the provider takes a node. None if the model doesn't load."""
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
    ops, placement = {node.op_type for node in proto.graph.node}, record.placement
    if record.provider == CPU or placement is None:
        return ops
    if placement.taken is not None:
        return {
            op for provider, taken in placement.taken.items() if provider != CPU for op in taken
        }
    # An older ONNX Runtime names only the CPU's nodes.
    return set() if record.fell_back else ops - set(placement.ops.get(CPU, ()))
