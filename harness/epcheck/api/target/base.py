"""What every check of a target needs: a model's steps, its trial, and what trouble means."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.api.diagnosis import lasting_stations
from epcheck.api.outcomes import Notes, stop
from epcheck.api.workbench import Workbench
from epcheck.checks import common, given_profiles, onnx_rule, parity, placed
from epcheck.corpus import profile_fit
from epcheck.corpus.datasets import contradiction
from epcheck.corpus.dims import in_step
from epcheck.corpus.load import checker_complaint
from epcheck.corpus.model import Model, Step
from epcheck.corpus.profile_syntax import Profiles
from epcheck.corpus.static_shapes import Form, static_forms
from epcheck.diagnose.failure import Failure
from epcheck.errors import InputError
from epcheck.records.observations import Trial, Trouble
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision
from epcheck.textfiles import unknown_name
from epcheck.trials import profiles
from epcheck.trials.attempts import Depth
from epcheck.trials.observer import Shared

Feeds = Mapping[str, Any]
Sizes = int | Sequence[int]

__tracebackhide__ = True
_ALL = slice(None)
_OUT_OF_MEMORY = re.compile("Failed to allocate|bad_alloc|of memory|is memory for")


class TargetBase:
    def __init__(self, name: str, bench: Workbench, notes: Notes) -> None:
        self._bench, self._notes = bench, notes
        self._info = bench.roster.infos[name]
        self._station = bench.roster.stations[name]
        self._observer = bench.observers[name]
        self.name = name
        self.provider = self._info.provider or ""
        self.dry = self._info.dry

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    def fit(self, model: Model, /) -> Model:
        """A suite's case at an opset that this target loads, if that changes none of its
        operators. Any other model is returned as it is."""
        lowering = self._bench.lowerings[self.name]
        if obstacle := lowering.obstacle(model):
            self._notes.ops.update(dict.fromkeys(model.ops))
            stop(Verdict("unsupported", obstacle))
        fitted = lowering.fit(model)
        if model.stamp and fitted.stamp and fitted.stamp.opset < model.stamp.opset:
            self._notes.metrics["lowered"] = {"from": model.stamp.opset, "to": fitted.stamp.opset}
        return fitted

    def _budget(self, own: int | None, default: int | None) -> int | None:
        budget = default if own is None else own
        if budget is not None:
            self._notes.metrics["budget"] = budget
        return budget

    def _budget_of(self, check: str, model: Model, own: int | None) -> int | None:
        """The test's own, else the flag's, else the configuration's."""
        settings = self._bench.settings
        budget = self._budget(own, settings.budget_for(check, model.name, self.name))
        if budget is not None and own is None and settings.budget_flag(check) is None:
            self._notes.metrics[f"max_{check}"] = budget
        return budget

    def _given_profiles(self, model: Model) -> Profiles | None:
        return profiles.given_to(self._station.spec, model)

    def _steps(
        self,
        model: Model,
        feeds: Sequence[Feeds],
        dims: Mapping[str, Sizes],
        with_stored: bool = True,
    ) -> Sequence[Step]:
        self._notes.ops.update(dict.fromkeys(model.ops))
        given = self._given_profiles(model)
        if given and given.verbatim:
            profile_fit.check(given, model, shared=len(self._bench.settings.cases) > 1)
        if feeds and dims:
            raise InputError("give either feeds or sizes, not both")
        if feeds:
            return [Step(values, {}) for values in feeds]
        for name in dims.keys() - set(model.dims):
            raise InputError(f"{model.name}: {unknown_name('dimension', name, model.dims)}")
        sizes = in_step({name: np.ravel(each).tolist() for name, each in dims.items()})
        return self._bench.steps(
            model, sizes or self._bench.settings.dims, with_stored and not dims, given
        )

    def _steps_for_loading(self, model: Model) -> Sequence[Step]:
        try:
            return self._steps(model, (), {})
        except InputError:
            # Only a profile needs inputs before there is a session.
            if self._station.spec.explicit_profiles or self._given_profiles(model):
                raise
            return ()

    def _forms(self, model: Model, steps: Sequence[Step]) -> Iterator[Form]:
        """The model as it is, or under `static_shapes` a copy for each set of input shapes."""
        if self._station.spec.static_shapes and not model.fixed:
            return static_forms(model, steps, self._bench.scratch)
        return iter([Form(model, steps)])

    def _anew(self, model: Model, steps: Sequence[Step], depth: Depth) -> Trial:
        self._notes.used_target = True
        trial = self._observer.observe(model, steps, depth)
        if trial.trouble:
            verdict = self._of_trouble(model, steps, trial, trial.trouble)
            stop(self._kept(Shared(model, steps, trial, self._observer.earlier), depth, verdict))
        self._note_placement(trial)
        return trial

    def _numbers(
        self, model: Model, steps: Sequence[Step], trial: Trial, until: int | None = None
    ) -> Verdict:
        """The parity of the runs before `until`, or of all."""
        return self._numbers_at(self._info.precision or "fp32", model, steps, trial, until)

    def _numbers_at(
        self,
        precision: Precision,
        model: Model,
        steps: Sequence[Step],
        trial: Trial,
        until: int | None = None,
    ) -> Verdict:
        runs = replace(trial, runs=trial.runs[:until])
        if identical := parity.of_identical(runs, model, steps[:until], precision):
            return identical
        return self._against_oracle(precision, model, steps, runs, slice(until))

    def _against_oracle(
        self,
        precision: Precision | None,
        model: Model,
        steps: Sequence[Step],
        trial: Trial,
        ran: slice = _ALL,
    ) -> Verdict:
        """`ran` says which of the steps the trial has. The oracle is asked about all at once."""
        precision = precision or "fp32"
        answer = self._bench.oracle.answer(model, steps, precision)
        override = self._bench.settings.override_for(model.name, self.name)
        return parity.judge(trial, steps[ran], answer[ran], precision, override)

    def _note_placement(self, trial: Trial) -> None:
        self._notes.add(common.unless_provider_ran(trial, Verdict("pass")))

    def _for_check(
        self, check: str, model: Model, steps: Sequence[Step], depth: Depth
    ) -> Shared | None:
        """The trial that the checks share, or None once its trouble is noted."""
        observer = self._bench.lanes.observer_for(self.name, model)
        shared = observer.share(model, steps, depth, for_parity=check == "parity")
        first = shared.trial.trouble
        if shared.anchored and first and first.kind == "error" and not first.is_clean_refusal:
            self._again_alone(shared)
        trial, trouble = shared.trial, shared.trial.trouble
        self._note_trial(check, shared)
        if trouble is None or (depth == "load" and (trial.runs or trouble.phase == "run")):
            return shared
        verdict = self._of_trouble(model, steps, trial, trouble)
        if verdict.status == "fail" and self._notes.one_of_the_model_checks:
            shared.reported_by = shared.reported_by or check
            if shared.reported_by != check:
                text = f"the session failed: see {shared.reported_by}"
                verdict = Verdict("not_run", text, metrics={"failed_in": shared.reported_by})
        self._notes.add(self._kept(shared, depth, verdict))
        return None

    def _again_alone(self, shared: Shared) -> None:
        """Replaces an anchored trial, so that a verdict doesn't depend on the cases before it."""
        # In another worker, since the run's own is busy with the next cases.
        station = lasting_stations(self._bench, self.name)["target"]
        observer = self._observer.on(station, self._bench.settings.limits)
        shared.trial = observer.observe(shared.model, shared.steps, "run")
        shared.anchored, shared.earlier = False, ()
        shared.failed_anchored = True

    def _note_trial(self, check: str, seen: Shared) -> None:
        model, metrics = seen.model, self._notes.metrics
        self._notes.used_target = True
        self._notes.subject_on_cpu = placed.only_neighbours_taken(model, seen.trial)
        # A dry target has no parity, so its placement comes from any check.
        if check == "parity" or self.dry:
            metrics |= placed.operator_metrics(model, seen.trial)
        if check == "parity" and model.onnx_rule and seen.steps is model.stored and not self.dry:
            metrics["onnx_rule"] = onnx_rule.passes(seen.trial, seen.steps, *model.onnx_rule)

    def _kept(self, seen: Shared, depth: Depth, verdict: Verdict) -> Verdict:
        if seen.model.stamp and (lowered := self._notes.metrics.get("lowered")):
            remark = "opset {from} lowered to {to}, where its operators are the same".format(
                **lowered
            )
            verdict = common.with_remark(verdict, remark)
        if verdict.status == "fail" and verdict.blame != "model":
            failure = Failure(seen.model, seen.steps, depth, seen.trial, verdict, seen.earlier)
            self._notes.failure = failure
        return verdict

    def _of_trouble(
        self, model: Model, steps: Sequence[Step], trial: Trial, trouble: Trouble
    ) -> Verdict:
        """Trouble is the provider's only if the model and its inputs are sound."""
        given = self._given_profiles(model)
        if given and (refusal := given_profiles.of_trouble(given, model, steps, trial)):
            return refusal
        verdict = common.of_trouble(trial, trouble)
        misspelt = "No Op registered" in trouble.message
        if trouble.kind != "error" or (verdict.status == "unsupported" and not misspelt):
            return verdict
        oracle = self._bench.oracle
        if trouble.step is not None and (why := oracle.refusal(model, steps, trouble.step)):
            if model.fixed:  # the user didn't choose these inputs
                return Verdict("inconclusive", f"no source can run these inputs; {why}")
            raise InputError(f"{model.name}: {_misfit(model, steps, trouble.step, why)} ({why})")
        # ONNX Runtime runs many models that the checker rejects, so it takes both to blame one.
        # ONNX vouches for its own node tests.
        refused = trouble.phase == "load" and not model.onnx_rule and not oracle.loads(model)
        if refused and (complaint := checker_complaint(model)):
            raise InputError(f"{model.name}: not a valid model: {complaint}")
        return verdict


def _misfit(model: Model, steps: Sequence[Step], step: int, why: str) -> str:
    if _OUT_OF_MEMORY.search(why):
        return f"run {step} needs more memory than there is, on the CPU provider too"
    if clash := contradiction(model.inputs, steps[step]):
        return f"the inputs of run {step} don't suit the model: {clash}"
    cure = "give sizes with --dim, or inputs in a test folder"
    return f"the inputs of run {step} don't suit the model; {cure}"
