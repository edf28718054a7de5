"""Adds what was found of a model's single nodes to the verdict on its outputs."""

from dataclasses import dataclass, field, replace

from epcheck.checks.parity.metrics import LayerError, ParityMetrics
from epcheck.checks.verdicts import with_remark
from epcheck.oracle.compare import percent
from epcheck.oracle.expected import LayerComparison
from epcheck.records.results import Verdict

_MAX_DISTANCE_WITHOUT_NODES = 0.1
_CLEARLY_RIGHT = 0.5


@dataclass(frozen=True)
class WrongNode:
    """A node whose output is wrong for the inputs that it got."""

    name: str
    op: str
    tensor: str
    step: int
    comparison: LayerComparison
    confirmed: bool
    """False if exposing the tensor may be all that went wrong."""

    def __str__(self) -> str:
        return f"{self.op} {self.name!r} in run {self.step}: {self.comparison.difference}"


@dataclass(frozen=True)
class NodeEvidence:
    """What a session with exposed tensors shows, when each node is judged on its actual inputs."""

    missing: str | None = None
    """Why there is no evidence."""
    judged: int = 0
    unjudged: int = 0
    tolerance_used: float = 0.0
    same_outputs: bool = False
    """True if the untouched session's outputs have the same bits as this one's."""
    wrong: WrongNode | None = None
    table: list[LayerError] = field(default_factory=list)
    table_step: int = 0

    @property
    def explains_outputs(self) -> bool:
        """True if the untouched session's very numbers came from nodes that are clearly right."""
        clearly_right = self.wrong is None and self.tolerance_used <= _CLEARLY_RIGHT
        return self.same_outputs and clearly_right and not self.unjudged


def with_nodes(verdict: Verdict, evidence: NodeEvidence) -> Verdict:
    """The verdict on both the outputs and the nodes."""
    if evidence.table:
        verdict = ParityMetrics(layers=evidence.table, layers_step=evidence.table_step).added_to(
            verdict
        )
    if evidence.missing:
        return _without_nodes(verdict, evidence.missing)
    if wrong := evidence.wrong:
        return _with_wrong_node(verdict, wrong)
    if evidence.unjudged:
        return _without_nodes(verdict, f"{evidence.unjudged} of its tensors can't be judged alone")
    if verdict.status == "fail":
        return with_remark(verdict, "with its tensors exposed, no single node is wrong")
    metrics = ParityMetrics.read(verdict.metrics)
    if metrics.too_wide and evidence.same_outputs:
        # The tolerance of the outputs proves little, but these very numbers came from right nodes.
        verdict = replace(verdict, status="pass", message="equals a session with exposed tensors")
        verdict = ParityMetrics(too_wide=False).added_to(verdict)
    if verdict.status != "pass":
        return verdict
    found = ParityMetrics(
        tensors_judged=evidence.judged, node_tolerance_used=evidence.tolerance_used
    )
    text = f"each of {evidence.judged} tensors is right for its node's inputs"
    return found.added_to(replace(verdict, message=f"{verdict.message}; {text}"))


def _without_nodes(verdict: Verdict, why: str) -> Verdict:
    """A noisy model passes on its outputs alone only if their tolerance is fairly narrow."""
    metrics = ParityMetrics.read(verdict.metrics)
    if verdict.status != "pass" or not metrics.noisy:
        return verdict
    text = f"not every node is judged: {why}"
    if (allowed := metrics.allowed_distance or 0) > _MAX_DISTANCE_WITHOUT_NODES:
        message = f"rounding may move its outputs by {percent(allowed, 1)}, and {text}"
        return replace(verdict, status="inconclusive", message=message)
    verdict = ParityMetrics(warnings=[*(metrics.warnings or []), text]).added_to(verdict)
    return replace(verdict, message=f"{verdict.message}; {text}")


def _with_wrong_node(verdict: Verdict, wrong: WrongNode) -> Verdict:
    if verdict.status == "fail":
        verdict = ParityMetrics(first_wrong_node=wrong.name).added_to(verdict)
        return with_remark(verdict, f"first wrong node: {wrong}")
    if not wrong.confirmed:
        text = f"with its tensors exposed, {wrong}; but that node is right as a model of its own"
        return replace(verdict, status="inconclusive", message=text)
    comparison = wrong.comparison
    found = ParityMetrics(
        first_wrong_node=wrong.name,
        output=wrong.tensor,
        step=wrong.step,
        wrong_outputs={wrong.tensor: comparison.figures},
        symptom=comparison.symptom,
        tolerance_used=comparison.used or None,
        warnings=None,
    )
    text = f"{wrong} (by the float64 evaluation, on the provider's values of that node's inputs)"
    text += "\nthe model's outputs are within what rounding could cause, which hides this error"
    return found.added_to(Verdict("fail", text, "mismatch", "unknown", verdict.metrics))
