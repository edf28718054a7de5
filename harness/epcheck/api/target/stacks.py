"""A stack against its members, and a unified provider against those that it wraps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from epcheck.api.outcomes import stop
from epcheck.api.target.base import TargetBase
from epcheck.checks import common, isolation, stacks
from epcheck.corpus.model import Model, Step
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision
from epcheck.trials.attempts import Depth
from epcheck.trials.station import Limits, Station

__tracebackhide__ = True


class Stacks(TargetBase):
    @property
    def _limits(self) -> Limits:
        return self._bench.settings.limits

    def _check_stack(self, model: Model, steps: Sequence[Step], told: list[str]) -> None:
        """`told` is what has been found to hold already."""
        if not (
            shared := self._for_check("isolation", model, steps, "load" if self.dry else "run")
        ):
            return
        trial = shared.trial
        if trial.placement is None:
            stop(common.unless_provider_ran(trial, Verdict("pass")))
        for at, provider in enumerate(trial.stack[:-1]):
            unfollowed = self._on_part(range(at + 1), model, steps, "load")
            if verdict := stacks.lost_priority(provider, trial, unfollowed):
                stop(common.unless_provider_ran(trial, verdict))
        busy = [at for at, name in enumerate(trial.stack) if trial.placement.ran_on(name)]
        told += ["priority is respected", *self._check_idle_members(model, steps, trial, busy)]
        verdict = Verdict("pass")
        if not self.dry:
            verdict = self._numbers(model, steps, replace(trial, stack=()))
            told.append("the answer is right")
        if verdict.status == "fail":
            alone = {
                name: self._on_member_alone(at, model, steps)
                for at, name in enumerate(self._info.stack)
                if at in busy
            }
            verdict = stacks.wrong_together(verdict, alone)
        elif verdict.status in ("pass", "fallback"):
            verdict = common.unless_provider_ran(trial, Verdict("pass", "; ".join(told)))
        self._notes.add(verdict)

    def _check_idle_members(
        self, model: Model, steps: Sequence[Step], trial: Trial, busy: list[int]
    ) -> list[str]:
        """Returns what was found to hold."""
        if not (idle := [name for at, name in enumerate(trial.stack) if at not in busy]):
            return []
        depth: Depth = "load" if self.dry else "run"
        without = self._on_part(busy, model, steps, depth)
        if self.dry:
            trial = replace(trial, trouble=None)  # of a run that another check asked for
        names = " and ".join(map(common.short_name, idle))
        if isolation.in_numbers_alone(trial, without):
            self._part(busy).close()
            if isolation.other_numbers(without, self._on_part(busy, model, steps, depth)):
                return [f"the idle {names} moves no node, and the numbers vary even without it"]
        if verdict := stacks.changed_by_idle(idle, trial, without):
            stop(common.unless_provider_ran(trial, verdict))
        return [f"the idle {names} changes nothing"]

    def _on_member_alone(self, at: int, model: Model, steps: Sequence[Step]) -> Verdict:
        trial = self._on_part([at], model, steps, "run")
        if trial.trouble:
            return common.failure(trial.trouble)
        return self._numbers(model, steps, trial)

    def _check_wrapped(self, model: Model, steps: Sequence[Step]) -> str:
        """Returns what was found."""
        roster, names = self._bench.roster, self._station.spec.wraps
        roster.probe(name for name in names if name not in roster.infos)
        infos = {name: roster.infos[name] for name in names}
        for name in (name for name, info in infos.items() if not info.available):
            stop(
                Verdict("not_run", f"{name}, which it wraps, can't be opened: {infos[name].cause}")
            )
        wrapped = [self._on_wrapped(name, model, steps) for name in names]
        trial = self._observer.share(model, steps, "load" if self.dry else "run").trial
        able = [each.name for each in wrapped if each.trial.load and not each.trial.trouble]
        if trial.trouble and (trial.load is None or not self.dry):
            verdict = self._of_trouble(model, steps, trial, trial.trouble)
            if able and verdict.status != "not_run":
                text = f"the model runs on {' and '.join(able)}, but not here: {verdict.message}"
                verdict = Verdict(
                    "fail", text, verdict.kind or "error", "provider", verdict.metrics
                )
            elif verdict.status == "fail":
                text = f"the model runs neither here nor on what it wraps: {verdict.message}"
                verdict = Verdict("inconclusive", text)
            stop(verdict)
        # Declaring a coarser precision than any of theirs doesn't make it match them.
        precisions = [info.precision for info in infos.values() if info.precision]
        coarsest = max(precisions, key=get_args(Precision).index, default=None)
        numbers = None if self.dry else self._parity_at(coarsest, model, steps, trial)
        verdict = stacks.matches(trial, numbers, wrapped)
        self._notes.metrics["wrapped"] = verdict.metrics["wrapped"]
        self._notes.add(common.unless_provider_ran(trial, verdict))
        return verdict.message

    def _on_wrapped(self, name: str, model: Model, steps: Sequence[Step]) -> stacks.Wrapped:
        info = self._bench.roster.infos[name]
        trial = self._bench.observers[name].share(model, steps, "load" if info.dry else "run").trial
        if info.dry and trial.load:
            trial = replace(trial, trouble=None)
        if info.dry or trial.trouble:
            return stacks.Wrapped(name, trial, None)
        return stacks.Wrapped(name, trial, self._parity_at(info.precision, model, steps, trial))

    def _part(self, members: Sequence[int]) -> Station:
        return self._bench.roster.part(self.name, tuple(members))

    def _on_part(
        self, members: Sequence[int], model: Model, steps: Sequence[Step], depth: Depth
    ) -> Trial:
        return self._observer.on(self._part(members), self._limits).observe(model, steps, depth)

    def _parity_at(
        self, precision: Precision | None, model: Model, steps: Sequence[Step], trial: Trial
    ) -> Verdict:
        # The placement of a stack is told once, with the final verdict.
        return self._against_oracle(precision, model, steps, replace(trial, stack=()))
