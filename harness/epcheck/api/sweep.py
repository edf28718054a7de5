"""The outcome of a shape sequence on one session."""

from typing import Any

from epcheck.api.forecast import Forecast
from epcheck.api.outcomes import stop
from epcheck.checks import parity, rebuilds
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict


class Sweep:
    """Asking for what the target can't know ends the test without a pass."""

    def __init__(self, trial: Trial, forecast: Forecast) -> None:
        self._trial, self._forecast = trial, forecast

    @property
    def builds(self) -> list[int]:
        """Engines built at session creation, then in each run."""
        return self._counted().builds or []

    @property
    def predicted_builds(self) -> list[int] | None:
        """Like `builds`, by the provider's rule. None where that isn't known."""
        return self._forecast.builds

    @property
    def rebuilds(self) -> int:
        """The builds after each engine's first."""
        return rebuilds.count_rebuilds(self._counted())

    @property
    def build_seconds(self) -> list[float] | None:
        """Like `builds`. None on a dry target."""
        return rebuilds.build_seconds(self._counted())

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """Each run's outputs by name."""
        if self._trial.dry:
            stop(Verdict("not_run", parity.DRY))
        return [run.outputs for run in self._trial.runs]

    def _counted(self) -> Trial:
        if self._trial.fell_back:
            stop(Verdict("fallback", f"{self._trial.provider} took no node, so built nothing"))
        if self._trial.builds is None:
            stop(Verdict("inconclusive", rebuilds.NO_EVIDENCE))
        if doubt := rebuilds.doubt_about_count(
            self._trial, self._forecast.ops, self._forecast.builds
        ):
            stop(Verdict("inconclusive", doubt))
        return self._trial
