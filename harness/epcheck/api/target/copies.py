"""A target's node placement and inserted copies."""

from epcheck.api.outcomes import stop
from epcheck.api.target.base import TargetBase
from epcheck.checks import memcpy
from epcheck.corpus.model import Model
from epcheck.records.observations import Copies, Placement

__tracebackhide__ = True


class InsertedCopies(TargetBase):
    def check_memcpy(self, model: Model, /, *, budget: int | None = None) -> None:
        """Count the inserted copies. `budget` defaults to `--max-memcpy`."""
        budget = self._budget(budget, self._bench.settings.max_memcpy)
        if shared := self._for_check("memcpy", model, self._steps_for_loading(model), "load"):
            self._notes.add(memcpy.judge(shared.trial, budget))

    def copies(self, model: Model, /) -> Copies:
        """The Memcpy nodes inserted into the model."""
        trial = self._anew(model, self._steps_for_loading(model), "load")
        return trial.copies or stop(memcpy.judge(trial, None))

    def placement(self, model: Model, /) -> Placement:
        """Which provider took which nodes."""
        trial = self._anew(model, self._steps_for_loading(model), "load")
        return trial.placement or stop(self._notes.conclusion())
