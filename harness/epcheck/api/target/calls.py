"""A case's own functions, run in a target's worker."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from epcheck.api.outcomes import stop
from epcheck.api.target.base import TargetBase
from epcheck.api.throwaway import Throwaway, call_request, value_of
from epcheck.api.venues import OnTarget
from epcheck.checks import common
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict
from epcheck.trials import evidence

P = ParamSpec("P")
T = TypeVar("T")

__tracebackhide__ = True


class Calls(TargetBase):
    @property
    def throwaway(self) -> Throwaway:
        """Runs functions on this target, in processes that serve nothing else."""
        venue = OnTarget(self._station.spec, self.provider, self._notes)
        return Throwaway(self._call_limit, venue, self._notes, self._bench.settings.race_seed)

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a module-level function in this target's worker, where `open_session` works."""
        station, self._notes.used_target = self._station, True
        message = call_request(function, args, kwargs, station.stack())
        answer = station.worker.ask(message, "call", self._call_limit)
        if answer.trouble:
            station.close()
        activity = (answer.driver,) if answer.driver else ()
        seen = Trial(self.provider, self.dry, driver=activity)
        if answer.trouble and (excuse := common.stand_in_limit(seen, answer.trouble)):
            stop(Verdict("not_run", excuse))
        for placement in evidence.placements(answer.log):
            self._note_placement(station.placed(placement))
        return cast("T", value_of(answer))

    @property
    def _call_limit(self) -> float:
        limits = self._bench.settings.limits
        return limits.build if self._station.provider.may_compile else limits.run
