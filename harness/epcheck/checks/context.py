"""What a check works with: one target, the inputs for a model, and sessions that run it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from epcheck.checks import operator_placement, verdicts
from epcheck.checks.metrics import SessionMetrics
from epcheck.checks.outcomes import ModelFailure, PendingResult, stop
from epcheck.checks.session_failures import verdict_on_failure
from epcheck.errors import InputError
from epcheck.execution import profiles
from epcheck.execution.executor import CachedRecord, Depth
from epcheck.execution.record_builder import Feeds
from epcheck.inputs import profile_fit
from epcheck.inputs.static_shapes import ModelVariant, static_forms
from epcheck.model.dims import in_step
from epcheck.model.profile_syntax import Profiles
from epcheck.model.types import Model, Step
from epcheck.oracle.expected import Answer
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision
from epcheck.run_context import RunContext
from epcheck.textfiles import unknown_name

__tracebackhide__ = True

Sizes = int | Sequence[int]
"""A dimension's size, or its size in each run."""
Dims = Mapping[str, Sizes]


class CheckContext:
    """One target, for the length of one test.

    Its sessions give a crash, a refusal or a fallback to the CPU the same verdict in every check.
    """

    def __init__(self, name: str, run: RunContext, pending: PendingResult) -> None:
        self.name, self.run, self.pending = name, run, pending
        self.settings = run.settings
        self.info = run.target_pool.infos[name]
        self.worker = run.target_pool.workers[name]
        self.executor = run.executors[name]
        self.provider = self.info.provider or ""
        self.dry = self.info.dry
        self._session_to_blame: tuple[CachedRecord, Depth, Verdict | None] | None = None

    @property
    def precision(self) -> Precision:
        return self.info.precision or "fp32"

    @property
    def arithmetic(self) -> Arithmetic:
        return self.worker.provider.arithmetic(self.worker.spec)

    def answer(
        self, model: Model, steps: Sequence[Step], precision: Precision | None = None
    ) -> Answer:
        """The expected outputs of each step, with the tolerance of this target's arithmetic."""
        return self.run.oracle.answer(model, steps, precision or self.precision, self.arithmetic)

    def add(self, verdict: Verdict) -> None:
        """Adds a verdict to the test's result. A failure ends the test."""
        if self._session_to_blame:
            cached, depth, own = self._session_to_blame
            verdict = self.keep_for_blame(cached, depth, verdict, own)
            self._session_to_blame = None
        self.pending.add(verdict)

    def blame_next_verdict_on(
        self, cached: CachedRecord | None, depth: Depth, own: Verdict | None = None
    ) -> None:
        """Names the session that is run again to find the blame, if the next verdict fails.

        `own` is the verdict on that session, if it ran only a part of the model.
        """
        self._session_to_blame = (cached, depth, own) if cached else None

    def keep_for_blame(
        self, cached: CachedRecord, depth: Depth, verdict: Verdict, own: Verdict | None = None
    ) -> Verdict:
        """Keeps a failed session for the plugin to run again, and returns the verdict to report."""
        if cached.model.stamp and (lowered := self.pending.metrics.get("lowered")):
            remark = (
                f"opset {lowered['from']} lowered to {lowered['to']}, "
                "where its operators are the same"
            )
            verdict = verdicts.with_remark(verdict, remark)
        if verdict.status == "fail" and verdict.blame != "model":
            self.pending.failure_to_blame = ModelFailure(
                cached.model,
                cached.steps,
                depth,
                cached.record,
                own or verdict,
                cached.earlier,
                verdict,
            )
        return verdict

    def fit(self, model: Model) -> Model:
        """Lowers a suite's case to an opset that the target loads, or ends the test."""
        lowering = self.run.lowerings[self.name]
        if obstacle := lowering.obstacle(model):
            self.pending.add_ops(model)
            stop(Verdict("unsupported", obstacle))
        fitted = lowering.fit(model)
        if model.stamp and fitted.stamp and fitted.stamp.opset < model.stamp.opset:
            self.pending.metrics["lowered"] = {"from": model.stamp.opset, "to": fitted.stamp.opset}
        return fitted

    def budget(self, check: str, model: Model, own: int | None) -> int | None:
        """Records and returns the test's own budget, else the flag's, else the configuration's."""
        budget = self.settings.budget_for(check, model.name, self.name) if own is None else own
        if budget is not None:
            self.pending.metrics["budget"] = budget
            if own is None and self.settings.budget_flag(check) is None:
                self.pending.metrics[f"max_{check}"] = budget
        return budget

    def given_profiles(self, model: Model) -> Profiles | None:
        """The explicit profiles that the user gave for this model on this target."""
        return profiles.given_to(self.worker.spec, model)

    def steps(
        self,
        model: Model,
        feeds: Sequence[Feeds] = (),
        dims: Dims | None = None,
        with_stored: bool = True,
        depth: Depth = "run",
    ) -> Sequence[Step]:
        """The inputs of each run: `feeds`, else generated at `dims`, else the run's own choice.

        A decoder's steps take the target's own outputs, so they are run here, in the session that
        the checks share. `depth` is what the caller will need of that session.
        """
        self.pending.add_ops(model)
        given, dims = self.given_profiles(model), dims or {}
        if given and given.verbatim:
            profile_fit.check(given, model, shared=len(self.settings.cases) > 1)
        if feeds and dims:
            raise InputError("give either feeds or sizes, not both")
        if feeds:
            return [Step(values, {}) for values in feeds]
        if unknown := dims.keys() - set(model.dims):
            raise InputError(f"{model.name}: {unknown_name('dimension', min(unknown), model.dims)}")
        sizes = in_step({name: np.ravel(each).tolist() for name, each in dims.items()})
        with_stored = with_stored and not dims
        may_run = depth != "load" or self.worker.spec.explicit_profiles
        steps = self.run.steps(model, sizes or self.settings.dims, with_stored, given, may_run)
        if self.worker.spec.static_shapes and any(spec.is_dynamic for spec in model.inputs):
            return steps  # each shape gets a session of its own
        return self.executor.with_own_past(model, steps, depth)

    def steps_for_loading(self, model: Model) -> Sequence[Step]:
        """The model's steps, or none if they can't be made and creating a session needs none."""
        try:
            return self.steps(model, depth="load")
        except InputError:
            if self.worker.spec.explicit_profiles or self.given_profiles(model):
                raise  # a profile is derived from the steps
            return ()

    def variants(self, model: Model, steps: Sequence[Step]) -> Iterator[ModelVariant]:
        """The model as it is, or under `static_shapes` a copy for each set of input shapes."""
        if self.worker.spec.static_shapes and not model.fixed:
            return static_forms(model, steps, self.run.scratch)
        return iter([ModelVariant(model, steps)])

    def new_session(self, model: Model, steps: Sequence[Step], depth: Depth) -> SessionRecord:
        """Records a new session. If that fails, the test ends."""
        self.pending.used_target = True
        record = self.executor.observe(model, steps, depth)
        if record.failure:
            cached = CachedRecord(model, steps, record, self.executor.earlier)
            verdict = self.keep_for_blame(
                cached, depth, self.verdict_on_failure(model, steps, record)
            )
            if verdict.kind in ("crash", "timeout"):  # a test may expect an error, and catch it
                self.pending.failed_verdict = verdict
            stop(verdict)
        self.add_placement(record)
        return record

    def shared_session(
        self, check: str, model: Model, steps: Sequence[Step], depth: Depth
    ) -> CachedRecord | None:
        """The record that the checks of one model share.

        If the session failed, was refused or was not run, this adds that verdict and returns None.
        """
        executor = self.run.second_workers.executor_for(self.name, model)
        only_outputs = check in ("parity", "state", "compiled")
        cached = executor.observe_shared(model, steps, depth, for_parity=only_outputs)
        first = cached.record.failure
        if cached.on_used_device and first and first.kind == "error" and not first.is_clean_refusal:
            self.rerun_alone(cached)
        self.add_operator_metrics(check, cached)
        record, failure = cached.record, cached.record.failure
        if record.skipped_runs and not failure and check != "parity":
            self.pending.add(verdicts.unjudged_fallback(record))
            return None
        if failure is None or (depth == "load" and (record.runs or failure.phase == "run")):
            return cached
        verdict = self.verdict_on_failure(model, steps, record)
        if verdict.status == "fail" and self.pending.is_model_check:
            cached.reported_by = cached.reported_by or check
            if cached.reported_by != check:
                text = f"the session failed: see {cached.reported_by}"
                metrics = SessionMetrics(failed_in=cached.reported_by)
                verdict = Verdict("not_run", text, metrics=metrics.as_dict())
        self.pending.add(self.keep_for_blame(cached, depth, verdict))
        return None

    def taken_session(self, check: str, variant: ModelVariant) -> CachedRecord | None:
        """Like `shared_session`, but also None if the provider didn't take what the model tests."""
        cached = self.shared_session(check, variant.model, variant.steps, "run")
        if cached is None:
            return None
        placed = verdicts.unless_provider_ran(cached.record, Verdict("pass"))
        if placed.status != "pass" or self.pending.subject_fallback_message:
            self.add(placed)
            return None
        if variant.model.subjects:
            self.pending.metrics["subjects"] = variant.model.subjects
        return cached

    def rerun_alone(self, cached: CachedRecord) -> None:
        """Replaces a record from a used device, so that no verdict depends on earlier cases."""
        # The target's own worker is busy with the next cases.
        worker = self.run.target_pool.rerun_workers(self.name)["target"]
        cached.record = self.executor.with_worker(worker).observe(cached.model, cached.steps, "run")
        cached.on_used_device, cached.earlier = False, ()
        cached.failed_on_used_device = True

    def verdict_on_failure(
        self, model: Model, steps: Sequence[Step], record: SessionRecord
    ) -> Verdict:
        """The verdict on a record that has a failure. Raises `InputError` for a bad model."""
        return verdict_on_failure(self.run.oracle, model, steps, record, self.given_profiles(model))

    def add_placement(self, record: SessionRecord) -> None:
        """Adds a pass if the provider took a node, and a fallback if it took none."""
        self.pending.add(verdicts.unless_provider_ran(record, Verdict("pass")))

    def add_operator_metrics(self, check: str, cached: CachedRecord) -> None:
        """Records where each operator ran, from which coverage is counted."""
        model, record, pending = cached.model, cached.record, self.pending
        pending.used_target = True
        pending.subject_fallback_message = operator_placement.why_subject_is_untested(model, record)
        # A dry target has no parity, so its placement comes from any check.
        if check == "parity" or self.dry:
            pending.metrics |= operator_placement.operator_metrics(model, record)
