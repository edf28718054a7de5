"""Which tests a run has: each function by case and target, less what wasn't asked for."""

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
from epcheck.plugin.invocation import is_xdist_worker
from epcheck.plugin.keywords import worth_collecting
from epcheck.plugin.marker import requirements_of
from epcheck.plugin.result_id import EVERY_MODEL, ResultId, identify
from epcheck.plugin.shortcuts import Shortcuts
from epcheck.run_context import RunContext

PENDING = pytest.StashKey[PendingResult]()
IDENTITY = pytest.StashKey[ResultId]()


def identity_of(item: pytest.Item) -> ResultId | None:
    return item.stash.get(IDENTITY, None)


class Selection:
    def __init__(
        self,
        config: pytest.Config,
        given: Mapping[str, Any],
        run_context: RunContext,
        shortcuts: Shortcuts,
    ) -> None:
        self._config, self._given, self._run_context, self._shortcuts = (
            config,
            given,
            run_context,
            shortcuts,
        )
        self._wanted: dict[tuple[object, str], set[str]] = {}
        self._selects = functools.cache(self._selects_anew)

    @functools.cached_property
    def targets(self) -> list[str]:
        target_pool, settings = self._run_context.target_pool, self._run_context.settings
        chosen = target_pool.choose(settings.targets)
        if "isolation" in (settings.checks or ["isolation"]):
            target_pool.require_wrapped(chosen)
        return chosen

    def add_shipped_cases(self) -> None:
        """`--ep-suite` and `--ep-path` bring their own tests."""
        if not self._given.keys() & {"path", "suite"}:
            return
        # By file: a folder would be searched by the project's own `python_files`.
        with_core = self._run_context.settings.with_core
        needed = sorted(shipped.CASES.glob("test_*.py")) if with_core else [EVERY_MODEL]
        args = self._config.args
        paths = [Path(arg.partition("::")[0]).resolve() for arg in args]
        if not any(path.is_relative_to(shipped.CASES) for path in paths):
            self._config.args = [*args, *map(str, needed)]

    def parametrize(self, metafunc: pytest.Metafunc, wanted: set[str], all_ours: bool) -> None:
        """`wanted` are the test's fixtures from epcheck. With `all_ours` it has no others."""
        definition = metafunc.definition
        try:
            check = requirements_of(definition).check
        except InputError as error:
            pytest.fail(f"{definition.nodeid}: {error}", pytrace=False)
        selected = self._selects(check, definition.path, "case" in wanted)
        self._wanted[definition.parent, definition.name] = wanted
        if selected and "case" in wanted:
            cases: Sequence[Case] = self._run_context.settings.cases_for(check)
            if definition.path == EVERY_MODEL:
                cases = worth_collecting(cases, self.targets, definition)
                if check != "latency" and all_ours:
                    self._shortcuts.functions.add(definition.name)
            metafunc.parametrize("case", cases, ids=[case.id for case in cases], indirect=True)
        if selected and "target" in wanted:
            metafunc.parametrize("target", self.targets, indirect=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._run_context.settings.targets:
            _ = self.targets  # a named target must open even if no selected test uses it
        for item in items:
            key = item.parent, getattr(item, "originalname", "")
            if key in self._wanted:
                self._adopt(item, self._wanted[key])
        dropped = {item for item in items if PENDING in item.stash and IDENTITY not in item.stash}
        self._config.hook.pytest_deselected(items=list(dropped))
        items[:] = self._by_case([item for item in items if item not in dropped])

    def _selects_anew(self, check: str, path: Path, takes_cases: bool) -> bool:
        settings, path = self._run_context.settings, path.resolve()
        if takes_cases and not settings.cases_for(check):
            return False
        of_a_suite = path.is_relative_to(shipped.CASES) and path != EVERY_MODEL
        named = settings.checks or settings.extra_checks
        if path == EVERY_MODEL and CHECKS[check].runs_on == "request" and check not in named:
            return False
        return check in (settings.checks or [check]) and (settings.with_core or not of_a_suite)

    def _adopt(self, item: pytest.Item, wanted: set[str]) -> None:
        item.stash[PENDING] = PendingResult()
        if not self._selects(requirements_of(item).check, item.path, "case" in wanted):
            return
        target = _parameter(item, "target") if "target" in wanted else None
        identity = identify(item, target if isinstance(target, str) else None)
        if self._is_covered_by_the_cases(identity):
            return
        item.stash[IDENTITY] = identity
        if identity.model and isinstance(item, pytest.Function):
            self._shortcuts.locate(item)
        item.stash[PENDING].is_model_check = identity.model is not None
        item.stash[PENDING].has_target = identity.target is not None
        item.stash[PENDING].needs_proof = identity.check == "parity" and identity.target is not None
        if identity.check == "latency" and is_xdist_worker(self._config):
            # One worker times all the targets of a case, in turn.
            group = f"latency.{zlib.crc32(identity.case.encode(errors='replace'))}"
            item.add_marker(pytest.mark.xdist_group(group))
        elif identity.model and is_xdist_worker(self._config):
            # Under `--dist loadgroup` the checks of a case and target then share one session,
            # and TensorRT's advice is verified by the build that its explicit twin needs anyway.
            family = (identity.target or "").replace("-profiles", "")
            group = f"{self._order[identity.model]}.{family}"
            item.add_marker(pytest.mark.xdist_group(group))

    def _is_covered_by_the_cases(self, identity: ResultId) -> bool:
        """A lone provider's isolation has cases of its own, so few models need that check."""
        if identity.check != "isolation" or not (identity.model and identity.target):
            return False
        settings = self._run_context.settings
        spec = settings.specs[identity.target]
        named = "isolation" in (settings.checks or settings.extra_checks)
        return not (spec.stack or spec.wraps) and (identity.shipped or not named)

    @functools.cached_property
    def _order(self) -> dict[Case, int]:
        return {case: index for index, case in enumerate(self._run_context.settings.cases)}

    def _by_case(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Put each model's tests together, so that it is loaded and answered once."""
        movable = {
            item: (self._order[identity.model], self.targets.index(identity.target))
            for item in items
            if (identity := item.stash.get(IDENTITY, None)) and identity.model and identity.target
        }
        ordered = iter(sorted(movable, key=movable.__getitem__))
        return [next(ordered) if item in movable else item for item in items]


def _parameter(item: pytest.Item, name: str) -> object:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(name) if callspec else None
