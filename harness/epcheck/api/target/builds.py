"""A target's engine builds as shapes change."""

from epcheck.api.sweep import Sweep
from epcheck.api.target.base import Feeds, Sizes, TargetBase
from epcheck.checks import rebuilds
from epcheck.corpus.model import Model
from epcheck.records.messages import CPU
from epcheck.records.results import Verdict

__tracebackhide__ = True


class Builds(TargetBase):
    def check_rebuilds(
        self, model: Model, /, *feeds: Feeds, budget: int | None = None, **dims: Sizes
    ) -> None:
        """Count and time the builds, from cold. `budget` defaults to `--max-rebuilds`."""
        budget = self._budget_of("rebuilds", model, budget)
        if self.provider == CPU or (self.dry and "build_evidence" not in self._info.offers):
            self._notes.add(Verdict("not_run", "this provider builds no engines"))
            return
        steps = self._steps(model, feeds, dims, with_stored=False)
        if shared := self._for_check("rebuilds", model, steps, "builds"):
            explicit = self._station.spec.explicit_profiles
            self._notes.add(rebuilds.judge(shared.trial, steps, budget, explicit, model.ops))

    def sweep(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> Sweep:
        """Run a sequence on one new session, from cold."""
        steps = self._steps(model, feeds, dims, with_stored=False)
        return Sweep(self._anew(model, steps, "builds"), model.ops)
