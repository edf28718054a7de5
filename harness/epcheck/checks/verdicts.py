"""The verdicts that every check shares: on a failed session, and on a fallback to the CPU."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from epcheck.checks.metrics import SessionMetrics
from epcheck.dry import FAULT_MARK
from epcheck.processes.native_log import without_source_locations
from epcheck.providers.migraphx import MIGraphX
from epcheck.providers.tensorrt import TENSORRT
from epcheck.records.messages import CPU, CUSTOM_OPS_KEY
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

SEEN_DRY = " (seen on the dry driver)"
"""Ends the message of a failure on a dry target."""

_UNKNOWN_OPERATOR = re.compile(r"(?P<domain>[\w.-]*):(?P<op>\w+)\(-?\d+\) is not a registered")
_BUILT_IN_DOMAIN = re.compile(r"|ai\.onnx(\.ml|\.preview.*|\.training)?|com\.microsoft(\.nchwc)?")
_MISSING_LOCALE = re.compile(r"Failed to construct locale with name:([^:\s]+)")
# The case has a name already, and a scratch file's name differs from run to run.
_SCRATCH_FILE = re.compile(r"Load model from .*?[0-9a-f]{32}\.onnx failed:")
# What to do about each error that TensorRT's provider raises on a valid model, while it rebuilds
# the graph for its parser.
_TENSORRT_LOAD_CURES = {
    r"TensorRT input: .* has no shape specified": (
        "TensorRT leaves some nodes to another provider, and needs the shapes where they meet: "
        "python -m onnxruntime.tools.symbolic_shape_infer --auto_merge --input IN --output OUT "
        "(needs sympy), or declare that tensor's shape in value_info"
    ),
    r"must be topologically sorted|must be either specified in graph inputs": (
        "the provider breaks this model's subgraphs as it rebuilds them; remove the control "
        "flow, or run the model on CUDA"
    ),
    r"Failed to find kernel for .*ep:'Tensorrt": (
        "the provider keeps the nodes of a subgraph but not their If, Loop or Scan; exclude "
        "neither that nor an operator inside it, or run the model on CUDA"
    ),
    r"TRTKernel_\S+ is not a registered function": (
        "an operator with no kernel, such as Mish or SequenceMap, is expanded after the "
        "provider has taken its neighbours; expand it beforehand, with "
        "onnx.inliner.inline_selected_functions(..., inline_schema_functions=True)"
    ),
    r"Fatal error: \S+ is not a registered function": (
        "if that is a function of the model's own, the provider has lost it: inline it with "
        "onnx.inliner.inline_local_functions"
    ),
}


def failed_verdict(failure: WorkerFailure) -> Verdict:
    """A `fail` for the failure, without asking whose fault it is."""
    where = failure.phase if failure.step is None else f"run {failure.step}"
    metrics = SessionMetrics(
        error=error_text(failure),
        phase=failure.phase,
        step=failure.step,
        signal=failure.signal,
        log_tail=failure.log_tail,
    )
    if failure.logged:
        metrics.logged = list(failure.logged)
    text = f"in {where}: {metrics.error}"
    return Verdict("fail", text, failure.kind, "unknown", metrics.as_dict())


def error_text(failure: WorkerFailure) -> str:
    """The failure's message without source locations, unless it is a traceback from a call."""
    if failure.phase == "call":
        return failure.message
    return _SCRATCH_FILE.sub("", without_source_locations(failure.message))


def run_named(step: int, line: int | None) -> str:
    """Names a run, with the line of the shape log that its sizes came from."""
    return f"run {step} (line {line} of the log)" if line else f"run {step}"


def of_failure(record: SessionRecord, failure: WorkerFailure) -> Verdict:
    """The verdict on a failed session, with a cure where one is known.

    A clean refusal is `unsupported`. A fault of the machine or of the dry driver is `not_run`.
    """
    verdict = _classify(record, failure)
    if record.provider == TENSORRT and failure.phase == "load" and verdict.status != "not_run":
        for pattern, cure in _TENSORRT_LOAD_CURES.items():
            if re.search(pattern, failure.message):
                return replace(verdict, message=f"{verdict.message}\ncure: {cure}")
    unknown = _UNKNOWN_OPERATOR.search(failure.message)
    if unknown and not _BUILT_IN_DOMAIN.fullmatch(unknown["domain"]):
        cure = f"add the library that has {unknown['op']} to `{CUSTOM_OPS_KEY}` in epcheck.toml"
        return replace(verdict, message=f"{verdict.message}; if it is a custom operator, {cure}")
    return verdict


