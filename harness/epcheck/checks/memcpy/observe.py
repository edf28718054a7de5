"""Creates a session, and has the copies in its log explained and predicted."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace

from epcheck.checks.context import CheckContext, Dims
from epcheck.checks.memcpy.analysis.copy_analysis import CopyAnalysis
from epcheck.checks.memcpy.judge import MemcpyObservation, judge
from epcheck.checks.outcomes import stop
from epcheck.debug_log import LOG
from epcheck.errors import InputError
from epcheck.model.types import Model, Step
from epcheck.providers import provider_for
from epcheck.records.copies import MEMCPY, Copies, CopyReport
from epcheck.records.observations import Placement, SessionRecord
from epcheck.records.results import Verdict

__tracebackhide__ = True

_HAS_MEMCPY_NODES = (
    "the model has Memcpy nodes of its own, which the log doesn't count; if ONNX Runtime saved it, "
    "check the model that it was made from"
)
_NOT_ANALYSED = "neither explained nor predicted"


def observe(
    context: CheckContext, model: Model, budget: int | None = None
) -> Iterator[MemcpyObservation]:
    """Yields the observation of the shared session, if that could be created."""
    model = context.fit(model)
    budget = context.budget("memcpy", model, budget)
    model, steps, remark = next(context.variants(model, context.steps_for_loading(model)))
    if cached := context.shared_session("memcpy", model, steps, "load"):
        _stop_for_ort_file(model, cached.record)
        report = _analyse(context, model, cached.steps, cached.record)
        yield MemcpyObservation(cached.record, report, budget, remark)


def count_copies(context: CheckContext, model: Model) -> Copies:
    """Implements `Target.copies`."""
    record = _load(context, model)
    _stop_for_ort_file(model, record)
    if record.copies is None:
        stop(judge(MemcpyObservation(record)))
    return record.copies


def explain_copies(context: CheckContext, model: Model, dims: Dims) -> CopyReport:
    """Implements `Target.explain_copies`."""
    steps = context.steps(model, (), dims) if dims else context.steps_for_loading(model)
    model, steps, _ = next(context.variants(model, steps))
    record = context.new_session(model, steps, "load")
    _stop_for_ort_file(model, record)
    report = _analyse(context, model, steps, record)
    verdict = judge(MemcpyObservation(record, report))
    if verdict.status == "inconclusive":
        stop(verdict)
    context.add(verdict)
    return report


def placement_of(context: CheckContext, model: Model) -> Placement:
    """Implements `Target.placement`."""
    placement = _load(context, model).placement
    if placement is None:
        stop(context.pending.conclusion())
    if placement.ops:
        return placement
    # The log lists no operators where one provider has every node.
    taken = placement.taken or {}
    return replace(placement, ops={name: taken.get(name, model.ops) for name in placement.nodes})


def _stop_for_ort_file(model: Model, record: SessionRecord) -> None:
    """Ends the test if the log lacks the copies only because the model is an .ort file."""
    if model.ort_path and record.copies is None:
        stop(Verdict("not_run", "ONNX Runtime inserts no Memcpy nodes into an .ort file's graph"))


def _load(context: CheckContext, model: Model) -> SessionRecord:
    model, steps, _ = next(context.variants(model, context.steps_for_loading(model)))
    return context.new_session(model, steps, "load")


def _analyse(
    context: CheckContext, model: Model, steps: Sequence[Step], record: SessionRecord
) -> CopyReport:
    """Finds the cause of each copy, and predicts the copies from the placement."""
    if MEMCPY.keys() & set(model.ops):
        return CopyReport(contradiction=_HAS_MEMCPY_NODES)
    if "device_memory" not in context.info.offers and not (record.copies and record.copies.total):
        return CopyReport()
    run, worker = context.run, context.worker
    if record.stack:
        member = _only_active_member(context, record)
        if member is None:
            return CopyReport(gaps=(f"{_NOT_ANALYSED}: several members of the stack took nodes",))
        worker = run.target_pool.part(context.name, (member,))
        if member > 0:  # derived options are the first member's
            record = replace(record, derived_options={})
    analysis = CopyAnalysis(worker, run.cpu, context.settings.timeouts, model, steps, record)
    # Whatever goes wrong here, the count must still be recorded and held to its budget.
    try:
        return analysis.report(run.scratch)
    except InputError as error:
        return CopyReport(gaps=(f"{_NOT_ANALYSED}: {error}",))
    except Exception as error:
        LOG.debug("the analysis of the copies raised", exc_info=True)
        context.pending.metrics["internal_error"] = traceback.format_exc()
        return CopyReport(gaps=(f"{_NOT_ANALYSED}: {error!r}",))


def _only_active_member(context: CheckContext, record: SessionRecord) -> int | None:
    """The index of the stack's only member that took nodes. The rules cover just one device."""
    index = record.stack.index(record.provider)
    member = context.worker.spec.stack[index]
    its_providers = {record.provider, *dict(provider_for(member).stack(member, {}))}
    return index if record.placement and record.placement.nodes.keys() <= its_providers else None
