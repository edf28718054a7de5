"""Lowers a suite case's opset and IR version to the newest that a target's ONNX Runtime loads."""

import functools
from dataclasses import replace
from pathlib import Path

import onnx

from epcheck.execution.record_builder import trivial_model
from epcheck.execution.target_worker import TargetWorker
from epcheck.model.files import store_model
from epcheck.model.opsets import restamp
from epcheck.model.types import Model
from epcheck.processes.worker import START_SECONDS, request

_OLD_IR, _OLD_OPSET = 7, 13
"""The IR version and opset that every supported release loads."""


class OpsetLowering:
    """Adapts models to one worker's ONNX Runtime. Lowered copies are saved under `scratch`."""

    def __init__(self, worker: TargetWorker, scratch: Path) -> None:
        self._worker, self._scratch = worker, scratch
        self._last: tuple[Model, Model] | None = None

    def obstacle(self, model: Model) -> str | None:
        """Why the model is too new for the target even after lowering, or None if it isn't."""
        stamp = model.stamp
        if stamp is None or stamp.needed <= _OLD_OPSET:
            return None
        if (newest := self.newest[1]) is None or stamp.needed <= newest:
            return None
        return (
            f"too new for this ONNX Runtime, which loads up to opset {newest}; "
            f"its {stamp.needed_by} is that of opset {stamp.needed}"
        )

    def fit(self, model: Model) -> Model:
        """The model, or a copy with lower versions if the target needs that and it is possible.

        Repeated calls for a model return the same object, so that its checks share a session.
        """
        stamp = model.stamp
        if stamp is None or (stamp.ir_version <= _OLD_IR and stamp.opset <= _OLD_OPSET):
            return model
        ir_version = min(stamp.ir_version, self.newest[0] or stamp.ir_version)
        opset = min(stamp.opset, self.newest[1] or stamp.opset)
        if (ir_version, opset) == (stamp.ir_version, stamp.opset) or opset < stamp.needed:
            return model
        if self._last is None or self._last[0] is not model:
            proto = onnx.ModelProto.FromString(model.path.read_bytes())
            restamp(proto, ir_version, opset)
            path, digest = store_model(proto.SerializeToString(deterministic=True), self._scratch)
            lower = stamp._replace(ir_version=ir_version, opset=opset)
            self._last = model, replace(model, path=path, digest=digest, stamp=lower)
        return self._last[1]

    @functools.cached_property
    def newest(self) -> tuple[int | None, int | None]:
        """The newest IR version and opset that load. They are tried, as no API gives them."""
        irs = range(onnx.IR_VERSION, _OLD_IR - 1, -1)
        opsets = range(onnx.defs.onnx_opset_version(), _OLD_OPSET - 1, -1)
        by_ir = {ir: trivial_model(ir, _OLD_OPSET) for ir in irs}
        by_opset = {opset: trivial_model(_OLD_IR, opset) for opset in opsets}
        return self._first_that_loads(by_ir), self._first_that_loads(by_opset)

    def _first_that_loads(self, models: dict[int, bytes]) -> int | None:
        """The key of the first model that the worker can load."""
        message = request("worker.graphs.first_that_loads", list(models.values()))
        index: int | None = self._worker.ask(message, "call", START_SECONDS).value
        return None if index is None else list(models)[index]
