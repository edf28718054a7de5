"""A target's outputs."""

import contextlib
from dataclasses import replace
from typing import Any

from epcheck.api.outcomes import stop
from epcheck.api.target.base import Feeds, Sizes, TargetBase
from epcheck.checks import common, onnx_rule, parity, placed
from epcheck.checks.parity_strength import hold_no_number
from epcheck.corpus.model import Model
from epcheck.corpus.static_shapes import Form
from epcheck.errors import InputError
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict

__tracebackhide__ = True
_ONLY_ALONE = "it is right alone, but failed on a device that earlier cases had used"
_NO_NUMBER = "every output is empty or not finite on these inputs; give others with --input"
_MAY_BE_HALF = (
    "cure: it is right to float16's precision; if the provider is meant to compute in that, "
    'set `precision = "fp16"` in the target\'s table'
)


class Numbers(TargetBase):
    def check_parity(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> None:
        """The outputs equal the stored ones, or an independent reference's."""
        if self.dry:
            remarks = filter(None, [self._place_dry(model)])
            self._notes.add(Verdict("not_run", "; ".join([parity.DRY, *remarks])))
            return
        self._notes.metrics |= placed.operator_metrics(model)
        rule = None if feeds else model.onnx_rule
        if rule:
            self._notes.metrics["onnx_rule"] = False
        model = self.fit(model)
        for form in self._forms(model, self._steps(model, feeds, dims)):
            self._parity(form, rule)

    def _parity(self, form: Form, rule: tuple[float, float] | None) -> None:
        model, steps, remark = form
        while shared := self._for_check("parity", model, steps, "run"):
            verdict = self._numbers(model, steps, shared.trial)
            if rule:
                passed = self._notes.metrics["onnx_rule"]
                verdict = onnx_rule.where_it_disagrees(shared.trial, verdict, passed, atol=rule[1])
            if verdict.status == "fail" and shared.anchored:
                self._again_alone(shared)
                continue
            if verdict.status == "pass" and shared.failed_anchored:
                warnings = [*verdict.metrics.get("warnings", ()), _ONLY_ALONE]
                verdict = replace(verdict, metrics=verdict.metrics | {"warnings": warnings})
            if verdict.status == "pass" and self._shows_nothing(form, shared.trial):
                verdict = replace(verdict, status="inconclusive", message=_NO_NUMBER)
            verdict = common.with_remark(verdict, remark)
            if verdict.kind == "mismatch" and self._may_be_half(form, shared.trial):
                verdict = common.with_remark(verdict, _MAY_BE_HALF)
            self._notes.add(self._kept(shared, "run", verdict))
            return

    def _shows_nothing(self, form: Form, trial: Trial) -> bool:
        """A test or a stored output may be about just such values, but generated inputs aren't."""
        if not self._notes.one_of_the_model_checks or any(step.expected for step in form.steps):
            return False
        if form.model.fixed:
            return False
        return hold_no_number(value for run in trial.runs for value in run.outputs.values())

    def _may_be_half(self, form: Form, trial: Trial) -> bool:
        """Many accelerators compute float32 in float16, and only their vendor can say so."""
        undeclared = not (self._station.provider.name or self._station.spec.precision)
        return (
            undeclared and self._numbers_at("fp16", form.model, form.steps, trial).status == "pass"
        )

    def _place_dry(self, model: Model) -> str | None:
        """For coverage, where no other check is going to create a session. Says why if it can't."""
        checks = self._bench.settings.checks
        by_others = {"memcpy", "rebuilds"} & set(checks) if checks else not model.fixed
        lowering = self._bench.lowerings[self.name]
        if by_others or not self._notes.one_of_the_model_checks:
            return None
        if obstacle := lowering.obstacle(model):
            return obstacle
        model = self.fit(model)
        with contextlib.suppress(InputError):  # no inputs for a profile, which parity doesn't judge
            steps = self._steps_for_loading(model)
            shared = self._observer.share(model, steps, "load")
            self._note_trial("parity", shared)
            if trouble := shared.trial.trouble:
                return common.of_trouble(shared.trial, trouble).message
        return None

    def run(self, model: Model, feeds: Feeds | None = None, /, **dims: int) -> dict[str, Any]:
        """The outputs, by name, of one run on a new session."""
        model = self.fit(model)
        steps = self._steps(model, [] if feeds is None else [feeds], dims)
        if self.dry:
            stop(Verdict("not_run", parity.DRY))
        model, steps, _ = next(self._forms(model, steps[:1]))
        return self._anew(model, steps, "run").runs[0].outputs
