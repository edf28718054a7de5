"""Runs sessions on a provider's engine cache as a deployment does, and defines damage to it."""

import random
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from epcheck.execution.engine_cache import EngineFolder
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.loading.external import copy_model
from epcheck.model.types import Model, Step
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord

Damage = Literal["truncated", "emptied", "overwritten"]

DAMAGES: dict[Damage, Callable[[bytes], bytes]] = {
    "truncated": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "overwritten": lambda data: random.Random(0).randbytes(len(data)),
}
"""For each kind of damage, the function that makes a file's new contents from its old."""


class CacheFolder:
    """One cache folder and one model file under `root`, on which many processes start.

    `glob` matches the cache's engine files.
    """

    def __init__(self, worker: TargetWorker, timeouts: Timeouts, root: Path, glob: str) -> None:
        self._worker, self._timeouts, self._glob = worker, timeouts, glob
        # Every model gets this path, as in an update: a provider's cache key may hold the name.
        self._model_path = root / "deployed" / "model.onnx"
        self._digest: str | None = None
        self.path = root / "engines"
        self.path.mkdir()

    def files(self) -> list[Path]:
        return sorted(path for path in self.path.rglob("*") if path.is_file())

    def engines(self) -> list[Path]:
        return EngineFolder(self.path, self._glob).files()

    def start(self, model: Model, steps: Sequence[Step], extra: Options) -> SessionRecord:
        """Runs one session on the cache in a new process, with the `extra` provider options."""
        self._deploy(model)
        # A dry worker can fill an empty cache without a restart, because its providers keep no
        # engine from one session to the next.
        if self.files() or not self._worker.spec.dry:
            self._worker.stop()
        engines = EngineFolder(self.path, self._glob)
        engines.take_written()  # so that files which the test changed don't count as builds
        return self._run_session(steps, self._worker.options(self.path) | extra, engines)

    def without_cache(self, steps: Sequence[Step], extra: Options) -> SessionRecord:
        """Runs the last model again, with no cache to load an engine from."""
        return self._run_session(steps, self._worker.options(None) | extra, None)

    def _run_session(
        self, steps: Sequence[Step], options: Options, engines: EngineFolder | None
    ) -> SessionRecord:
        feeds = [step.feeds for step in steps]
        return self._worker.run_session(
            str(self._model_path), feeds, options, self._timeouts, engines=engines
        )

    def _deploy(self, model: Model) -> None:
        """Copies the model and its external data over the last model, unless it is the same."""
        if model.digest == self._digest:
            return
        shutil.rmtree(self._model_path.parent, ignore_errors=True)
        self._model_path = self._model_path.with_suffix(".ort" if model.ort_path else ".onnx")
        copy_model(model, self._model_path)
        self._digest = model.digest
