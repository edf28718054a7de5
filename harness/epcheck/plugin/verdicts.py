"""Between pytest's outcomes and epcheck's verdicts."""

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
from epcheck.loading.discover import Case
from epcheck.records.results import Result, Verdict

_PACKAGE = Path(shipped.__file__).parent
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|File too large")


def verdict_of(
    report: pytest.TestReport, call: pytest.CallInfo[Any], pending: PendingResult, test_file: Path
) -> Verdict | None:
    """None for a set-up or teardown that went well."""
    error = call.excinfo.value if call.excinfo else None
    verdict = _of_own_failure(error, test_file) or _verdict_of(report, call, pending, test_file)
    if verdict and (verdict.kind in ("error", "crash") or "internal_error" in verdict.metrics):
        return _unless_disk_is_full(verdict)
    return verdict


def _of_own_failure(error: BaseException | None, test_file: Path) -> Verdict | None:
    """What goes wrong in epcheck says nothing of the provider."""
    # pytest's own outcomes, such as a skip, are no Exceptions.
    if not isinstance(error, Exception) or isinstance(error, InputError):
        return None
    LOG.debug("the test raised", exc_info=error)
    cause = str(error).partition("\n")[0]
    if type(error) is EvaluationError:
        return Verdict("inconclusive", cause, metrics={"evaluation_failed": True})
    if not _was_raised_by_epcheck(error, test_file):
        return None
    if isinstance(error, MemoryError):
        return Verdict(
            "inconclusive", "epcheck ran out of memory", metrics={"evaluation_failed": True}
        )
    text = f"a fault in epcheck itself: {type(error).__name__}: {cause}"
    trace = "".join(traceback.format_exception(error))
    return Verdict("inconclusive", text, metrics={"internal_error": trace})


def _was_raised_by_epcheck(error: Exception, test_file: Path) -> bool:
    """The innermost frame that is epcheck's or the test's decides. Libraries' frames don't."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(shipped.CASES):
            return not isinstance(error, AssertionError)  # which is how a case fails
        if file.is_relative_to(_PACKAGE):
            return True
        if file == test_file:
            return False
    return False


def _unless_disk_is_full(verdict: Verdict) -> Verdict:
    """Whoever met it, the harness or a provider that writes an engine, is not at fault."""
    if not _FULL_DISK.search(f"{verdict.message}\n{verdict.metrics.get('log_tail', '')}"):
        return verdict
    where = f"scratch files go to {tempfile.gettempdir()}, or TMPDIR"
    text = f"a disk is full ({where}): {verdict.message}"
    return Verdict("fail", text, "error", "unknown", {"bad_input": True})


def _verdict_of(
    report: pytest.TestReport, call: pytest.CallInfo[Any], pending: PendingResult, test_file: Path
) -> Verdict | None:
    error = call.excinfo.value if call.excinfo else None
    if isinstance(error, CheckFailed | NotChecked):
        return error.verdict
    if isinstance(error, InputError):
        return Verdict("fail", str(error), "error", "model", {"bad_input": True})
    if isinstance(error, pytest.skip.Exception):
        return Verdict("not_run", str(error.msg))
    if isinstance(error, AssertionError | pytest.fail.Exception):
        text = str(error).strip() or "an assertion failed"
        return Verdict("fail", text, "invariant", "unknown", _assertion(error, test_file))
    if error is not None:
        return Verdict("fail", f"{type(error).__name__}: {error}", "error", "unknown")
    if report.failed:  # such as a strict xfail that passed
        return Verdict("fail", report.longreprtext, "invariant", "unknown")
    return pending.conclusion() if report.when == "call" else None


def _assertion(error: BaseException, test_file: Path) -> dict[str, Any]:
    """The line of a user's test that failed, by which a baseline tells it from the others."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.line for frame in frames if Path(frame.filename) == test_file and frame.line]
    return {"assertion": lines[-1]} if lines and not test_file.is_relative_to(shipped.CASES) else {}


def unless_caught(verdict: Verdict, pending: PendingResult, check: str) -> Verdict:
    """The failure that a test caught before it passed or skipped itself, or else `verdict`.

    Only a test with no check of its own may expect a failure.
    """
    if check != "custom" and verdict.status != "fail" and pending.failed:
        return pending.failed
    return verdict


def naming_the_file(verdict: Verdict, case: Case | None) -> Verdict:
    """Once loaded, a model is known only by its case's name."""
    if case is None or case.shipped or not verdict.metrics.get("bad_input"):
        return verdict
    name, _, cause = verdict.message.partition(": ")
    return replace(verdict, message=f"{case.path}: {cause}") if name == case.id else verdict


def honour_xfail(result: Result, report: pytest.TestReport) -> Result:
    reason = getattr(report, "wasxfail", None)
    if result.status == "fail" and reason is not None:
        return replace(result, known=True, baseline=reason or "marked xfail")
    return result


def show_in_report(
    result: Result, verdict: Verdict, report: pytest.TestReport, item: pytest.Item
) -> None:
    """Only a pass is `passed`. A new failure and epcheck's own trouble are `failed`."""
    if result.metrics.get("internal_error") or result.metrics.get("evaluation_failed"):
        report.outcome = "failed"
        report.longrepr = result.metrics.get("internal_error") or result.message
        vars(report).pop("wasxfail", None)
    elif result.known:
        report.outcome = "skipped"
        report.wasxfail = result.baseline or ""
    elif result.status not in ("pass", "fail"):
        report.outcome = "skipped"
        line = (item.location[1] or 0) + 1
        report.longrepr = (str(item.path), line, f"{result.status}: {result.message}")
        vars(report).pop("wasxfail", None)
    elif result.metrics.get("bad_input"):
        report.longrepr = result.message
    elif result.status == "fail":
        if not report.failed:  # the test itself saw only a fallback
            report.outcome, report.longrepr = "failed", result.message
        if result.message != verdict.message:
            report.longrepr = result.message  # which has grown since the test raised it
        if result.metrics.get("log_tail"):
            report.sections.append(("End of the native log", result.metrics["log_tail"]))
