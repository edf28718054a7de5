"""Finds the first node whose own error is too large.

Each node is judged as a model of its own, on the provider's values of its inputs, so that the
rounding which it inherits doesn't count.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.failure import is_slight
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.subgraphs import Draft, GraphSlicer, Values
from epcheck.diagnose.temp_models import neutral_values, stored
from epcheck.execution.executor import SessionRequest
from epcheck.model.types import Step
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


@dataclass(frozen=True)
class Location:
    remarks: tuple[str, ...]
    node: int | None = None
    output: str | None = None
    values: Values = ()
    """The provider's own, where a node was found."""


def locate(rerunner: Rerunner, failure: ModelFailure, graph: GraphSlicer) -> Location:
    """For a mismatch."""
    assert failure.step is not None
    assert failure.output is not None
    # Folded constants are not the provider's work, and as outputs they break some providers.
    proto, steps = graph.exposed(failure.steps, hidden=graph.constants)
    with stored(proto, rerunner.setting.scratch) as exposed:
        rerunner.restart()
        record = rerunner.observe(SessionRequest(exposed, steps, "run"))
    if record is None:
        return Location(())
    if record.failure:
        why = record.failure.message.partition("\n")[0][:200]
        return Location((f"with every tensor exposed the model fails otherwise: {why}",))
    moved = _moves(failure.record, record)
    if not rerunner.judge(failure, record).same:
        hid = "exposing every tensor hides the fault, so it needs nodes to be fused or compiled "
        return Location((*moved, hid + "together, or placed as they were"))
    constants = _constants(rerunner, graph)
    values = [{**constants, **run.outputs} for run in record.runs]
    found = _scan(rerunner, failure, graph, record, values)
    return replace(found, remarks=(*moved, *found.remarks))


def _scan(
    rerunner: Rerunner,
    failure: ModelFailure,
    graph: GraphSlicer,
    record: SessionRecord,
    values: Values,
) -> Location:
    needed, unjudged, in_group = graph.ancestors([failure.output or ""]), 0, None
    passed_over: list[str] = []
    for index in needed:
        if not rerunner.affords():
            return Location(())
        verdict = _judge_node(rerunner, failure, graph, index, record, values)
        unjudged += verdict.status == "inconclusive"
        if verdict.status != "fail":
            continue
        text = f"{graph.describe(index)}: {verdict.message}"
        here = Location((), index, verdict.metrics["output"], values)
        slight = is_slight(verdict, failure.verdict)
        # A compiler may work out an exposed tensor from others than the node's own inputs.
        if not _fails(rerunner, failure, graph.part([index], failure.steps, values)):
            remark = f"first wrong, though right as a model of its own: {text}"
            in_group = in_group or (None if slight else replace(here, remarks=(remark,)))
            continue
        remarks = [*passed_over, f"first wrong: {text}", *_unjudged(unjudged, " before it")]
        rest = sorted(set(needed) - set(graph.ancestors(graph.results(index))))
        if _fails(rerunner, failure, graph.part(rest, failure.steps, values)):
            if slight:
                passed_over.append(f"slightly wrong, but not the cause: {graph.describe(index)}")
                continue
            remarks.append("the other nodes fail without it too, so there is more than one fault")
        return replace(here, remarks=tuple(remarks))
    none = "no node's own error was found too large"
    if not (unjudged or passed_over):
        none += ": the errors of several add up"
    return in_group or Location((*passed_over, none, *_unjudged(unjudged)))


def _fails(rerunner: Rerunner, failure: ModelFailure, draft: Draft | None) -> bool:
    if draft is None:
        return False
    anywhere = replace(failure.verdict, metrics={"step": failure.step})
    with stored(draft[0], rerunner.setting.scratch) as model:
        rerunner.restart()
        return rerunner.rerun(replace(failure, model=model, steps=draft[1], verdict=anywhere)).same


def _constants(rerunner: Rerunner, graph: GraphSlicer) -> Mapping[str, Any]:
    no_inputs = [Step({}, {})]
    draft = graph.part(graph.ancestors(graph.constants), no_inputs, [{}])
    return neutral_values(rerunner, GraphSlicer(draft[0]), no_inputs)[0] if draft else {}


def _judge_node(
    rerunner: Rerunner,
    failure: ModelFailure,
    graph: GraphSlicer,
    index: int,
    record: SessionRecord,
    values: Values,
) -> Verdict:
    at = failure.step or 0
    if graph.constants.issuperset(graph.results(index)) and failure.output not in graph.results(
        index
    ):
        return Verdict("not_run")
    draft = graph.part([index], [failure.steps[at]], [values[at]])
    if draft is None:
        return Verdict("inconclusive")
    with stored(draft[0], rerunner.setting.scratch) as model:
        answer = rerunner.answer(model, draft[1])
    return rerunner.parity(replace(record, runs=(record.runs[at],)), draft[1], answer, f"run {at}")


def _moves(before: SessionRecord, after: SessionRecord) -> tuple[str, ...]:
    """Fusions change the count of nodes anyway, so only the CPU's share tells."""
    if before.placement is None or after.placement is None or before.provider == CPU:
        return ()
    was, now = (
        record.placement.nodes.get(CPU, 0) for record in (before, after) if record.placement
    )
    if (was == now or before.fell_back) and before.fell_back == after.fell_back:
        return ()
    new = Counter(after.placement.ops.get(CPU, ())) - Counter(before.placement.ops.get(CPU, ()))
    which = f" ({', '.join(op for op, _ in new.most_common(5))})" if new and now > was else ""
    return (f"exposing every tensor moved nodes: {now} on the CPU instead of {was}{which}",)


def _unjudged(count: int, where: str = "") -> tuple[str, ...]:
    return (f"nodes{where} that have no right answer to judge by: {count}",) if count else ()
