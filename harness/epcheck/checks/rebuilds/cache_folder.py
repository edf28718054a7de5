"""A provider's own cache, used as a deployment uses it: one folder, one model file, many starts."""

import random
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import onnx

from epcheck.execution.engine_cache import EngineFolder
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.loading.external import external_files
from epcheck.model.graph import tensors
from epcheck.model.types import Model, Step
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord

Damage = Literal["truncated", "emptied", "overwritten"]

DAMAGES: dict[Damage, Callable[[bytes], bytes]] = {
    "truncated": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "overwritten": lambda data: random.Random(0).randbytes(len(data)),
}


class CacheFolder:
    def __init__(self, worker: TargetWorker, timeouts: Timeouts, root: Path, glob: str) -> None:
        self._worker, self._timeouts, self._glob = worker, timeouts, glob
        # A provider's key may hold the file's name, which an update of the model leaves alone.
        self._model = root / "deployed" / "model.onnx"
        self._digest: str | None = None
        self.path = root / "engines"
        self.path.mkdir()

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.rglob("*") if path.is_file())

    def engines(self) -> list[Path]:
        return EngineFolder(self.path, self._glob).files()

    def start(self, model: Model, steps: Sequence[Step], extra: Options) -> SessionRecord:
        """One session on the cache, in a new process."""
        self._deploy(model)
        # Neither provider with a dry driver remembers anything that bears on filling a cache.
        if self.files() or not self._worker.spec.dry:
            self._worker.stop()
        engines = EngineFolder(self.path, self._glob)
        engines.take_written()  # what the case itself did to the files
        return self._record(steps, self._worker.options(self.path) | extra, engines)

    def without_cache(self, steps: Sequence[Step], extra: Options) -> SessionRecord:
        """The deployed model again, with nothing to load."""
        return self._record(steps, self._worker.options(None) | extra, None)

    def damage(self, files: Sequence[Path], how: Damage) -> None:
        for path in files:
            path.write_bytes(DAMAGES[how](path.read_bytes()))

    def _record(
        self, steps: Sequence[Step], options: Options, engines: EngineFolder | None
    ) -> SessionRecord:
        feeds = [step.feeds for step in steps]
        return self._worker.run_session(
            str(self._model), feeds, options, self._timeouts, engines=engines
        )

    def _deploy(self, model: Model) -> None:
        if model.digest == self._digest:
            return
        folder = self._model.parent
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        shutil.copyfile(model.path, self._model)
        proto = onnx.load(model.path, load_external_data=False)
        for data in external_files(tensors(proto), model.path):
            copy = folder / data.relative_to(model.path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(data, copy)
        self._digest = model.digest
