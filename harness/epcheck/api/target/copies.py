"""A target's node placement and inserted copies."""

import traceback
from collections.abc import Sequence
from dataclasses import replace

from epcheck.api.outcomes import stop
from epcheck.api.target.base import Sizes, TargetBase
from epcheck.checks import common, memcpy
from epcheck.corpus.model import Model, Step
from epcheck.diagnose.copies.inquiry import Inquiry
from epcheck.errors import InputError
from epcheck.providers import provider_for
from epcheck.records.copies import MEMCPY, Copies, CopyReport
from epcheck.records.observations import Placement, Trial

__tracebackhide__ = True

_ALREADY_COPIES = (
    "the model has Memcpy nodes of its own, which the log doesn't count; if ONNX Runtime saved it, "
    "check the model that it was made from"
)
_SEVERAL_MEMBERS = "neither explained nor predicted: several members of the stack took nodes"


class InsertedCopies(TargetBase):
    def check_memcpy(self, model: Model, /, *, budget: int | None = None) -> None:
        """Count, explain and predict the inserted copies. `budget` defaults to the run's."""
        budget = self._budget_of("memcpy", model, budget)
        model, steps, remark = next(self._forms(model, self._steps_for_loading(model)))
        if shared := self._for_check("memcpy", model, steps, "load"):
            report = self._report_on_copies(model, shared.steps, shared.trial)
            self._notes.add(common.with_remark(memcpy.judge(shared.trial, budget, report), remark))

    def copies(self, model: Model, /) -> Copies:
        """The Memcpy nodes inserted into the model."""
        trial = self._loaded(model)
        return trial.copies or stop(memcpy.judge(trial, None))

    def explain_copies(self, model: Model, /, **dims: Sizes) -> CopyReport:
        """Each copy with its cause. Fails if the copies break ONNX Runtime's rules."""
        steps = self._steps(model, (), dims) if dims else self._steps_for_loading(model)
        model, steps, _ = next(self._forms(model, steps))
        trial = self._anew(model, steps, "load")
        report = self._report_on_copies(model, steps, trial)
        verdict = memcpy.judge(trial, None, report)
        if verdict.status == "inconclusive":
            stop(verdict)
        self._notes.add(verdict)
        return report

    def placement(self, model: Model, /) -> Placement:
        """Which provider took which nodes."""
        return self._loaded(model).placement or stop(self._notes.conclusion())

    def _loaded(self, model: Model) -> Trial:
        model, steps, _ = next(self._forms(model, self._steps_for_loading(model)))
        return self._anew(model, steps, "load")

    def _report_on_copies(self, model: Model, steps: Sequence[Step], trial: Trial) -> CopyReport:
        if MEMCPY.keys() & set(model.ops):
            return CopyReport(contradiction=_ALREADY_COPIES)
        if "device_memory" not in self._info.offers and not (trial.copies and trial.copies.total):
            return CopyReport()
        bench, station = self._bench, self._station
        if trial.stack:
            if (at := self._only_member_at_work(trial)) is None:
                return CopyReport(gaps=(_SEVERAL_MEMBERS,))
            station = bench.roster.part(self.name, (at,))
            trial = replace(trial, derived_options={} if at else trial.derived_options)
        inquiry = Inquiry(station, bench.cpu, bench.settings.limits, model, steps, trial)
        # Whatever goes wrong here, the count must still be recorded and held to its budget.
        try:
            return inquiry.report(bench.scratch)
        except InputError as error:
            return CopyReport(gaps=(f"neither explained nor predicted: {error}",))
        except Exception as error:
            self._notes.metrics["internal_error"] = traceback.format_exc()
            return CopyReport(gaps=(f"neither explained nor predicted: {error!r}",))

    def _only_member_at_work(self, trial: Trial) -> int | None:
        """The copies are then that member's own. The rules know one device, not several."""
        at = trial.stack.index(trial.provider)
        member = self._station.spec.stack[at]
        own = {trial.provider, *dict(provider_for(member).stack(member, {}))}
        return at if trial.placement and trial.placement.nodes.keys() <= own else None
