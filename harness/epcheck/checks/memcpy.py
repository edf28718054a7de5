"""`memcpy`: the copies that ONNX Runtime inserted between host and device."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from epcheck.checks.common import lost_evidence, unless_provider_ran
from epcheck.checks.copy_rules import spelt
from epcheck.records.copies import Cause, Copy, CopyReport, ExplainedCopy
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict

BY_OPERATOR = "by operator: "
_MOST_VIOLATIONS = 5


def judge(trial: Trial, budget: int | None, report: CopyReport | None = None) -> Verdict:
    copies, report = trial.copies, report or CopyReport()
    if copies is None or report.contradiction:
        what = report.contradiction or "the log doesn't say which copies were inserted"
        return lost_evidence(what, {"to_host": None, "from_host": None})
    metrics = {"to_host": copies.to_host, "from_host": copies.from_host} | _metrics(report)
    text = f"{copies.to_host} to the host, {copies.from_host} from it"
    if report.prediction and (violations := report.prediction.violations):
        lines = [f"{text}, against ONNX Runtime's own rules:", *violations[:_MOST_VIOLATIONS]]
        verdict = Verdict("fail", "\n".join(lines), "invariant", "runtime", metrics)
    elif budget is not None and copies.total > budget:
        text += f": {copies.total} Memcpy nodes, over the budget of {budget}"
        if operators := by_operator(metrics):
            text += f"\n{BY_OPERATOR}{operators}"
        verdict = Verdict("fail", text, "budget", "model", metrics)
    else:
        verdict = Verdict("pass", text, metrics=metrics)
    return unless_provider_ran(trial, verdict)


def by_operator(metrics: Mapping[str, Any]) -> str:
    """What a result's copies are for, as in `Det 2, Cast 1`."""
    counts: Counter[str] = Counter()
    for cause in metrics.get("causes", ()):
        counts[cause["op"] or "other"] += cause["to_host"] + cause["from_host"]
    return ", ".join(f"{op} {count}" for op, count in counts.most_common())


def by_cause(copies: Iterable[ExplainedCopy]) -> list[list[ExplainedCopy]]:
    """The worst first: by bytes, then by number."""
    groups: dict[Cause, list[ExplainedCopy]] = defaultdict(list)
    for each in sorted(copies, key=lambda each: -(each.bytes or 0)):
        groups[each.cause].append(each)
    return sorted(groups.values(), key=lambda group: (-(_bytes(group) or 0), -len(group)))


def _metrics(report: CopyReport) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    if groups := by_cause(report.copies):
        metrics["bytes"] = _bytes(report.copies)
        metrics["dims"] = report.dims
        metrics["causes"] = list(map(_cause, groups))
        metrics["copies"] = [_copy(each) for group in groups for each in group]
    if prediction := report.prediction:
        counts = _counts(prediction.copies)
        metrics["predicted"] = {
            **(dict.fromkeys(counts) if prediction.undecided else counts),
            "undecided": len(prediction.undecided),
            "violations": list(prediction.violations),
        }
    if report.remedies:
        metrics["tried"] = [
            {"change": r.change, "to_host": r.copies.to_host, "from_host": r.copies.from_host}
            for r in report.remedies
        ]
    if capture := report.capture:
        metrics["cuda_graph"] = {
            "capturable": not capture.blockers,
            "blockers": list(capture.blockers),
            "caveats": list(capture.caveats),
            "confirmed": capture.confirmed,
        }
    if report.gaps:
        metrics["gaps"] = list(report.gaps)
    return metrics


def _cause(group: Sequence[ExplainedCopy]) -> dict[str, Any]:
    cause = group[0].cause
    return {
        "op": cause.op,
        "reason": cause.reason,
        "why": cause.why,
        **_counts(each.copy for each in group),
        "bytes": _bytes(group),
        "unsized": sum(each.bytes is None for each in group),
        "nodes": list(dict.fromkeys(each.node for each in group if each.node)),
    }


def _copy(each: ExplainedCopy) -> dict[str, Any]:
    return {
        "tensor": each.copy.tensor,
        "direction": each.copy.direction,
        "dtype": each.dtype,
        "shape": None if each.shape is None else list(each.shape),
        "bytes": each.bytes,
        "subgraph": spelt(each.copy.scope) or None,
        "node": each.node,
        "op": each.cause.op,
        "reason": each.cause.reason,
        "why": each.cause.why,
    }


def _counts(copies: Iterable[Copy]) -> dict[str, int]:
    counted = Counter(copy.direction for copy in copies)
    return {"to_host": counted["to_host"], "from_host": counted["from_host"]}


def _bytes(copies: Iterable[ExplainedCopy]) -> int | None:
    known = [each.bytes for each in copies if each.bytes is not None]
    return sum(known) if known else None
