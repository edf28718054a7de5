"""Traces a wrong output to the first node whose own error is too large.

The model is rerun with every tensor exposed as an output. Each node is then judged as a model of
its own, on the provider's values of its inputs, so that the rounding it inherits doesn't count.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.similarity import is_much_slighter
from epcheck.diagnose.temp_models import reference_values, temporary_model
from epcheck.execution.executor import SessionRequest
from epcheck.lines import first_line
from epcheck.model.subgraphs import GraphSlicer, Submodel, Values
from epcheck.model.types import Step
from epcheck.records.messages import CPU
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


@dataclass(frozen=True)
class Location:
    """Remarks on the search for the user, and the first wrong node and output, if one was found."""

    remarks: tuple[str, ...]
    node: int | None = None
    output: str | None = None
    values: Values = ()
    """The provider's values of every tensor, if a node was found."""


def locate(rerunner: Rerunner, failure: ModelFailure, graph: GraphSlicer) -> Location:
    """Finds the node behind a failure, which must be a mismatch."""
    assert failure.step is not None
    assert failure.output is not None
    # Folded constants are not the provider's work, and as outputs they break some providers.
    proto, steps = graph.with_tensors_exposed(failure.steps, hidden=graph.constants)
    with temporary_model(proto, rerunner.scratch) as exposed:
        rerunner.restart_unless_reused()
        record = rerunner.observe(SessionRequest(exposed, steps, "run"))
    if record is None:
        return Location(())
    if record.failure:
        why = first_line(record.failure.message, 200)
        return Location((f"with every tensor exposed the model fails in another way: {why}",))
    moved = _remarks_on_moved_nodes(failure.record, record)
    if not rerunner.judge(failure, record).same:
        remark = (
            "exposing every tensor hides the fault, so it needs nodes to be fused or compiled "
            "together, or placed as they were"
        )
        return Location((*moved, remark))
    constants = _constant_values(rerunner, graph)
    values = [{**constants, **run.outputs} for run in record.runs]
    location = _first_wrong_node(rerunner, failure, graph, record, values)
    return replace(location, remarks=(*moved, *location.remarks))


def _first_wrong_node(
    rerunner: Rerunner,
    failure: ModelFailure,
    graph: GraphSlicer,
    record: SessionRecord,
    values: Values,
) -> Location:
    """Judges the wrong output's ancestors in order. A node that also fails alone is preferred."""
    ancestors, unjudged = graph.ancestors([failure.output or ""]), 0
    fallback: Location | None = None
    passed_over: list[str] = []
    for index in ancestors:
        if not rerunner.check_time():
            return Location(())
        verdict = _judge_node(rerunner, failure, graph, index, record, values)
        if verdict.status == "inconclusive":
            unjudged += 1
        if verdict.status != "fail":
            continue
        text = f"{graph.describe(index)}: {verdict.message}"
        here = Location((), index, verdict.metrics["output"], values)
        slight = is_much_slighter(verdict, failure.verdict)
        # A compiler may work out an exposed tensor from others than the node's own inputs.
        if not _fails(rerunner, failure, graph.subset([index], failure.steps, values)):
            if fallback is None and not slight:
                remark = f"first wrong, though right as a model of its own: {text}"
                fallback = replace(here, remarks=(remark,))
            continue
        remarks = [*passed_over, f"first wrong: {text}"]
        if unjudged:
            remarks.append(f"nodes before it that have no right answer to judge by: {unjudged}")
        rest = sorted(set(ancestors) - set(graph.ancestors(graph.outputs_of(index))))
        if _fails(rerunner, failure, graph.subset(rest, failure.steps, values)):
            if slight:
                passed_over.append(f"slightly wrong, but not the cause: {graph.describe(index)}")
                continue
            remarks.append("the other nodes fail without it too, so there is more than one fault")
        return replace(here, remarks=tuple(remarks))
    return fallback or _no_wrong_node(passed_over, unjudged)


def _no_wrong_node(passed_over: list[str], unjudged: int) -> Location:
    remarks = [*passed_over, "no node's own error was found too large"]
    if unjudged:
        remarks.append(f"nodes that have no right answer to judge by: {unjudged}")
    elif not passed_over:
        remarks[-1] += ": the errors of several add up"
    return Location(tuple(remarks))


def _fails(rerunner: Rerunner, failure: ModelFailure, submodel: Submodel | None) -> bool:
    """True if any output of the submodel is wrong in the failure's run, in a fresh process."""
    if submodel is None:
        return False
    proto, steps = submodel
    any_output = replace(failure.verdict, metrics={"step": failure.step})
    with temporary_model(proto, rerunner.scratch) as model:
        rerunner.restart_unless_reused()
        return rerunner.rerun(replace(failure, model=model, steps=steps, verdict=any_output)).same


def _constant_values(rerunner: Rerunner, graph: GraphSlicer) -> Mapping[str, Any]:
    """Computes the tensors that depend only on constants, without using the target."""
    no_inputs = [Step({}, {})]
    submodel = graph.subset(graph.ancestors(graph.constants), no_inputs, [{}])
    return reference_values(rerunner, GraphSlicer(submodel[0]), no_inputs)[0] if submodel else {}


def _judge_node(
    rerunner: Rerunner,
    failure: ModelFailure,
    graph: GraphSlicer,
    index: int,
    record: SessionRecord,
    values: Values,
) -> Verdict:
    """Compares a node's recorded outputs with the right ones for its recorded inputs."""
    step, outputs = failure.step or 0, graph.outputs_of(index)
    if graph.constants.issuperset(outputs) and failure.output not in outputs:
        return Verdict("not_run")
    submodel = graph.subset([index], [failure.steps[step]], [values[step]])
    if submodel is None:
        return Verdict("inconclusive")
    proto, steps = submodel
    with temporary_model(proto, rerunner.scratch) as model:
        answer = rerunner.answer(model, steps)
    one_run = replace(record, runs=(record.runs[step],))
    return rerunner.compare_outputs(one_run, steps, answer, f"run {step}")


def _remarks_on_moved_nodes(before: SessionRecord, after: SessionRecord) -> tuple[str, ...]:
    """Says if exposing the tensors has moved nodes to or from the CPU provider."""
    if before.placement is None or after.placement is None or before.provider == CPU:
        return ()
    # Fusions change the total count of nodes anyway, so only the CPU's count means something.
    was, now = before.placement.nodes.get(CPU, 0), after.placement.nodes.get(CPU, 0)
    if (was == now or before.fell_back) and before.fell_back == after.fell_back:
        return ()
    new = Counter(after.placement.ops.get(CPU, ())) - Counter(before.placement.ops.get(CPU, ()))
    which = f" ({', '.join(op for op, _ in new.most_common(5))})" if new and now > was else ""
    return (f"exposing every tensor moved nodes: {now} on the CPU instead of {was}{which}",)
