"""Follows up a model's new failure: reruns it to find the blame, and saves it under `--save`."""

import time
import traceback
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from epcheck.checks.outcomes import ModelFailure
from epcheck.debug_log import LOG
from epcheck.diagnose import ort_faults
from epcheck.diagnose.blame import BlameResult, blame
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.save_failure import folder_for, save
from epcheck.diagnose.smallest_graph import can_shrink, describe, smallest_graph
from epcheck.diagnose.wrong_nodes import FaultyNodes, trace
from epcheck.errors import EvaluationError, InputError
from epcheck.option_values import time_allowed
from epcheck.plugin.result_id import ResultId
from epcheck.processes import command_lines
from epcheck.records.results import Result
from epcheck.results import store
from epcheck.run_context import RunContext

_BLAME_SECONDS = 300.0
_SHARES_OF_SHRINKING = 15
"""A target's random graphs are shrunk for `--blame-time` in all, and each for one share of it."""
_NOT_FOR_REDUCE = (
    *("-k", "--suite", "--edge-seed", "--random-seed"),
    *("--check", "--max-memcpy", "--max-rebuilds"),
)


class Explainer:
    """Adds the blame, the saved folder and an `epcheck reduce` command to failed results."""

    def __init__(self, run_context: RunContext, given: Mapping[str, Any], folder: Path) -> None:
        self._run_context = run_context
        self._seconds = time_allowed(given, "blame-time", _BLAME_SECONDS)
        self._seconds_shrinking: dict[str | None, float] = defaultdict(float)
        self._save_folder = folder / given["save"] if "save" in given else None
        if self._save_folder:
            store.check_writable(self._save_folder)

    def explain(
        self, result: Result, failure: ModelFailure, result_id: ResultId, may_be_ort_fault: bool
    ) -> Result:
        """Returns the explained result. If explaining raises, that only adds a line to it."""
        if command := _reduce_command(result, result_id):
            result = replace(result, metrics=result.metrics | {"reduce": command})
        model = failure.model
        with Rerunner(
            self._run_context, result.target or "", model, self._seconds, model.fixed
        ) as rerunner:
            try:
                if self._seconds:
                    blamed = blame(rerunner, failure)
                    result = _with_blame(result, rerunner, blamed)
                    if result_id.model and result_id.model.per_target:
                        result = self._with_smallest_graph(result, rerunner, failure, blamed)
                    if result_id.shipped:
                        result = _traced(result, rerunner, failure, may_be_ort_fault)
                elif may_be_ort_fault:
                    result = ort_faults.without_reruns(result, failure)
            except Exception as error:
                result = _with_error(result, f"blame: unknown: the reruns failed: {error!r}", error)
            try:
                if self._save_folder and result.newly_failed:
                    result = _save(result, rerunner, failure, self._save_folder)
            except Exception as error:
                result = _with_error(result, f"not saved: {error}", error)
        return result

    def _with_smallest_graph(
        self, result: Result, rerunner: Rerunner, failure: ModelFailure, blamed: BlameResult
    ) -> Result:
        """Shrinks a random graph, unless the target's time for that is spent."""
        left = self._seconds - self._seconds_shrinking[result.target]
        if left <= 0 or not can_shrink(blamed) or blamed.metrics.get("needs") == "earlier_case":
            return result
        started = time.monotonic()
        rerunner = rerunner.within(min(left, self._seconds / _SHARES_OF_SHRINKING))
        smallest = smallest_graph(rerunner, failure, blamed)
        self._seconds_shrinking[result.target] += time.monotonic() - started
        return _with_line(result, *describe(smallest, failure.output))


def _with_blame(result: Result, rerunner: Rerunner, finding: BlameResult) -> Result:
    if finding.metrics.get("needs") == "earlier_case":
        rerunner.executor.restart()  # or later cases would fail for the same reason
    return replace(_with_line(result, str(finding), finding.metrics), blame=finding.blame)


def _traced(
    result: Result, rerunner: Rerunner, failure: ModelFailure, may_be_ort_fault: bool
) -> Result:
    """Adds the operators at fault to a shipped case's failure, and marks it if it is ORT's own."""
    faulty = trace(rerunner, failure)
    if not faulty.operators and "smallest" in result.metrics:
        faulty = FaultyNodes(tuple(result.metrics.get("subjects", ())))
    if faulty.operators and len(failure.model.ops) > 1:
        result = replace(result, metrics=result.metrics | {"wrong_ops": list(faulty.operators)})
    if may_be_ort_fault:
        return ort_faults.after_reruns(result, failure, rerunner, faulty)
    return result


def _save(result: Result, rerunner: Rerunner, failure: ModelFailure, root: Path) -> Result:
    """Saves the failure as a test folder under `root`, and names that folder in the result."""
    folder = folder_for(root, result.case, result.target or "", result.check)
    save(rerunner, failure, folder, result.message.splitlines()[1:])
    return replace(result, metrics=result.metrics | {"saved": str(folder)})


def _with_error(result: Result, line: str, error: Exception) -> Result:
    """Adds a line about an exception, and its traceback if it is a bug in epcheck."""
    LOG.debug("explaining %s raised", result.case, exc_info=error)
    if isinstance(error, InputError | EvaluationError | OSError | MemoryError):
        return _with_line(result, line, {})
    return _with_line(result, line, {"internal_error": "".join(traceback.format_exception(error))})


def _with_line(result: Result, line: str, metrics: Mapping[str, Any]) -> Result:
    return replace(
        result, message=f"{result.message}\n{line}", metrics={**result.metrics, **metrics}
    )


def _reduce_command(result: Result, result_id: ResultId) -> str | None:
    """Rewrites the `epcheck run` command that repeats a model's failure as `epcheck reduce`."""
    if result_id.model is None or result.repeat is None:
        return None
    words = command_lines.split(result.repeat)[2:]
    command = ["epcheck", "reduce", result_id.case if result_id.shipped else words.pop(0)]
    for flag, value in zip(words[::2], words[1::2], strict=False):
        if flag not in _NOT_FOR_REDUCE:
            command += [flag, value]
    return command_lines.join(command)
