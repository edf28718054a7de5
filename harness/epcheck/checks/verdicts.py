"""Verdicts that every check shares: trouble, fallback, and a session that can't be placed."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from epcheck.checks import load_advice
from epcheck.dry import FAULT_MARK
from epcheck.processes.native_log import without_source_locations
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

SEEN_DRY = " (seen on the dry driver)"
_MISSING_LOCALE = re.compile(r"Failed to construct locale with name:([^:\s]+)")
# The case has a name already, and a scratch file's differs from run to run.
_FILE_NAMED = re.compile(r"Load model from .*?[0-9a-f]{32}\.onnx failed:")


def failed_verdict(failure: WorkerFailure) -> Verdict:
    where = failure.phase if failure.step is None else f"run {failure.step}"
    metrics: dict[str, Any] = {
        "error": error_text(failure),
        "phase": failure.phase,
        "step": failure.step,
        "signal": failure.signal,
        "log_tail": failure.log_tail,
    }
    if failure.logged:
        metrics["logged"] = list(failure.logged)
    return Verdict("fail", f"in {where}: {error_text(failure)}", failure.kind, "unknown", metrics)


def error_text(failure: WorkerFailure) -> str:
    """The failure's message without source locations, unless it is a traceback from a call."""
    return failure.message if failure.phase == "call" else _tidy(failure.message)


def run_named(step: int, line: int | None) -> str:
    """Names a run, with the line of the shape log that its sizes came from."""
    return f"run {step} (line {line} of the log)" if line else f"run {step}"


def _tidy(message: str) -> str:
    return _FILE_NAMED.sub("", without_source_locations(message))


def of_failure(record: SessionRecord, failure: WorkerFailure) -> Verdict:
    verdict = _of_failure(record, failure)
    if failure.phase != "load" or verdict.status == "not_run":
        return verdict
    cure = load_advice.line_for(record.provider, failure.message)
    return replace(verdict, message=verdict.message + cure)


def _of_failure(record: SessionRecord, failure: WorkerFailure) -> Verdict:
    failed = failed_verdict(failure)
    if failure.is_clean_refusal:
        return Verdict("unsupported", _tidy(failure.message))
    if failure.kind == "error" and (locale := _MISSING_LOCALE.search(failure.message)):
        text = f"this machine lacks the locale {locale[1]}; install it"
        return Verdict("not_run", text, metrics={"phase": failure.phase})
    if not record.dry:
        return failed
    if excuse := _stand_in_at_fault(record, failure):
        return Verdict("not_run", f"{excuse} ({failed.message})", metrics=failed.metrics)
    if failure.kind == "timeout":
        text = f"{failed.message} (the dry driver's time, which says nothing of the provider's)"
        return replace(failed, message=text)
    return replace(failed, message=failed.message + SEEN_DRY)


def stand_in_limit(record: SessionRecord, failure: WorkerFailure) -> str | None:
    """What the dry driver has owned up to."""
    limits = [limit for activity in record.driver for limit in activity.limits]
    if limits:
        return f"beyond the dry driver: {limits[-1]}"
    if FAULT_MARK in failure.log_tail:
        return "a fault in epcheck's dry driver, not in the provider"
    return None


def _stand_in_at_fault(record: SessionRecord, failure: WorkerFailure) -> str | None:
    if limit := stand_in_limit(record, failure):
        return limit
    if failure.kind == "crash":
        return "a crash on the dry driver may be the stand-in's own"
    if failure.kind == "error" and any(activity.kernel_launches for activity in record.driver):
        return "the dry driver's CUDA kernels compute nothing, and the run needed their values"
    return None


def placement_metrics(record: SessionRecord) -> dict[str, Any]:
    if record.placement is None:
        return {}
    on_cpu = () if record.provider == CPU else record.placement.ops.get(CPU, ())
    metrics = {"nodes": record.placement.nodes, "cpu_ops": dict(Counter(on_cpu))}
    if record.stack and record.placement.taken is not None:
        taken = dict.fromkeys(record.stack, ()) | record.placement.taken
        return metrics | {"taken": {name: dict(Counter(ops)) for name, ops in taken.items()}}
    return metrics


def unless_provider_ran(record: SessionRecord, verdict: Verdict) -> Verdict:
    """A pass must prove that the provider ran the model."""
    metrics = verdict.metrics | placement_metrics(record)
    if verdict.status != "fail" and record.placement and record.fell_back:
        others = " and ".join(record.placement.nodes) or "constant folding"
        idle = " and ".join(name for name in record.stack if name != CPU) or record.provider
        text = f"{idle} took no node: {others} did the work"
        text += f"; it logged: {record.logged[0]}" if record.logged else ""
        if verdict.status == "pass":
            return Verdict("fallback", text, metrics=metrics)
        return Verdict(verdict.status, f"{verdict.message}; {text}", metrics=metrics)
    if verdict.status == "pass" and record.placement is None:
        return lost_evidence("the log doesn't say where the nodes were placed", metrics)
    if record.stack and record.placement and verdict.message:
        nodes = dict.fromkeys(record.stack, 0) | record.placement.nodes
        shares = ", ".join(f"{short_name(name)} {count}" for name, count in nodes.items())
        first, *rest = verdict.message.split("\n")
        lines = [first, *rest, f"nodes: {shares}"] if rest else [f"{first} (nodes: {shares})"]
        verdict = replace(verdict, message="\n".join(lines))
    return replace(verdict, metrics=metrics)


def with_remark(verdict: Verdict, remark: str) -> Verdict:
    """A failure's first line is its symptom, so there it gets a line of its own."""
    if not remark:
        return verdict
    apart = "\n" if verdict.status == "fail" or "\n" in verdict.message else "; "
    return replace(verdict, message=f"{verdict.message}{apart}{remark}")


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def lost_evidence(what: str, metrics: dict[str, Any]) -> Verdict:
    return Verdict("inconclusive", f"lost evidence: {what}", metrics=metrics)
