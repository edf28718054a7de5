"""What `compiled` writes to results.json."""

from __future__ import annotations

from collections.abc import Sequence

from epcheck.checks.metrics import Metrics


class CompiledMetrics(Metrics):
    """How the model was saved, and what loading it showed."""

    forms: Sequence[str] = ()
    """Where the saved models had their payload: `embedded` or `external`."""
    partitions: int | None = None
    """The number of EPContext nodes."""
    builds_on_load: int | None = None
    """The builds in all sessions of the saved models. None if they can't be counted."""
    symptom: str | None = None
    """What went wrong, in words by which findings group the failures."""
    untested: Sequence[str] = ()
    """Each part of the check that was left out, with the reason."""
