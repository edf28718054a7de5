"""The dry driver's stand-in for the work of a TensorRT engine build or a MIGraphX compile."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager

from epcheck.dry.call_counts import CallCounts
from epcheck.dry.errors import RefusalError
from epcheck.dry.settings import DrySettings


class BuildSimulator:
    """Counts builds, and makes them slow or fail where the `EPCHECK_DRY_*` settings ask for it."""

    def __init__(self, settings: DrySettings, counts: CallCounts) -> None:
        self._settings = settings
        self._counts = counts
        self._attempts = itertools.count()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wraps one build, which is counted unless the body raises or the settings make it fail."""
        number = next(self._attempts)
        time.sleep(self._settings.build_seconds)
        if number in self._settings.failing_builds:
            raise RefusalError(f"Build {number} fails, as EPCHECK_DRY_FAIL_BUILDS asks.")
        yield
        self._counts.count("builds")
