"""Verdicts that every check shares: trouble, fallback, and a session that can't be placed."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from epcheck.checks import load_cures
from epcheck.dry import FAULT_MARK
from epcheck.records.messages import CPU
from epcheck.records.observations import Trial, Trouble
from epcheck.records.results import Verdict
from epcheck.runner.native_log import without_source_locations

SEEN_DRY = " (seen on the dry driver)"
_MISSING_LOCALE = re.compile(r"Failed to construct locale with name:([^:\s]+)")
# The case has a name already, and a scratch file's differs from run to run.
_FILE_NAMED = re.compile(r"Load model from .*?[0-9a-f]{32}\.onnx failed:")


def failure(trouble: Trouble) -> Verdict:
    where = trouble.phase if trouble.step is None else f"run {trouble.step}"
    text = trouble.message if trouble.phase == "call" else _tidy(trouble.message)
    metrics: dict[str, Any] = {
        "phase": trouble.phase,
        "step": trouble.step,
        "signal": trouble.signal,
        "log_tail": trouble.log_tail,
    }
    if trouble.logged:
        metrics["logged"] = list(trouble.logged)
    return Verdict("fail", f"in {where}: {text}", trouble.kind, "unknown", metrics)


def _tidy(message: str) -> str:
    return _FILE_NAMED.sub("", without_source_locations(message))


def of_trouble(trial: Trial, trouble: Trouble) -> Verdict:
    verdict = _of_trouble(trial, trouble)
    if trouble.phase != "load" or verdict.status == "not_run":
        return verdict
    cure = load_cures.line_for(trial.provider, trouble.message)
    return replace(verdict, message=verdict.message + cure)


def _of_trouble(trial: Trial, trouble: Trouble) -> Verdict:
    failed = failure(trouble)
    if trouble.is_clean_refusal:
        return Verdict("unsupported", _tidy(trouble.message))
    if trouble.kind == "error" and (locale := _MISSING_LOCALE.search(trouble.message)):
        text = f"this machine lacks the locale {locale[1]}; install it"
        return Verdict("not_run", text, metrics={"phase": trouble.phase})
    if not trial.dry:
        return failed
    if excuse := _stand_in_at_fault(trial, trouble):
        return Verdict("not_run", f"{excuse} ({failed.message})", metrics=failed.metrics)
    if trouble.kind == "timeout":
        text = f"{failed.message} (the dry driver's time, which says nothing of the provider's)"
        return replace(failed, message=text)
    return replace(failed, message=failed.message + SEEN_DRY)


def stand_in_limit(trial: Trial, trouble: Trouble) -> str | None:
    """What the dry driver has owned up to."""
    limits = [limit for activity in trial.driver for limit in activity.limits]
    if limits:
        return f"beyond the dry driver: {limits[-1]}"
    if FAULT_MARK in trouble.log_tail:
        return "a fault in epcheck's dry driver, not in the provider"
    return None


def _stand_in_at_fault(trial: Trial, trouble: Trouble) -> str | None:
    if limit := stand_in_limit(trial, trouble):
        return limit
    if trouble.kind == "crash":
        return "a crash on the dry driver may be the stand-in's own"
    if trouble.kind == "error" and any(activity.kernel_launches for activity in trial.driver):
        return "the dry driver's CUDA kernels compute nothing, and the run needed their values"
    return None


def placement_metrics(trial: Trial) -> dict[str, Any]:
    if trial.placement is None:
        return {}
    on_cpu = () if trial.provider == CPU else trial.placement.ops.get(CPU, ())
    metrics = {"nodes": trial.placement.nodes, "cpu_ops": dict(Counter(on_cpu))}
    if trial.stack and trial.placement.taken is not None:
        taken = dict.fromkeys(trial.stack, ()) | trial.placement.taken
        return metrics | {"taken": {name: dict(Counter(ops)) for name, ops in taken.items()}}
    return metrics


def unless_provider_ran(trial: Trial, verdict: Verdict) -> Verdict:
    """A pass must prove that the provider ran the model."""
    metrics = verdict.metrics | placement_metrics(trial)
    if verdict.status != "fail" and trial.placement and trial.fell_back:
        others = " and ".join(trial.placement.nodes) or "constant folding"
        idle = " and ".join(name for name in trial.stack if name != CPU) or trial.provider
        text = f"{idle} took no node: {others} did the work"
        text += f"; it logged: {trial.logged[0]}" if trial.logged else ""
        if verdict.status == "pass":
            return Verdict("fallback", text, metrics=metrics)
        return Verdict(verdict.status, f"{verdict.message}; {text}", metrics=metrics)
    if verdict.status == "pass" and trial.placement is None:
        return lost_evidence("the log doesn't say where the nodes were placed", metrics)
    if trial.stack and trial.placement and verdict.message:
        nodes = dict.fromkeys(trial.stack, 0) | trial.placement.nodes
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
