"""A target's sessions in each other's company."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from epcheck.api.outcomes import NotChecked, stop
from epcheck.api.process import Process
from epcheck.api.process.sessions import Judges
from epcheck.api.target.stacks import Stacks
from epcheck.checks import common, isolation, parity, stacks
from epcheck.corpus.model import Model, Step
from epcheck.records.messages import CPU, Options
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict
from epcheck.trials.company import Company, Guest

__tracebackhide__ = True


class Isolation(Stacks):
    @contextlib.contextmanager
    def process(self, *, fresh: bool = False) -> Iterator[Process]:
        """A process for several live sessions, apart from the one that the other checks use.

        Unless `fresh`, it may have served such a block before, but none in which anything went
        wrong, threads raced or libraries were unregistered.
        """
        with self._company(fresh) as company:
            process = self._process_for(company)
            yield process
            process._finish()

    def check_isolation(self, model: Model, /) -> None:
        """A stack against its members, a wrapper against the wrapped, else sessions in company."""
        spec, steps = self._station.spec, self._steps(model, (), {})
        told = [self._check_wrapped(model, steps)] if spec.wraps else []
        if spec.stack:
            self._check_stack(model, steps, told)
        if not (spec.wraps or spec.stack):
            self._check_company(model, steps)

    def check_options(self, model: Model, /, *changes: Options) -> None:
        """A session with changed options and one without don't depend on which was created first.

        The default changes are the target's `other_options`, else those known for its provider.
        """
        station, steps = self._station, self._steps(model, (), {})
        known = station.spec.other_options or station.provider.other_options(station.spec)
        tried: Sequence[Options | None] = changes or known
        # The CPU provider has no options but the session's.
        for each in tried or ([None] if self.provider == CPU else []):
            own, other = self._in_both_orders(model, steps, each, fresh=len(tried) > 1)
            if isolation.in_numbers_alone(*own) or isolation.in_numbers_alone(*other):
                again = self._in_both_orders(model, steps, each, fresh=True)
                if any(map(isolation.difference, (*own, *other), (*again[0], *again[1]))):
                    stop(Verdict("inconclusive", isolation.UNREPEATABLE))
            verdict = isolation.options_kept(each, own, other)
            if verdict.status != "pass":
                self._bench.roster.spare(self.name).close()  # it may have kept the other options
            self._notes.add(verdict)
        if not (tried or self.provider == CPU):
            stop(Verdict("not_run", isolation.NO_OPTIONS))

    def check_idle(self, model: Model, /) -> None:
        """Behind a CPU that takes every node, the provider changes nothing, to the last bit."""
        if self.provider == CPU:
            stop(Verdict("not_run", "the CPU provider can't be behind itself"))
        steps = self._steps(model, (), {})[:1]
        bare = self._part(()).trial(str(model.path), [steps[0].feeds], {}, self._limits)
        with self._company() as company:
            guest = replace(self._process_for(company)._guest(model), behind_cpu=True)
            behind = self._visit(company, [guest], steps[0], refusable=())[0]
        idle = [name for name in self._station.provider_names if name != CPU]
        verdict = stacks.lost_priority(CPU, behind, bare)
        verdict = verdict or stacks.changed_by_idle(idle, behind, bare)
        same = "the nodes" if self.dry else "the nodes and every bit of the outputs"
        self._notes.add(verdict or Verdict("pass", f"{same} are as without the provider"))

    def _check_company(self, model: Model, steps: Sequence[Step]) -> None:
        """Two sessions take the steps in opposite orders, then two threads share one of them."""
        if self.dry:
            stop(Verdict("not_run", parity.DRY))
        if not (shared := self._for_check("isolation", model, steps, "run")):
            return
        options = self._station.options(None) | shared.trial.derived_options
        with self.process(fresh=True) as process:
            first, second = (
                process._admit(process._guest(model, options), model, steps) for _ in range(2)
            )
            for step in range(len(steps)):
                first.run(step)
                second.run(len(steps) - 1 - step)
            process.race(process.running(first), process.running(first, min(1, len(steps) - 1)))

    def _in_both_orders(
        self, model: Model, steps: Sequence[Step], changes: Options | None, fresh: bool
    ) -> tuple[tuple[Trial, Trial], tuple[Trial, Trial]]:
        seen = []
        for order in (1, -1):
            # A process that is not fresh has had the target's own options first in any case.
            with self._company(fresh=fresh or order == -1) as company:
                process = self._process_for(company)
                own = process._guest(model)
                other = replace(process._guest(model, changes), optimize=changes is not None)
                seen.append(self._visit(company, [own, other][::order], steps[0], [other])[::order])
        (own_first, other_second), (own_second, other_first) = seen
        return (own_first, own_second), (other_first, other_second)

    def _visit(
        self, company: Company, guests: list[Guest], step: Step, refusable: Sequence[Guest]
    ) -> list[Trial]:
        """All are created before any runs. Only the `refusable` may end in an error."""

        def checked(guest: Guest, trial: Trial) -> Trial:
            # The first session of a process has no other to blame.
            excused = guest in refusable or guest is not guests[0]
            if trial.trouble and not (excused and trial.trouble.kind == "error"):
                stop(common.of_trouble(trial, trial.trouble))
            return trial

        opened = [checked(guest, company.open(guest)) for guest in guests]
        trials = [
            trial if trial.trouble else checked(guest, company.run(guest, trial, step.feeds, ""))
            for guest, trial in zip(guests, opened, strict=True)
        ]
        if trouble := company.forget().trouble:
            stop(common.of_trouble(company.seen, trouble))
        return trials

    @contextlib.contextmanager
    def _company(self, fresh: bool = False) -> Iterator[Company]:
        station = self._bench.roster.spare(self.name)
        if fresh:
            station.close()
        station.worker.start()
        company = Company(station, self._limits)
        try:
            yield company
            if company.spoilt:
                station.close()
        except NotChecked:
            if company.spoilt or company.forget().trouble:
                station.close()
            raise
        except BaseException:
            station.close()
            raise

    def _process_for(self, company: Company) -> Process:
        judges = Judges(lambda model, dims: self._steps(model, (), dims), self._parity_of_step)
        bench = self._bench
        return Process(company, judges, self._notes, bench.scratch, bench.settings.race_seed)

    def _parity_of_step(
        self, model: Model, steps: Sequence[Step], at: int, trial: Trial
    ) -> Verdict:
        verdict = self._against_oracle(self._info.precision, model, steps, trial, slice(at, at + 1))
        return replace(verdict, message=verdict.message.replace(" in run 0", f" in step {at}", 1))
