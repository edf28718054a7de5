"""What a run does about a new failure of a model: blames it, and saves it if asked."""

import shlex
import traceback
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epcheck.checks.outcomes import ModelFailure
from epcheck.debug_log import LOG
from epcheck.diagnose.blame import blame
from epcheck.diagnose.rerun_setup import open_rerunner
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.save_failure import folder_for, save
from epcheck.errors import EvaluationError, InputError
from epcheck.option_values import time_allowed
from epcheck.plugin.result_id import ResultId
from epcheck.records.results import Result
from epcheck.results import store
from epcheck.run_context import RunContext

_BLAME_SECONDS = 300.0
_NOT_FOR_REDUCE = ("-k", "--suite", "--edge-seed", "--check", "--max-memcpy", "--max-rebuilds")


class Explainer:
    def __init__(self, run_context: RunContext, given: Mapping[str, Any], folder: Path) -> None:
        self._run_context = run_context
        self._seconds = time_allowed(given, "blame-time", _BLAME_SECONDS)
        self._root = folder / given["save"] if "save" in given else None
        if self._root:
            store.check_writable(self._root)

    def explain(self, result: Result, failure: ModelFailure, identity: ResultId) -> Result:
        if command := _reduce_command(result, identity):
            result = replace(result, metrics=result.metrics | {"reduce": command})
        model = failure.model
        with open_rerunner(
            self._run_context, result.target or "", model, self._seconds, model.fixed
        ) as rerunner:
            # Whatever goes wrong here, the failure itself must still be recorded.
            try:
                result = _blamed(result, rerunner, failure) if self._seconds else result
            except Exception as error:
                LOG.debug("explaining %s raised", result.case, exc_info=True)
                line = f"blame: unknown: the reruns failed: {error!r}"
                result = _with_line(result, line, **_if_internal(error))
            try:
                return _saved(result, rerunner, failure, self._root) if self._root else result
            except Exception as error:
                LOG.debug("explaining %s raised", result.case, exc_info=True)
                return _with_line(result, f"not saved: {error}", **_if_internal(error))


def _if_internal(error: Exception) -> dict[str, str]:
    if isinstance(error, InputError | EvaluationError | OSError | MemoryError):
        return {}
    return {"internal_error": "".join(traceback.format_exception(error))}


def _blamed(result: Result, rerunner: Rerunner, failure: ModelFailure) -> Result:
    finding = blame(rerunner, failure)
    if finding.metrics.get("needs") == "earlier_case":
        rerunner.setting.executor.restart()  # or later cases would fail for the same reason
    return replace(_with_line(result, str(finding), **finding.metrics), blame=finding.blame)


def _saved(result: Result, rerunner: Rerunner, failure: ModelFailure, root: Path) -> Result:
    folder = folder_for(root, result.case, result.target or "", result.check)
    save(rerunner, failure, folder, result.message.splitlines()[1:])
    return replace(result, metrics=result.metrics | {"saved": str(folder)})


def _with_line(result: Result, line: str, **metrics: Any) -> Result:
    return replace(result, message=f"{result.message}\n{line}", metrics=result.metrics | metrics)


def _reduce_command(result: Result, identity: ResultId) -> str | None:
    if identity.model is None or result.repeat is None:
        return None
    words = shlex.split(result.repeat)[2:]
    path = identity.case if identity.shipped else words.pop(0)
    pairs = zip(words[::2], words[1::2], strict=False)
    options = [word for pair in pairs if pair[0] not in _NOT_FOR_REDUCE for word in pair]
    return shlex.join(["epcheck", "reduce", path, *options])
