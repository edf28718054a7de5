"""Decides which tests a run has, and in what order.

Each test function is parametrized by case and target. The tests of checks that weren't asked for
are deselected, and each of the others gets a `ResultId` and a `PendingResult`.
"""

import functools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from epcheck import shipped
from epcheck.checks.outcomes import PendingResult
from epcheck.checks.registry import CHECKS
from epcheck.errors import InputError
from epcheck.loading.discover import Case
from epcheck.plugin import compat
from epcheck.plugin.fast_path import FastPath, cases_that_k_may_select
from epcheck.plugin.invocation import is_xdist_worker, last_failed
from epcheck.plugin.marker import requirements_of
from epcheck.plugin.result_id import RESULT_ID, ResultId, identify, result_id_of
from epcheck.plugin.slow_builds import SlowBuildSelection
from epcheck.run_context import RunContext

PENDING = pytest.StashKey[PendingResult]()
IS_LEFT_OUT = pytest.StashKey[bool]()
"""Marks a test that is reported as `not_run`, because its target's engine builds are slow."""


class Selection:
    """A pytest plugin that collects, deselects and orders epcheck's tests."""

    def __init__(
        self,
        config: pytest.Config,
        given: Mapping[str, Any],
        run_context: RunContext,
        fast_path: FastPath,
        slow_builds: SlowBuildSelection,
    ) -> None:
        self._slow_builds = slow_builds
        self._config, self._given, self._fast_path = config, given, fast_path
        self._settings, self._target_pool = run_context.settings, run_context.target_pool
        self._fixtures: dict[tuple[object, str], set[str]] = {}
        """The epcheck fixtures that each test function uses, by its parent node and its name."""
        self._is_selected = functools.cache(self._decide_selected)
        self._last_failed = set(last_failed(config) or ())

    @functools.cached_property
    def targets(self) -> list[str]:
        """The names of the run's targets. The first use probes them."""
        chosen = self._target_pool.choose(self._settings.targets)
        if self._allows("isolation"):
            self._target_pool.require_wrapped(chosen)
        return chosen

    def add_shipped_cases(self) -> None:
        """Adds to pytest's arguments the shipped tests that `--ep-suite` and `--ep-path` need."""
        if not self._given.keys() & {"path", "suite"}:
            return
        # By file: a folder would be searched by the project's own `python_files`.
        files = [shipped.EVERY_MODEL]
        if self._settings.with_core:
            files = sorted(shipped.CASES.glob("test_*.py"))
        paths = [Path(arg.partition("::")[0]).resolve() for arg in self._config.args]
        if not any(path.is_relative_to(shipped.CASES) for path in paths):
            self._config.args = [*self._config.args, *map(str, files)]

    def parametrize(self, metafunc: pytest.Metafunc, fixtures: set[str], no_others: bool) -> None:
        """Parametrizes a test function by case and target.

        `fixtures` names the epcheck fixtures that it uses. With `no_others`, it uses only those.
        """
        definition = metafunc.definition
        try:
            check = requirements_of(definition).check
        except InputError as error:
            pytest.fail(f"{definition.nodeid}: {error}", pytrace=False)
        self._fixtures[definition.parent, definition.name] = fixtures
        if not self._is_selected(check, definition.path, "case" in fixtures):
            return
        if "case" in fixtures:
            cases: Sequence[Case] = self._settings.cases_for(check)
            if definition.path == shipped.EVERY_MODEL:
                cases = cases_that_k_may_select(
                    self._cases_of_model_test(check), self.targets, definition
                )
                if check != "latency" and no_others:
                    self._fast_path.functions.add(definition.name)
            metafunc.parametrize("case", cases, ids=[case.id for case in cases], indirect=True)
        if "target" in fixtures:
            metafunc.parametrize("target", self.targets, indirect=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._settings.targets:
            _ = self.targets  # a named target must open even if no selected test uses it
        deselected = set()
        for item in items:
            key = item.parent, getattr(item, "originalname", "")
            if key in self._fixtures and not self._select(item, self._fixtures[key]):
                deselected.add(item)
        self._config.hook.pytest_deselected(items=list(deselected))
        items[:] = self._sorted_by_case([item for item in items if item not in deselected])
        # Those that are left out go first, so that the run's pace tells the time left.
        items.sort(key=lambda item: IS_LEFT_OUT not in item.stash)

    def _allows(self, check: str) -> bool:
        """True unless `--check` names only other checks."""
        return not self._settings.checks or check in self._settings.checks

    def _is_named(self, check: str) -> bool:
        """True if `--check` names this check."""
        return check in (self._settings.checks or self._settings.extra_checks)

    def _cases_of_model_test(self, check: str) -> Sequence[Case]:
        """The cases of a check's shipped test. One that runs on request has only its suites'."""
        cases = self._settings.cases_for(check)
        if self._last_failed:
            failed = {case for case, _, its_check in self._last_failed if its_check == check}
            cases = tuple(case for case in cases if case.id in failed)
        if CHECKS[check].runs_on != "request" or self._is_named(check):
            return cases
        return [case for case in cases if case.suite in CHECKS[check].suites]

    def _decide_selected(self, check: str, path: Path, takes_cases: bool) -> bool:
        """True if the run includes the tests of this check in this file."""
        path = path.resolve()
        if not self._allows(check) or (takes_cases and not self._settings.cases_for(check)):
            return False
        if path == shipped.EVERY_MODEL:
            return bool(self._cases_of_model_test(check))
        return self._settings.with_core or not path.is_relative_to(shipped.CASES)

    def _select(self, item: pytest.Item, fixtures: set[str]) -> bool:
        """Prepares a test to have a result. Returns False if the run leaves the test out."""
        pending = item.stash[PENDING] = PendingResult()
        if not self._is_selected(requirements_of(item).check, item.path, "case" in fixtures):
            return False
        target = compat.parameters(item).get("target") if "target" in fixtures else None
        result_id = identify(item, target if isinstance(target, str) else None)
        if self._is_redundant_isolation(result_id):
            return False
        key = result_id.case, result_id.target or "", result_id.check
        if self._last_failed and key not in self._last_failed:
            return False
        item.stash[RESULT_ID] = result_id
        if result_id.target and self._slow_builds.leaves_out(result_id, self.targets):
            item.stash[IS_LEFT_OUT] = True
        pending.is_model_check = result_id.model is not None
        pending.has_target = result_id.target is not None
        pending.needs_proof = pending.has_target and result_id.check == "parity"
        if is_xdist_worker(self._config) and (group := self._xdist_group(result_id)):
            item.add_marker(pytest.mark.xdist_group(group))
        return True

    def _xdist_group(self, result_id: ResultId) -> str | None:
        """The name shared by the tests that must go to one worker under `--dist loadgroup`."""
        if result_id.check == "latency":  # one worker times all the targets of a case, in turn
            return f"latency.{zlib.crc32(result_id.case.encode(errors='replace'))}"
        if result_id.model is None:
            return None
        # The checks of a case and target share one session, and the profile that is advised for
        # `tensorrt` is verified by the build that `tensorrt-profiles` needs anyway.
        family = (result_id.target or "").replace("-profiles", "")
        return f"{self._case_indices[result_id.model]}.{family}"

    def _is_redundant_isolation(self, result_id: ResultId) -> bool:
        """True for a model's isolation test on a single provider, which shipped tests cover.

        The user's own models still get that test if `--check` names it.
        """
        if result_id.check != "isolation" or not (result_id.model and result_id.target):
            return False
        spec = self._settings.specs[result_id.target]
        if spec.stack or spec.wraps:
            return False
        return result_id.shipped or not self._is_named("isolation")

    @functools.cached_property
    def _case_indices(self) -> dict[Case, int]:
        return {case: index for index, case in enumerate(self._settings.cases)}

    def _sorted_by_case(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Puts each model's tests together, so that it is loaded and evaluated only once.

        All other tests keep their places.
        """
        sort_keys = {}
        for item in items:
            result_id = result_id_of(item)
            if result_id and result_id.model and result_id.target:
                target_index = self.targets.index(result_id.target)
                sort_keys[item] = self._case_indices[result_id.model], target_index
        ordered = iter(sorted(sort_keys, key=sort_keys.__getitem__))
        return [next(ordered) if item in sort_keys else item for item in items]
