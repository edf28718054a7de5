"""Fits a suite's case to the newest opset that a target's ONNX Runtime loads."""

import functools
from dataclasses import replace
from pathlib import Path

import onnx

from epcheck.execution.target_worker import TargetWorker
from epcheck.model.files import store_model
from epcheck.model.opsets import restamp
from epcheck.model.types import Model
from epcheck.processes.worker import START_SECONDS, request

_OLD_IR, _OLD_OPSET = 7, 13


class OpsetLowering:
    def __init__(self, worker: TargetWorker, scratch: Path) -> None:
        self._worker, self._scratch = worker, scratch
        self._last: tuple[Model, Model] | None = None

    def obstacle(self, model: Model) -> str | None:
        """Why the target can't be given the model at all."""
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
        """The same model gets the same object, so that its checks share a session."""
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
        """The IR version and opset. They are tried, since a build doesn't tell them."""
        irs = {ir: _probe(ir, _OLD_OPSET) for ir in range(onnx.IR_VERSION, _OLD_IR - 1, -1)}
        newest = onnx.defs.onnx_opset_version()
        opsets = {opset: _probe(_OLD_IR, opset) for opset in range(newest, _OLD_OPSET - 1, -1)}
        return self._first_that_loads(irs), self._first_that_loads(opsets)

    def _first_that_loads(self, models: dict[int, bytes]) -> int | None:
        message = request("worker.formats.first_that_loads", list(models.values()))
        index: int | None = self._worker.ask(message, "call", START_SECONDS).value
        return None if index is None else list(models)[index]


def _probe(ir_version: int, opset: int) -> bytes:
    """`Not` has had one version since the first opset, so every build has its kernel."""
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    proto = onnx.parser.parse_model(f"{header} probe (bool[1] x) => (bool[1] y) {{ y = Not(x) }}")
    return bytes(proto.SerializeToString())
