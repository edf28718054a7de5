"""`Sweep`, the object that `Target.sweep` returns to a user's test."""

from typing import Any

from epcheck.checks.outcomes import stop
from epcheck.checks.parity.judge import DRY
from epcheck.checks.rebuilds import build_counts
from epcheck.checks.rebuilds.judge import NO_EVIDENCE
from epcheck.checks.rebuilds.prediction import BuildPredictor
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


class Sweep:
    """The builds and outputs of one session that ran a sequence of shapes from cold.

    Reading an attribute that the target can't provide ends the test without a pass.
    """

    def __init__(self, record: SessionRecord, predictor: BuildPredictor) -> None:
        self._record, self._predictor = record, predictor

    @property
    def builds(self) -> list[int]:
        """The number of engines built at session creation, and then in each run."""
        return self._record_with_count().builds or []

    @property
    def predicted_builds(self) -> list[int] | None:
        """What `builds` should be by the provider's rule. None where that isn't known."""
        return self._predictor.builds

    @property
    def rebuilds(self) -> int:
        """The number of builds after each engine's first."""
        return build_counts.count_rebuilds(self._record_with_count())

    @property
    def build_seconds(self) -> list[float] | None:
        """The time spent on builds at creation, and then in each run. None on a dry target."""
        return build_counts.build_seconds(self._record_with_count())

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """Each run's outputs by name."""
        if self._record.dry:
            stop(Verdict("not_run", DRY))
        return [run.outputs for run in self._record.runs]

    def _record_with_count(self) -> SessionRecord:
        """Returns the record, or ends the test if its count of builds can't be believed."""
        record, predictor = self._record, self._predictor
        if record.fell_back:
            stop(Verdict("fallback", f"{record.provider} took no node, so built nothing"))
        if record.builds is None:
            stop(Verdict("inconclusive", NO_EVIDENCE))
        if why := build_counts.why_count_is_unreliable(record, predictor.ops, predictor.builds):
            stop(Verdict("inconclusive", why))
        return record
