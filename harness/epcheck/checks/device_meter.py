"""Finds the one meter by which all checks measure a target's device memory."""

from weakref import WeakKeyDictionary

from epcheck.checks.context import CheckContext
from epcheck.execution.target_worker import TargetWorker
from epcheck.lines import first_line
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import request
from epcheck.records.gpu import DRY_METER, DeviceMeter

_EMPTY_MODEL = '<ir_version: 8, opset_import: ["": 16]> empty (float[1] x) => (float[1] x) {}'
"""It has no node, so no engine is built."""
_FOUND: WeakKeyDictionary[TargetWorker, DeviceMeter] = WeakKeyDictionary()


def meter_of(context: CheckContext) -> DeviceMeter | None:
    """The target's meter, which is looked for once. None if the target has no device memory."""
    if context.dry:
        return DeviceMeter(DRY_METER)
    if "device_memory" not in context.info.offers:
        return None
    target = context.run.target_pool.workers[context.name]
    if target not in _FOUND:
        _FOUND[target] = _find(TargetWorker(target.spec), context.settings.timeouts.build)
    return _FOUND[target]


def _find(worker: TargetWorker, timeout: float) -> DeviceMeter:
    """Has a new process try each meter on buffers of known size, and stops that process."""
    import onnx.parser

    model = onnx.parser.parse_model(_EMPTY_MODEL).SerializeToString()
    try:
        worker.start()
        message = request("worker.gpu_meters.find", model, worker.stack())
        response = worker.ask(message, "load", timeout)
    finally:
        worker.stop()
    if response.failure:
        why = first_line(without_source_locations(response.failure.message))
        return DeviceMeter(why_none=f"no buffer could be allocated to try a meter on ({why})")
    meter: DeviceMeter = response.value
    return meter
