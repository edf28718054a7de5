"""Decides whether a shipped case's failure is ONNX Runtime's own, and not the provider's.

That the CPU provider fails alike is not enough: providers often share its code, and so its bugs.
The nodes at fault must also have run on the CPU. "ONNX Runtime's own faults" in docs/provider.md
has the rules.
"""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerun, Rerunner
from epcheck.diagnose.similarity import are_wrong_alike
from epcheck.diagnose.wrong_nodes import FaultyNodes
from epcheck.execution.executor import NO_OPTIMIZER
from epcheck.model.types import Model
from epcheck.records.messages import CPU
from epcheck.records.observations import Placement, SessionRecord
from epcheck.records.results import Result, Status

_SHARED_BUG = (
    "the CPU provider fails in the same way, but this provider ran the nodes that may be at fault"
)


def without_reruns(result: Result, failure: ModelFailure) -> Result:
    """Marks a wrong output or an error of a session in which the provider took no node.

    A crash or a hang needs reruns, since the provider may have damaged the process.
    """
    if result.kind in ("mismatch", "error") and _ran_only_on_the_cpu(failure.record):
        return _as_ort_fault(result)
    return result


def after_reruns(
    result: Result, failure: ModelFailure, rerunner: Rerunner, faulty: FaultyNodes
) -> Result:
    """Marks a failure that is ONNX Runtime's own. `result` must have its blame already."""
    record = failure.record
    if record.capability_error or result.metrics.get("needs") == "earlier_case":
        return result
    cpu = rerunner.rerun(failure, "cpu")
    # A provider's nodes may keep a pass from rewriting the CPU's node that is at fault.
    if not cpu.same and result.metrics.get("reruns", {}).get("cpu_unoptimized") == "same":
        cpu = rerunner.rerun(failure, "cpu", NO_OPTIMIZER)
    if _ran_only_on_the_cpu(record):
        if cpu.gone:
            return result  # even if it doesn't repeat: the provider may have damaged the process
        return _as_ort_fault(result) if cpu.same else without_reruns(result, failure)
    if result.blame == "optimizer" and _same_pass_breaks_the_cpu(result, failure, rerunner, cpu):
        return _as_ort_fault(result)
    if not _fails_alike(rerunner, failure, cpu):
        return result
    placement = _placement(record)
    if placement is None:
        # Both must fail before the nodes are placed. Else the provider failed as it chose its own.
        is_ort_fault = record.load is None and _placement(cpu.record) is None
    else:
        model = failure.model
        suspects = faulty.operators or model.subjects or model.ops
        on_cpu = faulty.on_cpu or _left_to_the_cpu(suspects, model, placement)
        is_ort_fault = on_cpu or result.blame == "optimizer"
    if is_ort_fault:
        return _as_ort_fault(result)
    if result.blame == "runtime":
        lines = [line for line in result.message.split("\n") if not line.startswith("blame: ")]
        message = "\n".join([*lines, f"blame: provider: {_SHARED_BUG}"])
        return replace(result, blame="provider", message=message)
    return result


def _as_ort_fault(result: Result) -> Result:
    blame = result.blame if result.blame in ("optimizer", "model") else "runtime"
    return replace(result, ort_fault=True, blame=blame)


def _placement(record: SessionRecord) -> Placement | None:
    return record.placement or record.placement_before_failure


def _ran_only_on_the_cpu(record: SessionRecord) -> bool:
    """True if the provider declined every node without an error, and the CPU got them all."""
    placement = _placement(record)
    return placement is not None and set(placement.nodes) <= {CPU} and not record.capability_error


def _same_pass_breaks_the_cpu(
    result: Result, failure: ModelFailure, rerunner: Rerunner, cpu: Rerun
) -> bool:
    """True if the blamed pass runs for the CPU provider too, which then fails in any way.

    A pass may leave an invalid graph, on which each provider fails in a way of its own.
    """
    if result.metrics.get("pass") not in cpu.record.passes.modified:
        return False
    if _status(rerunner, failure, cpu) != "fail":
        return False
    return _status(rerunner, failure, rerunner.rerun(failure, "cpu", NO_OPTIMIZER)) == "pass"


def _status(rerunner: Rerunner, failure: ModelFailure, rerun: Rerun) -> Status:
    """The status of a rerun by itself, whatever the original failure was."""
    if rerun.verdict:
        return rerun.verdict.status
    if not rerun.record.runs:
        return "not_run"
    answer = rerunner.answer(failure.model, failure.steps)
    return rerunner.compare_outputs(rerun.record, failure.steps, answer).status


def _fails_alike(rerunner: Rerunner, failure: ModelFailure, cpu: Rerun) -> bool:
    """True if the CPU provider has the same error, or much the same values in each wrong output."""
    if not cpu.same or failure.record.failure:
        return cpu.same
    answer = rerunner.answer(failure.model, failure.steps)
    runs = zip(failure.record.runs, cpu.record.runs, failure.steps, answer, strict=True)
    for run, cpu_run, step, outputs in runs:
        one_run = failure.record.but(runs=(run,))
        for name, right in outputs.items():
            verdict = rerunner.compare_outputs(one_run, [step], ({name: right},))
            got, on_cpu = run.outputs.get(name), cpu_run.outputs.get(name)
            if verdict.status == "fail" and not are_wrong_alike(got, on_cpu, right.value):
                return False
    return True


def _left_to_the_cpu(operators: Sequence[str], model: Model, placement: Placement) -> bool:
    """True if the provider ran no node of these operators, nor one that was made from them."""
    by_provider = placement.taken or placement.ops
    on_cpu = set(by_provider.get(CPU, ()))
    on_provider = {op for name, ops in by_provider.items() if name != CPU for op in ops}
    op_types = {name.rpartition(".")[2] for name in operators}
    if not on_cpu or op_types & on_provider:
        return False
    # An operator that neither got was fused or expanded into others.
    return op_types <= on_cpu or on_provider <= set(model.ops)
