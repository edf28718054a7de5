"""A target's engine builds as shapes change."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from epcheck.api.forecast import Forecast
from epcheck.api.sweep import Sweep
from epcheck.api.target.base import Feeds, Sizes, TargetBase
from epcheck.checks import given_profiles, rebuild_causes, rebuild_cures, rebuilds
from epcheck.corpus import profile_fit, profile_syntax
from epcheck.corpus.model import Model, Step
from epcheck.errors import InputError
from epcheck.providers import provider_for
from epcheck.providers.stacked import may_build
from epcheck.records.messages import CPU
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict
from epcheck.trials.observer import Shared

__tracebackhide__ = True


class Builds(TargetBase):
    def check_rebuilds(
        self, model: Model, /, *feeds: Feeds, budget: int | None = None, **dims: Sizes
    ) -> None:
        """Count, time and predict the builds, from cold, and check the answers after each.

        `budget` defaults to `--max-rebuilds`, then to the configuration's.
        """
        budget = self._budget_of("rebuilds", model, budget)
        only_cpu = self.provider == CPU and not self._info.stack
        if only_cpu or (self.dry and "build_evidence" not in self._info.offers):
            self._notes.add(Verdict("not_run", "this provider builds no engines"))
            return
        if self._station.spec.static_shapes and any(spec.is_dynamic for spec in model.inputs):
            self._notes.add(Verdict("not_run", "with static_shapes, each shape is a new session"))
            return
        steps = self._steps(model, feeds, dims, with_stored=False)
        if not (shared := self._for_check("rebuilds", model, steps, "builds")):
            return
        if shared.trial.stack and not self._a_builder_took_nodes(shared.trial):
            self._notes.add(Verdict("not_run", "no member that builds engines took a node"))
            return
        trial, forecast = shared.trial, self._forecast(model, steps, shared.trial)
        outlook = forecast.outlook()
        verdict = rebuilds.judge(trial, steps, budget, self._explicit(model), forecast.ops, outlook)
        if given := self._given_profiles(model):
            verdict = given_profiles.judge(verdict, given, model, steps, trial)
        elif trial.derived_options:
            verdict = replace(verdict, metrics=verdict.metrics | {"profile": trial.derived_options})
        if verdict.metrics["rebuilds"] and not self.dry:
            verdict = self._with_answers(verdict, shared)
        ahead = outlook.logged and outlook.logged.predicted_rebuilds
        if trial.builds and (rebuilds.count_rebuilds(trial) or ahead):
            verdict = self._with_cure(verdict, shared, forecast)
        # Where parity runs too, it finds the same mismatch, and one round of blame is enough.
        if verdict.kind == "mismatch" and "parity" not in (
            self._bench.settings.checks or ["parity"]
        ):
            self._kept(shared, "builds", verdict)
        self._notes.add(verdict)

    def sweep(
        self, model: Model, /, *feeds: Feeds, profile: Sequence[str] | None = None, **dims: Sizes
    ) -> Sweep:
        """Run a sequence on one new session, from cold.

        `profile` is the minimum, optimum and maximum, such as `("x:1x4", "x:4x4", "x:8x4")`.
        """
        if profile is not None:
            model = self._with_profile(model, profile)
        steps = self._steps(model, feeds, dims, with_stored=False)
        trial = self._anew(model, steps, "builds")
        return Sweep(trial, self._forecast(model, steps, trial))

    def _a_builder_took_nodes(self, trial: Trial) -> bool:
        """Or may have: a fallback and a lost placement have verdicts of their own."""
        if trial.placement is None or trial.fell_back:
            return True
        members = zip(trial.stack, self._station.spec.stack, strict=True)
        busy = (member for name, member in members if name in trial.placement.nodes)
        return any(may_build(provider_for(member)) for member in busy)

    def _with_profile(self, model: Model, profile: Sequence[str]) -> Model:
        if not self._station.spec.explicit_profiles:
            raise InputError('a test that gives a profile has needs="explicit_profiles"')
        if len(profile) != 3 or not (given := profile_syntax.parse(profile, ("min", "opt", "max"))):
            raise InputError("a profile is three strings: the minimum, optimum and maximum")
        profile_fit.check(given, model)
        return replace(model, profiles=given)

    def _explicit(self, model: Model) -> bool:
        return self._station.spec.explicit_profiles or self._given_profiles(model) is not None

    def _forecast(self, model: Model, steps: Sequence[Step], trial: Trial) -> Forecast:
        traffic = self._bench.traffic_behind(steps)
        return Forecast(model, steps, trial, self._explicit(model), self._bench.ruler, traffic)

    def _with_answers(self, verdict: Verdict, shared: Shared) -> Verdict:
        by_run = rebuild_causes.rebuilds_by_stage(shared.trial)[1:]
        first = next((at for at, count in enumerate(by_run) if count), 0)
        numbers = partial(self._numbers, shared.model, shared.steps, shared.trial)
        return rebuilds.with_answers(verdict, numbers(first), numbers())

    def _with_cure(self, verdict: Verdict, shared: Shared, forecast: Forecast) -> Verdict:
        metrics: dict[str, Any] = {}
        if forecast.advice:
            metrics = {"cure": rebuild_cures.PASTE, "advice": self._advice(shared, forecast)}
        elif not self._explicit(shared.model):
            options = self._station.spec.options
            metrics = {"cure": rebuild_cures.without_profiles(options, forecast.unnameable)}
        if metrics and verdict.kind == "budget":
            verdict = replace(verdict, message=f"{verdict.message}\ncure: {metrics['cure']}")
        return replace(verdict, metrics=verdict.metrics | metrics)

    def _advice(self, shared: Shared, forecast: Forecast) -> dict[str, Any]:
        options = profile_syntax.as_options(forecast.advice)
        trial = answers = None
        if self._bench.settings.verify_advice:
            trial = self._observer.with_options(shared.model, shared.steps, options)
            if not (self.dry or trial.trouble):
                answers = self._numbers(shared.model, shared.steps, trial)
        return {
            "options": options,
            **rebuild_cures.verification(trial, forecast.ops, answers),
            "caveats": rebuild_cures.caveats(
                forecast.uncached, forecast.follows_data, forecast.misses_rows, forecast.unmeasured
            ),
        }
