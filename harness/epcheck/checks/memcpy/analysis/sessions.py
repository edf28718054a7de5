"""The further sessions that an explanation needs, none of which may build an engine."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from epcheck.execution import evidence
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.loading.external import external_files
from epcheck.model.graph import tensors
from epcheck.model.types import Model
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import Response, request
from epcheck.records.copies import Copies
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.observations import SessionRecord

Answer = tuple[bool | None, tuple[bool, ...] | None, tuple[bool, ...] | None]
"""See `worker.graphs.Answer`."""

_QUICK_SECONDS = 10.0
_MOST_BYTES_TO_EDIT = 1 << 30


class NoSessionError(Exception):
    """The message says why not."""


class SessionRefusedError(NoSessionError):
    """ONNX Runtime refused the model or an option, and the worker is none the worse."""


class ProbeFiles:
    """A model and its changed versions, which last as long as `folder`."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self._folder, self._made = model, folder, 0
        self.outline = onnx.load(model.path, format="protobuf", load_external_data=False)
        """Without the weights that are in other files."""
        self._external = external_files(tensors(self.outline), model.path)
        size = sum(path.stat().st_size for path in (model.path, *self._external))
        self.editable = size <= _MOST_BYTES_TO_EDIT

    def whole(self) -> onnx.ModelProto:
        return onnx.load(self.model.path, format="protobuf")

    def new_path(self) -> Path:
        self._made += 1
        folder = self._folder / str(self._made)
        folder.mkdir()
        return folder / "model.onnx"

    def write(self, proto: onnx.ModelProto) -> Path:
        path = self.new_path()
        path.write_bytes(proto.SerializeToString())
        return path


class ProbeSessions:
    def __init__(self, worker: TargetWorker, record: SessionRecord, timeouts: Timeouts) -> None:
        self._worker, self._record, self._timeouts = worker, record, timeouts

    @property
    def free_to_repeat(self) -> bool:
        """Creating the trial's session again is known to build nothing, or to take little time."""
        load = self._record.load
        if load is None or not self._worker.provider.may_compile:
            return load is not None
        quick = load.seconds < _QUICK_SECONDS if load.builds is None else not load.builds
        return self._record.cold and quick

    @property
    def compiles(self) -> bool:
        """The provider is one of those known to compile every node that they take."""
        return self._worker.provider.may_compile and self._worker.provider.name is not None

    def stack(self, extra: Options | None = None) -> Stack:
        worker = self._worker
        options = worker.options(None) | self._record.derived_options | (extra or {})
        return worker.stack(options)

    def kernel_stack(self, compiled: bool) -> Stack:
        """The device's providers that can be offered a node at no cost."""
        stack = self.stack()[1:] if compiled or self.compiles else self.stack()
        return tuple(entry for entry in stack if entry[0] != CPU)

    def copies(
        self, path: Path, save_as: Path | None = None, extra: Options | None = None
    ) -> Copies | None:
        """Those of a new session. None if its log doesn't tell."""
        answer = self._ask("create", str(path), self.stack(extra), save_as and str(save_as))
        if answer.value:
            raise SessionRefusedError(without_source_locations(answer.value))
        return evidence.copies(answer.log)

    def save_unpartitioned(self, path: Path, save_as: Path) -> tuple[str, ...]:
        """Returns the passes that changed the graph."""
        copies = evidence.copies(self._ask("save_unpartitioned", str(path), str(save_as)).log)
        return copies.log.rewrites if copies else ()

    def offer(self, protos: Sequence[onnx.ModelProto], stack: Stack) -> list[Answer]:
        if not (protos and stack):
            return [(None, None, None)] * len(protos)
        models = [proto.SerializeToString(deterministic=True) for proto in protos]
        answers: list[Answer] = self._ask("offer", models, stack).value
        return answers

    def _ask(self, function: str, *args: object) -> Response:
        message = request(f"worker.graphs.{function}", *args)
        answer = self._worker.ask(message, "load", self._timeouts.build)
        if answer.failure:
            raise NoSessionError(without_source_locations(answer.failure.message))
        return answer
