"""The extra sessions and model files that the analysis of Memcpy nodes needs.

These sessions are only created, never run, and none of them may build an engine.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx

from epcheck.execution import evidence
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.loading.external import external_files
from epcheck.model.graph import respell_standard_domain, tensors
from epcheck.model.types import Model
from epcheck.model.weights import read_structure
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import Response, request
from epcheck.records.copies import Copies
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.observations import SessionRecord

_QUICK_LOAD_SECONDS = 10.0
_MAX_BYTES_TO_EDIT = 1 << 30


class NoSessionError(Exception):
    """A session that the analysis needs could not be created. The message says why."""


class SessionRefusedError(NoSessionError):
    """ONNX Runtime refused the model or an option, and the worker is unharmed."""


class KernelSupport(NamedTuple):
    """Whether a provider takes a one-node model, and which of its tensors are on the host."""

    taken: bool | None = None
    """None if the model is invalid, or could not be tried."""
    inputs_on_host: tuple[bool, ...] | None = None
    """This and `outputs_on_host` are None if this release of ONNX Runtime doesn't report them."""
    outputs_on_host: tuple[bool, ...] | None = None


class ProbeFiles:
    """Loads a model, and writes changed versions of it into `folder`."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self._folder, self._count = model, folder, 0
        self.outline = respell_standard_domain(read_structure(model.path))
        """The model without its large weights."""
        paths = (model.path, *external_files(tensors(self.outline), model.path))
        self.editable = sum(path.stat().st_size for path in paths) <= _MAX_BYTES_TO_EDIT
        """True if the model is small enough to be rewritten with all its weights."""

    def load_with_weights(self) -> onnx.ModelProto:
        return respell_standard_domain(onnx.load(self.model.path, format="protobuf"))

    def new_path(self) -> Path:
        """A path for a model, in a new folder that leaves room for its external data."""
        self._count += 1
        folder = self._folder / str(self._count)
        folder.mkdir()
        return folder / "model.onnx"

    def write(self, proto: onnx.ModelProto) -> Path:
        path = self.new_path()
        path.write_bytes(proto.SerializeToString())
        return path


class ProbeSessions:
    """Creates sessions on a worker, with the options that the session in `record` had."""

    def __init__(self, worker: TargetWorker, record: SessionRecord, timeouts: Timeouts) -> None:
        self._worker, self._record, self._timeouts = worker, record, timeouts

    @property
    def is_cheap_to_repeat(self) -> bool:
        """True if creating the recorded session again is known to build nothing, or to be quick."""
        load = self._record.load
        if load is None:
            return False
        if not self._worker.provider.may_compile:
            return True
        is_cheap = load.seconds < _QUICK_LOAD_SECONDS if load.builds is None else not load.builds
        return self._record.cold and is_cheap

    @property
    def provider_compiles(self) -> bool:
        """True if the provider is known to compile every node that it takes."""
        return self._worker.provider.may_compile and self._worker.provider.name is not None

    def kernel_stack(self, has_partitions: bool) -> Stack:
        """The device's providers on which a node can be tried without compiling it."""
        stack = self._stack()[1:] if has_partitions or self.provider_compiles else self._stack()
        return tuple(entry for entry in stack if entry[0] != CPU)

    def copies(
        self, path: Path, save_as: Path | None = None, extra: Options | None = None
    ) -> Copies | None:
        """The copies in a new session of a model, or None if its log doesn't show them.

        The optimized graph is written to `save_as`. `extra` adds provider options.
        """
        saved = str(save_as) if save_as else None
        response = self._ask("worker.graphs.create", str(path), self._stack(extra), saved)
        if response.value:
            raise SessionRefusedError(without_source_locations(response.value))
        return evidence.copies(response.log)

    def save_unpartitioned(self, path: Path, save_as: Path) -> tuple[str, ...]:
        """Saves the graph as it is before partitioning. Returns the passes that changed it."""
        response = self._ask("worker.graphs.save_unpartitioned", str(path), str(save_as))
        copies = evidence.copies(response.log)
        return copies.log.rewrites if copies else ()

    def try_nodes(self, protos: Sequence[onnx.ModelProto], stack: Stack) -> list[KernelSupport]:
        """Creates a session of each one-node model on the providers in `stack`."""
        if not (protos and stack):
            return [KernelSupport()] * len(protos)
        models = [proto.SerializeToString(deterministic=True) for proto in protos]
        response = self._ask("worker.graphs.offer", models, stack)
        return [KernelSupport(*support) for support in response.value]

    def _stack(self, extra: Options | None = None) -> Stack:
        options = self._worker.options(None) | self._record.derived_options | (extra or {})
        return self._worker.stack(options)

    def _ask(self, function: str, *args: object) -> Response:
        response = self._worker.ask(request(function, *args), "load", self._timeouts.build)
        if response.failure:
            raise NoSessionError(without_source_locations(response.failure.message))
        return response
