"""Finds the first node whose own error is too large.

Each node is judged as a model of its own, on the provider's values of its inputs, so that the
rounding which it inherits doesn't count.
"""

from collections import Counter
from dataclasses import dataclass, replace

from epcheck.diagnose.drafts import stored
from epcheck.diagnose.failure import Failure
from epcheck.diagnose.lab import Lab
from epcheck.diagnose.surgery import Graph, Values
from epcheck.records.messages import CPU
from epcheck.records.observations import Trial
from epcheck.trials.observer import Visit


@dataclass(frozen=True)
class Location:
    remarks: tuple[str, ...]
    node: int | None = None
    values: Values = ()
    """The provider's own, where a node was found."""


def locate(lab: Lab, failure: Failure, graph: Graph) -> Location:
    """For a mismatch."""
    assert failure.step is not None
    assert failure.output is not None
    proto, steps = graph.exposed(failure.steps)
    with stored(proto, lab.setting.scratch) as exposed:
        lab.restart()
        trial = lab.observe(Visit(exposed, steps, "run"))
    if trial is None:
        return Location(())
    if trial.trouble:
        why = trial.trouble.message.partition("\n")[0][:200]
        return Location((f"with every tensor exposed the model fails otherwise: {why}",))
    moved = _moves(failure.trial, trial)
    if not lab.judge(failure, trial).same:
        hid = "exposing every tensor hides the fault, so it needs nodes to be fused or compiled "
        return Location((*moved, hid + "together, or placed as they were"))
    values = [run.outputs for run in trial.runs]
    unjudged = 0
    for index in graph.ancestors([failure.output]):
        if not lab.affords():
            return Location(moved)
        status, message = _judge_node(lab, failure, graph, index, trial)
        if status == "fail":
            found = f"first wrong: {graph.describe(index)}: {message}"
            return Location((*moved, found, *_unjudged(unjudged, " before it")), index, values)
        unjudged += status == "inconclusive"
    none = "no node's own error was found too large"
    if not unjudged:
        none += ": the errors of several add up"
    return Location((*moved, none, *_unjudged(unjudged)))


def _judge_node(
    lab: Lab, failure: Failure, graph: Graph, index: int, trial: Trial
) -> tuple[str, str]:
    at = failure.step or 0
    if graph.nodes[index].op_type == "Constant":
        return "pass", ""
    draft = graph.part([index], [failure.steps[at]], [trial.runs[at].outputs])
    if draft is None:
        return "inconclusive", ""
    with stored(draft[0], lab.setting.scratch) as model:
        answer = lab.answer(model, draft[1])
    verdict = lab.parity(replace(trial, runs=(trial.runs[at],)), draft[1], answer)
    return verdict.status, verdict.message.replace(" in run 0", f" in run {at}", 1)


def _moves(before: Trial, after: Trial) -> tuple[str, ...]:
    """Fusions change the count of nodes anyway, so only the CPU's share tells."""
    if before.placement is None or after.placement is None or before.provider == CPU:
        return ()
    was, now = (trial.placement.nodes.get(CPU, 0) for trial in (before, after) if trial.placement)
    if (was == now or before.fell_back) and before.fell_back == after.fell_back:
        return ()
    new = Counter(after.placement.ops.get(CPU, ())) - Counter(before.placement.ops.get(CPU, ()))
    which = f" ({', '.join(op for op, _ in new.most_common(5))})" if new and now > was else ""
    return (f"exposing every tensor moved nodes: {now} on the CPU instead of {was}{which}",)


def _unjudged(count: int, where: str = "") -> tuple[str, ...]:
    return (f"nodes{where} that have no right answer to judge by: {count}",) if count else ()
