"""What a TensorRT build and a MIGraphX compile share: they take time, can fail, and are counted."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager

from epcheck.dry.call_counts import CallCounts
from epcheck.dry.errors import RefusalError
from epcheck.dry.settings import DrySettings


class Builds:
    def __init__(self, settings: DrySettings, ledger: CallCounts) -> None:
        self._settings = settings
        self._ledger = ledger
        self._attempts = itertools.count()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Count one build, unless the body raises or the settings make it fail."""
        number = next(self._attempts)
        time.sleep(self._settings.build_seconds)
        if number in self._settings.failing_builds:
            raise RefusalError(f"Build {number} fails, as EPCHECK_DRY_FAIL_BUILDS asks.")
        yield
        self._ledger.count("builds")
