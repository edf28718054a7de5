"""Judges the inserted copies against ONNX Runtime's own rules and the budget."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from epcheck.checks.memcpy.copy_rules import scope_path
from epcheck.checks.memcpy.metrics import (
    CopiedTensor,
    CopyCause,
    CudaGraphCapture,
    MemcpyMetrics,
    PredictedCopies,
    TriedChange,
)
from epcheck.checks.verdicts import lost_evidence, unless_provider_ran, with_remark
from epcheck.lines import counted
from epcheck.records.copies import Cause, Copies, CopyReport, ExplainedCopy, Prediction
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

_MAX_VIOLATIONS = 5


@dataclass(frozen=True)
class MemcpyObservation:
    """A session's record, with the analysis of its copies."""

    record: SessionRecord
    report: CopyReport = field(default_factory=CopyReport)
    budget: int | None = None
    remark: str = ""
    """Says which shapes the model was fixed to, under `static_shapes`."""


def judge(observation: MemcpyObservation) -> Verdict:
    """Fails copies that break the rules or exceed the budget."""
    report, budget, copies = observation.report, observation.budget, observation.record.copies
    if copies is None or report.contradiction:
        what = report.contradiction or "the log doesn't say which copies were inserted"
        unknown = MemcpyMetrics(to_host=None, from_host=None)
        return with_remark(lost_evidence(what, unknown.as_dict()), observation.remark)
    metrics = _metrics(copies, report)
    text = f"{copies.to_host} to the host, {copies.from_host} from it"
    if report.prediction and (violations := report.prediction.violations):
        lines = [f"{text}, against ONNX Runtime's own rules:", *violations[:_MAX_VIOLATIONS]]
        verdict = Verdict("fail", "\n".join(lines), "invariant", "runtime")
    elif budget is not None and copies.total > budget:
        text += f": {counted(copies.total, 'Memcpy node')}, over the budget of {budget}"
        if metrics.by_operator:
            text += f"\nby operator: {metrics.by_operator}"
        verdict = Verdict("fail", text, "budget", "model")
    else:
        verdict = Verdict("pass", text)
    verdict = unless_provider_ran(observation.record, metrics.added_to(verdict))
    return with_remark(verdict, observation.remark)


def by_cause(copies: Iterable[ExplainedCopy]) -> list[list[ExplainedCopy]]:
    """Groups copies by their cause. The group with the most bytes, then copies, comes first."""
    groups: dict[Cause, list[ExplainedCopy]] = defaultdict(list)
    for each in sorted(copies, key=lambda each: -(each.bytes or 0)):
        groups[each.cause].append(each)
    return sorted(groups.values(), key=lambda group: (-(_bytes(group) or 0), -len(group)))


def _metrics(copies: Copies, report: CopyReport) -> MemcpyMetrics:
    metrics = MemcpyMetrics(to_host=copies.to_host, from_host=copies.from_host)
    if groups := by_cause(report.copies):
        metrics.bytes = _bytes(report.copies)
        metrics.dims = report.dims
        metrics.causes = [_cause(group) for group in groups]
        metrics.copies = [_copied_tensor(each) for group in groups for each in group]
    if report.prediction:
        metrics.predicted = _predicted(report.prediction)
    if report.remedies:
        metrics.tried = [
            TriedChange(
                change=each.change, to_host=each.copies.to_host, from_host=each.copies.from_host
            )
            for each in report.remedies
        ]
    if capture := report.capture:
        metrics.cuda_graph = CudaGraphCapture(
            capturable=not capture.blockers,
            blockers=list(capture.blockers),
            caveats=list(capture.caveats),
            confirmed=capture.confirmed,
        )
    if report.gaps:
        metrics.gaps = list(report.gaps)
    return metrics


def _predicted(prediction: Prediction) -> PredictedCopies:
    directions = Counter(copy.direction for copy in prediction.copies)
    return PredictedCopies(
        to_host=None if prediction.undecided else directions["to_host"],
        from_host=None if prediction.undecided else directions["from_host"],
        undecided=len(prediction.undecided),
        violations=list(prediction.violations),
    )


def _cause(group: Sequence[ExplainedCopy]) -> CopyCause:
    cause = group[0].cause
    directions = Counter(each.copy.direction for each in group)
    return CopyCause(
        op=cause.op,
        reason=cause.reason,
        why=cause.why,
        to_host=directions["to_host"],
        from_host=directions["from_host"],
        bytes=_bytes(group),
        unsized=sum(each.bytes is None for each in group),
        nodes=list(dict.fromkeys(each.node for each in group if each.node)),
    )


def _copied_tensor(each: ExplainedCopy) -> CopiedTensor:
    return CopiedTensor(
        tensor=each.copy.tensor,
        direction=each.copy.direction,
        dtype=each.dtype,
        shape=None if each.shape is None else list(each.shape),
        bytes=each.bytes,
        subgraph=scope_path(each.copy.scope) or None,
        node=each.node,
        op=each.cause.op,
        reason=each.cause.reason,
        why=each.cause.why,
    )


def _bytes(copies: Iterable[ExplainedCopy]) -> int | None:
    """The total size of the copies whose size is known, or None if there is no such copy."""
    known = [each.bytes for each in copies if each.bytes is not None]
    return sum(known) if known else None