def _classify(record: SessionRecord, failure: WorkerFailure) -> Verdict:
    if failure.is_clean_refusal:
        return Verdict("unsupported", error_text(failure))
    if failure.kind == "error" and (locale := _MISSING_LOCALE.search(failure.message)):
        text = f"this machine lacks the locale {locale[1]}; install it"
        return Verdict("not_run", text, metrics=SessionMetrics(phase=failure.phase).as_dict())
    failed = failed_verdict(failure)
    if not record.dry:
        return failed
    if why := _why_dry_driver_may_be_at_fault(record, failure):
        return Verdict("not_run", f"{why} ({failed.message})", metrics=failed.metrics)
    if failure.kind == "timeout":
        text = f"{failed.message} (the dry driver's time, which says nothing of the provider's)"
        return replace(failed, message=text)
    return replace(failed, message=failed.message + SEEN_DRY)


def stand_in_limit(record: SessionRecord, failure: WorkerFailure) -> str | None:
    """A message, if the dry driver has reported a limit or a fault of its own."""
    limits = [limit for activity in record.driver for limit in activity.limits]
    if limits:
        return f"beyond the dry driver: {limits[-1]}"
    if FAULT_MARK in failure.log_tail:
        return "a fault in epcheck's dry driver, not in the provider"
    return None


def _why_dry_driver_may_be_at_fault(record: SessionRecord, failure: WorkerFailure) -> str | None:
    if limit := stand_in_limit(record, failure):
        return limit
    if failure.kind == "crash" and not _is_providers_own_crash(record, failure):
        return "a crash on the dry driver may be the driver's own fault"
    if failure.kind == "error" and any(activity.kernel_launches for activity in record.driver):
        return "the dry driver's CUDA kernels compute nothing, and the run needed their values"
    return None


def _is_providers_own_crash(record: SessionRecord, failure: WorkerFailure) -> bool:
    """True if the MIGraphX provider made a bad memory access while it created the session.

    Until a run, its dry driver only reads the model, and leaves no result undefined as CUDA's does.
    """
    in_load = failure.phase == "load" and failure.signal in ("SIGSEGV", "SIGBUS")
    return in_load and record.provider == MIGraphX.name


def unless_provider_ran(record: SessionRecord, verdict: Verdict) -> Verdict:
    """Adds the nodes' placement to a verdict, and keeps a pass only if the provider took a node.

    A pass becomes `fallback` if the provider took none, and `inconclusive` if that isn't known.
    """
    placement = record.placement
    if placement is None:
        if verdict.status == "pass":
            return lost_evidence("the log doesn't say where the nodes were placed", verdict.metrics)
        return verdict
    verdict = _with_placement(record, verdict)
    if verdict.status != "fail" and record.fell_back:
        others = " and ".join(placement.nodes) or "constant folding"
        idle = " and ".join(name for name in record.stack if name != CPU) or record.provider
        text = f"{idle} took no node: {others} did the work"
        if record.logged:
            text += f"; it logged: {record.logged[0]}"
        if verdict.status == "pass":
            return Verdict("fallback", text, metrics=verdict.metrics)
        return Verdict(verdict.status, f"{verdict.message}; {text}", metrics=verdict.metrics)
    if record.stack and verdict.message:
        nodes = dict.fromkeys(record.stack, 0) | placement.nodes
        shares = ", ".join(f"{short_name(name)} {count}" for name, count in nodes.items())
        suffix = f"\nnodes: {shares}" if "\n" in verdict.message else f" (nodes: {shares})"
        return replace(verdict, message=verdict.message + suffix)
    return verdict


def unjudged_fallback(record: SessionRecord) -> Verdict:
    """The verdict of `--suite vendor` on a case of which the provider took no node."""
    text = f"{record.provider} took no node, so the outputs were not judged"
    if record.logged:
        text += f"; it logged: {record.logged[0]}"
    metrics = SessionMetrics(unjudged=True).as_dict()
    return _with_placement(record, Verdict("fallback", text, metrics=metrics))


def _with_placement(record: SessionRecord, verdict: Verdict) -> Verdict:
    """Adds to a verdict's metrics how many nodes each provider ran, if that is known."""
    if (placement := record.placement) is None:
        return verdict
    on_cpu = () if record.provider == CPU else placement.ops.get(CPU, ())
    metrics = SessionMetrics(nodes=placement.nodes, cpu_ops=dict(Counter(on_cpu)))
    if record.stack and placement.taken is not None:
        taken = dict.fromkeys(record.stack, ()) | placement.taken
        metrics.taken = {name: dict(Counter(ops)) for name, ops in taken.items()}
    return metrics.added_to(verdict)


def with_remark(verdict: Verdict, remark: str) -> Verdict:
    """Appends a remark to the verdict's message.

    A failure's first line is its symptom, so there the remark gets a line of its own.
    """
    if not remark:
        return verdict
    separator = "\n" if verdict.status == "fail" or "\n" in verdict.message else "; "
    return replace(verdict, message=f"{verdict.message}{separator}{remark}")


def short_name(provider: str) -> str:
    """A provider's name as messages show it, such as `CUDA`."""
    return provider.removesuffix("ExecutionProvider")


def lost_evidence(what: str, metrics: dict[str, Any]) -> Verdict:
    """The `inconclusive` verdict for a session whose log lacks what the check needs."""
    return Verdict("inconclusive", f"lost evidence: {what}", metrics=metrics)
