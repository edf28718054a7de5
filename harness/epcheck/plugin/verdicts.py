"""Translates how a pytest test ended into a verdict, and a result back into pytest's report."""

import re
import tempfile
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from epcheck import shipped
from epcheck.checks.outcomes import CheckFailed, NotChecked, PendingResult
from epcheck.debug_log import LOG
from epcheck.errors import EvaluationError, InputError
from epcheck.lines import ORT_FAULT, first_line
from epcheck.loading.discover import Case
from epcheck.plugin import compat
from epcheck.records.results import Result, Verdict

_PACKAGE = Path(shipped.__file__).parent
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|File too large")


def verdict_of(
    report: pytest.TestReport, call: pytest.CallInfo[Any], pending: PendingResult, test_file: Path
) -> Verdict | None:
    """The verdict on one phase of a test. None for a set-up or teardown that went well."""
    if call.excinfo:
        error = call.excinfo.value
        verdict = _on_epcheck_error(error, test_file) or _on_test_error(error, test_file)
    elif report.failed:  # such as a strict xfail that passed
        verdict = Verdict("fail", report.longreprtext, "invariant", "unknown")
    elif report.when == "call":
        verdict = pending.conclusion()
    else:
        return None
    if verdict.kind in ("error", "crash") or "internal_error" in verdict.metrics:
        return _unless_disk_is_full(verdict)
    return verdict


def _on_epcheck_error(error: BaseException, test_file: Path) -> Verdict | None:
    """An `inconclusive` verdict if epcheck itself failed, which says nothing of the provider."""
    # pytest's own outcomes, such as a skip, don't derive from `Exception`.
    if not isinstance(error, Exception) or isinstance(error, InputError):
        return None
    LOG.debug("the test raised", exc_info=error)
    cause = first_line(str(error))
    if type(error) is EvaluationError:
        return Verdict("inconclusive", cause, metrics={"evaluation_failed": True})
    if not _was_raised_by_epcheck(error, test_file):
        return None
    if isinstance(error, MemoryError):
        text = "epcheck ran out of memory"
        return Verdict("inconclusive", text, metrics={"evaluation_failed": True})
    text = f"a fault in epcheck itself: {type(error).__name__}: {cause}"
    trace = "".join(traceback.format_exception(error))
    return Verdict("inconclusive", text, metrics={"internal_error": trace})


def _was_raised_by_epcheck(error: Exception, test_file: Path) -> bool:
    """True if the innermost frame that is either epcheck's or the test's is epcheck's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(shipped.CASES):
            return not isinstance(error, AssertionError)  # which is how a shipped test fails
        if file.is_relative_to(_PACKAGE):
            return True
        if file == test_file:
            return False
    return False


def _on_test_error(error: BaseException, test_file: Path) -> Verdict:
    """The verdict on an exception that a check or the test raised."""
    if isinstance(error, CheckFailed | NotChecked):
        return error.verdict
    if isinstance(error, InputError):
        return Verdict("fail", str(error), "error", "model", {"bad_input": True})
    if isinstance(error, pytest.skip.Exception):
        return Verdict("not_run", str(error.msg))
    if isinstance(error, AssertionError | pytest.fail.Exception):
        text = str(error).strip() or "an assertion failed"
        return Verdict("fail", text, "invariant", "unknown", _assertion_metrics(error, test_file))
    return Verdict("fail", f"{type(error).__name__}: {error}", "error", "unknown")


def _assertion_metrics(error: BaseException, test_file: Path) -> dict[str, Any]:
    """The failed line of a user's test, by which a baseline tells it from the test's others."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.line for frame in frames if Path(frame.filename) == test_file and frame.line]
    return {"assertion": lines[-1]} if lines and not test_file.is_relative_to(shipped.CASES) else {}


def _unless_disk_is_full(verdict: Verdict) -> Verdict:
    """Turns an error from a full disk into bad input, as no provider is at fault."""
    if not _FULL_DISK.search(f"{verdict.message}\n{verdict.metrics.get('log_tail', '')}"):
        return verdict
    where = f"scratch files go to {tempfile.gettempdir()}, or TMPDIR"
    text = f"a disk is full ({where}): {verdict.message}"
    return Verdict("fail", text, "error", "unknown", {"bad_input": True})


def unless_caught(verdict: Verdict, pending: PendingResult, check: str) -> Verdict:
    """Returns the failure that a test caught before it passed or skipped, or else `verdict`.

    Only a `custom` test may expect a failure.
    """
    if check != "custom" and verdict.status != "fail" and pending.failed_verdict:
        return pending.failed_verdict
    return verdict


def with_model_path(verdict: Verdict, case: Case | None) -> Verdict:
    """Puts the file's path in a message about a bad model, which only knows its case id."""
    if case is None or case.shipped or not verdict.metrics.get("bad_input"):
        return verdict
    name, _, cause = verdict.message.partition(": ")
    return replace(verdict, message=f"{case.path}: {cause}") if name == case.id else verdict


def honour_xfail(result: Result, report: pytest.TestReport) -> Result:
    """Makes a failure a known one if the test is marked `xfail`."""
    reason = compat.xfail_reason(report)
    if result.status == "fail" and reason is not None:
        return replace(result, known=True, baseline=reason or "marked xfail")
    return result


def show_in_report(
    result: Result, verdict: Verdict, report: pytest.TestReport, item: pytest.Item
) -> None:
    """Edits pytest's report to match the result.

    Only a pass is `passed`. A new failure or an error in epcheck is `failed`, a known failure
    or one of ONNX Runtime's own is `xfailed`, and anything else is `skipped`.
    """
    if result.metrics.get("internal_error") or result.metrics.get("evaluation_failed"):
        report.outcome = "failed"
        report.longrepr = result.metrics.get("internal_error") or result.message
        compat.set_xfail_reason(report, None)
    elif result.known or result.ort_fault:
        report.outcome = "skipped"
        reason = result.baseline if result.known else f"{ORT_FAULT}: {first_line(result.message)}"
        compat.set_xfail_reason(report, reason or "")
    elif result.status not in ("pass", "fail"):
        report.outcome = "skipped"
        line = (item.location[1] or 0) + 1
        report.longrepr = (str(item.path), line, f"{result.status}: {result.message}")
        compat.set_xfail_reason(report, None)
    elif result.metrics.get("bad_input"):
        report.longrepr = result.message
    elif result.status == "fail":
        if not report.failed:  # the test itself saw only a fallback
            report.outcome, report.longrepr = "failed", result.message
        if result.message != verdict.message:
            report.longrepr = result.message  # which has gained lines, such as the blame
        if result.metrics.get("log_tail"):
            report.sections.append(("End of the native log", result.metrics["log_tail"]))
