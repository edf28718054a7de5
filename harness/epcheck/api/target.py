"""The `target` fixture's object."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from epcheck.api.outcomes import Notes, stop
from epcheck.api.sweep import Sweep
from epcheck.api.throwaway import call_request, value_of
from epcheck.api.workbench import Workbench
from epcheck.checks import common, memcpy, parity, rebuilds
from epcheck.corpus.dims import in_step
from epcheck.corpus.load import checker_complaint
from epcheck.corpus.model import Model, Step
from epcheck.diagnose.failure import Failure
from epcheck.errors import InputError
from epcheck.records.messages import CPU
from epcheck.records.observations import Copies, Placement, Trial, Trouble
from epcheck.records.results import Verdict
from epcheck.textfiles import unknown_name
from epcheck.trials import evidence
from epcheck.trials.observer import Depth, Shared

P = ParamSpec("P")
T = TypeVar("T")
Feeds = Mapping[str, Any]
Sizes = int | Sequence[int]

__tracebackhide__ = True


class Target:
    """One provider, for the length of one test.

    A method that takes a model runs it on `feeds`, one mapping a run, or on generated inputs with
    the given sizes (`N=[4, 8]`). With neither, it takes the model's stored data sets, the run's
    `--dim`, or default sizes.
    """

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

    def check_parity(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> None:
        """The outputs equal the stored ones, or an independent reference's."""
        if self.dry:
            self._notes.add(Verdict("not_run", parity.DRY))
            return
        steps = self._steps(model, feeds, dims)
        if shared := self._for_check("parity", model, steps, "run"):
            precision = self._info.precision or "fp32"
            answer = self._bench.oracle.answer(model, steps, precision)
            override = self._bench.settings.override_for(model.name, self.name)
            verdict = parity.judge(shared.trial, steps, answer, precision, override)
            self._notes.add(self._kept(shared, "run", verdict))

    def check_memcpy(self, model: Model, /, *, budget: int | None = None) -> None:
        """Count the inserted copies. `budget` defaults to `--max-memcpy`."""
        budget = self._budget(budget, self._bench.settings.max_memcpy)
        if shared := self._for_check("memcpy", model, self._steps_for_loading(model), "load"):
            self._notes.add(memcpy.judge(shared.trial, budget))

    def check_rebuilds(
        self, model: Model, /, *feeds: Feeds, budget: int | None = None, **dims: Sizes
    ) -> None:
        """Count and time the builds, from cold. `budget` defaults to `--max-rebuilds`."""
        budget = self._budget(budget, self._bench.settings.max_rebuilds)
        if self.provider == CPU or (self.dry and "build_evidence" not in self._info.offers):
            self._notes.add(Verdict("not_run", "this provider builds no engines"))
            return
        steps = self._steps(model, feeds, dims, with_stored=False)
        if shared := self._for_check("rebuilds", model, steps, "builds"):
            explicit = self._station.spec.explicit_profiles
            self._notes.add(rebuilds.judge(shared.trial, steps, budget, explicit, model.ops))

    def run(self, model: Model, feeds: Feeds | None = None, /, **dims: int) -> dict[str, Any]:
        """The outputs, by name, of one run on a new session."""
        steps = self._steps(model, [] if feeds is None else [feeds], dims)
        if self.dry:
            stop(Verdict("not_run", parity.DRY))
        return self._anew(model, steps[:1], "run").runs[0].outputs

    def sweep(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> Sweep:
        """Run a sequence on one new session, from cold."""
        steps = self._steps(model, feeds, dims, with_stored=False)
        return Sweep(self._anew(model, steps, "builds"), model.ops)

    def copies(self, model: Model, /) -> Copies:
        """The Memcpy nodes inserted into the model."""
        trial = self._anew(model, self._steps_for_loading(model), "load")
        return trial.copies or stop(memcpy.judge(trial, None))

    def placement(self, model: Model, /) -> Placement:
        """Which provider took which nodes."""
        trial = self._anew(model, self._steps_for_loading(model), "load")
        return trial.placement or stop(self._notes.conclusion())

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a module-level function in this target's worker, where `open_session` works."""
        station = self._station
        stack = station.provider.stack(station.spec, station.provider.options(station.spec, None))
        limits = self._bench.settings.limits
        limit = limits.build if station.provider.may_compile else limits.run
        answer = station.worker.ask(call_request(function, args, kwargs, stack), "call", limit)
        if answer.trouble:
            station.close()
        activity = (answer.driver,) if answer.driver else ()
        seen = Trial(self.provider, self.dry, driver=activity)
        if answer.trouble and (excuse := common.stand_in_limit(seen, answer.trouble)):
            stop(Verdict("not_run", excuse))
        for placement in evidence.placements(answer.log):
            self._note_placement(Trial(self.provider, self.dry, placement=placement))
        return cast("T", value_of(answer))

    def _budget(self, own: int | None, default: int | None) -> int | None:
        budget = default if own is None else own
        if budget is not None:
            self._notes.metrics["budget"] = budget
        return budget

    def _steps(
        self,
        model: Model,
        feeds: Sequence[Feeds],
        dims: Mapping[str, Sizes],
        with_stored: bool = True,
    ) -> Sequence[Step]:
        self._notes.ops.update(dict.fromkeys(model.ops))
        if feeds and dims:
            raise InputError("give either feeds or sizes, not both")
        if feeds:
            return [Step(values, {}) for values in feeds]
        for name in dims.keys() - set(model.dims):
            raise InputError(f"{model.name}: {unknown_name('dimension', name, model.dims)}")
        sizes = in_step({name: np.ravel(each).tolist() for name, each in dims.items()})
        return self._bench.steps(
            model, sizes or self._bench.settings.dims, with_stored and not dims
        )

    def _steps_for_loading(self, model: Model) -> Sequence[Step]:
        try:
            return self._steps(model, (), {})
        except InputError:
            # Only a profile needs inputs before there is a session.
            if self._station.spec.explicit_profiles:
                raise
            return ()

    def _anew(self, model: Model, steps: Sequence[Step], depth: Depth) -> Trial:
        trial = self._observer.observe(model, steps, depth)
        if trial.trouble:
            verdict = self._of_trouble(model, steps, trial, trial.trouble)
            stop(self._kept(Shared(model, steps, trial, self._observer.earlier), depth, verdict))
        self._note_placement(trial)
        return trial

    def _note_placement(self, trial: Trial) -> None:
        self._notes.add(common.unless_provider_ran(trial, Verdict("pass")))

    def _for_check(
        self, check: str, model: Model, steps: Sequence[Step], depth: Depth
    ) -> Shared | None:
        """The trial that the checks share, or None once its trouble is noted."""
        shared = self._observer.share(model, steps, depth)
        trial, trouble = shared.trial, shared.trial.trouble
        if trouble is None or (depth == "load" and (trial.runs or trouble.phase == "run")):
            return shared
        verdict = self._of_trouble(model, steps, trial, trouble)
        if verdict.status == "fail" and self._notes.one_of_the_model_checks:
            shared.reported_by = shared.reported_by or check
            if shared.reported_by != check:
                verdict = Verdict("not_run", f"the session failed: see {shared.reported_by}")
        self._notes.add(self._kept(shared, depth, verdict))
        return None

    def _kept(self, seen: Shared, depth: Depth, verdict: Verdict) -> Verdict:
        if verdict.status == "fail":
            failure = Failure(seen.model, seen.steps, depth, seen.trial, verdict, seen.earlier)
            self._notes.failure = failure
        return verdict

    def _of_trouble(
        self, model: Model, steps: Sequence[Step], trial: Trial, trouble: Trouble
    ) -> Verdict:
        """Trouble is the provider's only if the model and its inputs are sound."""
        verdict = common.of_trouble(trial, trouble)
        misspelt = "No Op registered" in trouble.message
        if trouble.kind != "error" or (verdict.status == "unsupported" and not misspelt):
            return verdict
        oracle = self._bench.oracle
        if trouble.step is not None and (why := oracle.refusal(model, steps, trouble.step)):
            raise InputError(
                f"{model.name}: the inputs of run {trouble.step} don't suit the model; give sizes "
                f"with --dim, or inputs in a test folder ({why})"
            )
        # ONNX Runtime runs many models that the checker rejects, so it takes both to blame one.
        refused = trouble.phase == "load" and not oracle.loads(model)
        if refused and (complaint := checker_complaint(model)):
            raise InputError(f"{model.name}: not a valid model: {complaint}")
        return verdict
