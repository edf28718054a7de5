"""The further sessions that an explanation needs, none of which may build an engine."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from epcheck.corpus.external import external_files
from epcheck.corpus.graph import tensors
from epcheck.corpus.model import Model
from epcheck.records.copies import Copies
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.observations import Trial
from epcheck.runner.native_log import without_source_locations
from epcheck.runner.worker import Exchange, request
from epcheck.trials import evidence
from epcheck.trials.station import Limits, Station

Answer = tuple[bool | None, tuple[bool, ...] | None, tuple[bool, ...] | None]
"""See `worker.graphs.Answer`."""

_QUICK_SECONDS = 10.0
_MOST_BYTES_TO_EDIT = 1 << 30


class NoSessionError(Exception):
    """The message says why not."""


class RefusedError(NoSessionError):
    """ONNX Runtime refused the model or an option, and the worker is none the worse."""


class Files:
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


class Sessions:
    def __init__(self, station: Station, trial: Trial, limits: Limits) -> None:
        self._station, self._trial, self._limits = station, trial, limits

    @property
    def free_to_repeat(self) -> bool:
        """Creating the trial's session again is known to build nothing, or to take little time."""
        load = self._trial.load
        if load is None or not self._station.provider.may_compile:
            return load is not None
        quick = load.seconds < _QUICK_SECONDS if load.builds is None else not load.builds
        return self._trial.cold and quick

    @property
    def compiles(self) -> bool:
        """The provider is one of those known to compile every node that they take."""
        return self._station.provider.may_compile and self._station.provider.name is not None

    def stack(self, extra: Options | None = None) -> Stack:
        station = self._station
        options = station.options(None) | self._trial.derived_options | (extra or {})
        return station.stack(options)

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
            raise RefusedError(without_source_locations(answer.value))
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

    def _ask(self, function: str, *args: object) -> Exchange:
        message = request(f"worker.graphs.{function}", *args)
        answer = self._station.worker.ask(message, "load", self._limits.build)
        if answer.trouble:
            raise NoSessionError(without_source_locations(answer.trouble.message))
        return answer
