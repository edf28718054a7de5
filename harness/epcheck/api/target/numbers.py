"""A target's outputs."""

from typing import Any

from epcheck.api.outcomes import stop
from epcheck.api.target.base import Feeds, Sizes, TargetBase
from epcheck.checks import parity
from epcheck.corpus.model import Model
from epcheck.records.results import Verdict

__tracebackhide__ = True


class Numbers(TargetBase):
    def check_parity(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> None:
        """The outputs equal the stored ones, or an independent reference's."""
        if self.dry:
            self._notes.add(Verdict("not_run", parity.DRY))
            return
        steps = self._steps(model, feeds, dims)
        if shared := self._for_check("parity", model, steps, "run"):
            verdict = self._numbers(model, steps, shared.trial)
            self._notes.add(self._kept(shared, "run", verdict))

    def run(self, model: Model, feeds: Feeds | None = None, /, **dims: int) -> dict[str, Any]:
        """The outputs, by name, of one run on a new session."""
        steps = self._steps(model, [] if feeds is None else [feeds], dims)
        if self.dry:
            stop(Verdict("not_run", parity.DRY))
        return self._anew(model, steps[:1], "run").runs[0].outputs
