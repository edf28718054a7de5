"""The outcome of a shape sequence on one session."""

from typing import Any

from epcheck.checks.outcomes import stop
from epcheck.checks.parity import judge as parity
from epcheck.checks.rebuilds import judge as rebuilds
from epcheck.checks.rebuilds.prediction import BuildPredictor
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


class Sweep:
    """Asking for what the target can't know ends the test without a pass."""

    def __init__(self, record: SessionRecord, predictor: BuildPredictor) -> None:
        self._record, self._predictor = record, predictor

    @property
    def builds(self) -> list[int]:
        """Engines built at session creation, then in each run."""
        return self._counted().builds or []

    @property
    def predicted_builds(self) -> list[int] | None:
        """Like `builds`, by the provider's rule. None where that isn't known."""
        return self._predictor.builds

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
        if self._record.dry:
            stop(Verdict("not_run", parity.DRY))
        return [run.outputs for run in self._record.runs]

    def _counted(self) -> SessionRecord:
        if self._record.fell_back:
            stop(Verdict("fallback", f"{self._record.provider} took no node, so built nothing"))
        if self._record.builds is None:
            stop(Verdict("inconclusive", rebuilds.NO_EVIDENCE))
        if doubt := rebuilds.doubt_about_count(
            self._record, self._predictor.ops, self._predictor.builds
        ):
            stop(Verdict("inconclusive", doubt))
        return self._record
