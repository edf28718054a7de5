"""The side of the plugin that collects and runs tests. Under pytest-xdist, each worker has one."""

import functools
import os
import shutil
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from epcheck import shipped
from epcheck.api.outcomes import Notes, stop
from epcheck.api.settings import read_settings
from epcheck.api.target import Target
from epcheck.api.throwaway import Throwaway
from epcheck.api.workbench import Workbench
from epcheck.corpus.discover import Case
from epcheck.corpus.model import Model
from epcheck.errors import InputError
from epcheck.plugin import fixtures, verdicts
from epcheck.plugin.activation import given_options, is_xdist_worker
from epcheck.plugin.expectations import Expectations
from epcheck.plugin.explain import Explainer
from epcheck.plugin.head_start import SCOUT
from epcheck.plugin.identity import EVERY_MODEL, Identity, identify, repeat_command
from epcheck.plugin.keywords import worth_collecting
from epcheck.plugin.lookahead import Lookahead
from epcheck.plugin.marker import demands_of
from epcheck.plugin.shortcuts import Shortcuts
from epcheck.plugin.time_budget import TimeBudget
from epcheck.records.results import Result, Verdict
from epcheck.report import inherited, store
from epcheck.worker.lifetime import die_with

_NOTES = pytest.StashKey[Notes]()
_IDENTITY = pytest.StashKey[Identity]()
# These need sessions of their own, and on some providers each session compiles the model anew.
_ON_REQUEST = ("outputs",)


class Run:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._given = given_options(config)
        settings = read_settings(self._given, config.invocation_params.dir)
        self._scratch = _scratch_folder(config)
        self.bench = Workbench(settings, self._scratch)
        config.add_cleanup(self.bench.close)
        if SCOUT in config.stash:
            self.bench.roster.adopt(config.stash[SCOUT])
        self.expected = Expectations(self.bench, self._given)
        self._explainer = Explainer(self.bench, self._given, config.invocation_params.dir)
        self._lookahead = Lookahead(self.bench, lambda item: item.stash.get(_IDENTITY, None))
        self._time = TimeBudget(self._given)
        self._wanted: dict[tuple[object, str], set[str]] = {}
        self._selects = functools.cache(self._selects_anew)
        self._shortcuts = Shortcuts()
        self._targets_reported = False
        # On its own a pytest-xdist worker lingers for a quarter of a minute, and ours with it.
        if getattr(config, "workerinput", {}).get("epcheck_controller") == os.getppid():
            die_with(os.getppid())

    @functools.cached_property
    def targets(self) -> list[str]:
        roster, settings = self.bench.roster, self.bench.settings
        chosen = roster.choose(settings.targets)
        if "isolation" in (settings.checks or ["isolation"]):
            roster.require_wrapped(chosen)
        return chosen

    def add_shipped_cases(self) -> None:
        """`--ep-suite` and `--ep-path` bring their own tests."""
        if not self._given.keys() & {"path", "suite"}:
            return
        # By file: a folder would be searched by the project's own `python_files`.
        with_core = self.bench.settings.with_core
        needed = sorted(shipped.CASES.glob("test_*.py")) if with_core else [EVERY_MODEL]
        args = self._config.args
        paths = [Path(arg.partition("::")[0]).resolve() for arg in args]
        if not any(path.is_relative_to(shipped.CASES) for path in paths):
            self._config.args = [*args, *map(str, needed)]

    def parametrize(self, metafunc: pytest.Metafunc, wanted: set[str]) -> None:
        definition = metafunc.definition
        try:
            check = demands_of(definition).check
        except InputError as error:
            pytest.fail(f"{definition.nodeid}: {error}", pytrace=False)
        selected = self._selects(check, definition.path, "case" in wanted)
        self._wanted[definition.parent, definition.name] = wanted
        if selected and "case" in wanted:
            cases: Sequence[Case] = self.bench.settings.cases_for(check)
            if definition.path == EVERY_MODEL:
                cases = worth_collecting(cases, self.targets, definition)
                if fixtures.are_all_ours(metafunc):
                    self._shortcuts.functions.add(definition.name)
            metafunc.parametrize("case", cases, ids=[case.id for case in cases], indirect=True)
        if selected and "target" in wanted:
            metafunc.parametrize("target", self.targets, indirect=True)

    def identity_of(self, item: pytest.Item) -> Identity | None:
        return item.stash.get(_IDENTITY, None)

    def target_for(self, request: pytest.FixtureRequest) -> Target:
        identity = request.node.stash.get(_IDENTITY, None)
        if identity is None or identity.target is None:
            pytest.fail("name `target` as an argument of the test or of a fixture", pytrace=False)
        if identity.model:
            request.getfixturevalue("case")  # even a result that isn't run lists its operators
        return self._target(request.node, identity.target)

    def throwaway_for(self, request: pytest.FixtureRequest) -> Throwaway:
        return Throwaway.of_run(self.bench, request.node.stash.get(_NOTES, Notes()))

    def case_for(self, request: pytest.FixtureRequest) -> Model:
        return self._model(request.node, request.param)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["epcheck_scratch"] = str(self._scratch)
        node.workerinput["epcheck_controller"] = os.getpid()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.bench.settings.targets:
            _ = self.targets  # a named target must open even if no selected test uses it
        for item in items:
            key = item.parent, getattr(item, "originalname", "")
            if key in self._wanted:
                self._adopt(item, self._wanted[key])
        dropped = {item for item in items if _NOTES in item.stash and _IDENTITY not in item.stash}
        self._config.hook.pytest_deselected(items=list(dropped))
        items[:] = self._by_case([item for item in items if item not in dropped])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if self._time.excludes(item.stash.get(_IDENTITY, None)):
            return True
        if is_xdist_worker(self._config):
            self._lookahead.before_pair(item, nextitem)
        else:
            self._lookahead.before(item, item.session.items)
        return None

    def pytest_runtest_setup(self, item: pytest.Function) -> None:
        identity = item.stash.get(_IDENTITY, None)
        if identity and identity.model and item.originalname in self._shortcuts.functions:
            case = self._model(item, identity.model)
            self._shortcuts.give(item, case=case, target=self._target(item, identity.target or ""))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _IDENTITY in item.stash:
            verdict = verdicts.verdict_of(report, call, item.stash[_NOTES])
            if verdict is not None:
                result = self._result(item, verdict, report)
                verdicts.show_in_report(result, report, item)
                # Plain data on the report is all that reaches a pytest-xdist controller.
                targets = {} if self._targets_reported else self.bench.roster.infos
                vars(report)["epcheck"] = store.plain({"result": result, "targets": targets})
                self._targets_reported = True
        return report

    def _target(self, item: pytest.Item, name: str) -> Target:
        if lacking := demands_of(item).unmet_by(self.bench.roster.infos[name]):
            stop(Verdict("not_run", lacking))
        return Target(name, self.bench, item.stash[_NOTES])

    def _model(self, item: pytest.Item, case: Case) -> Model:
        model = self.bench.load(case)
        item.stash[_NOTES].ops.update(dict.fromkeys(model.ops))
        return model

    def _selects_anew(self, check: str, path: Path, takes_cases: bool) -> bool:
        settings, path = self.bench.settings, path.resolve()
        if takes_cases and not settings.cases_for(check):
            return False
        of_a_suite = path.is_relative_to(shipped.CASES) and path != EVERY_MODEL
        if path == EVERY_MODEL and check in _ON_REQUEST and not settings.checks:
            return False
        return check in (settings.checks or [check]) and (settings.with_core or not of_a_suite)

    def _adopt(self, item: pytest.Item, wanted: set[str]) -> None:
        item.stash[_NOTES] = Notes()
        if not self._selects(demands_of(item).check, item.path, "case" in wanted):
            return
        target = _parameter(item, "target") if "target" in wanted else None
        identity = identify(item, target if isinstance(target, str) else None)
        if self._is_covered_by_the_cases(identity):
            return
        item.stash[_IDENTITY] = identity
        if identity.model and isinstance(item, pytest.Function):
            self._shortcuts.locate(item)
        item.stash[_NOTES].one_of_the_model_checks = identity.model is not None
        item.stash[_NOTES].needs_proof = identity.check == "parity" and identity.target is not None
        if identity.model and is_xdist_worker(self._config):
            # Under `--dist loadgroup` the checks of a case and target then share one session,
            # and TensorRT's advice is verified by the build that its explicit twin needs anyway.
            family = (identity.target or "").replace("-profiles", "")
            group = f"{self._order[identity.model]}.{family}"
            item.add_marker(pytest.mark.xdist_group(group))

    def _is_covered_by_the_cases(self, identity: Identity) -> bool:
        """A lone provider's isolation has cases of its own, so few models need that check."""
        if identity.check != "isolation" or not (identity.model and identity.target):
            return False
        settings = self.bench.settings
        spec = settings.specs[identity.target]
        return not (spec.stack or spec.wraps) and (identity.shipped or not settings.checks)

    @functools.cached_property
    def _order(self) -> dict[Case, int]:
        return {case: index for index, case in enumerate(self.bench.settings.cases)}

    def _by_case(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Put each model's tests together, so that it is loaded and answered once."""
        movable = {
            item: (self._order[identity.model], self.targets.index(identity.target))
            for item in items
            if (identity := item.stash.get(_IDENTITY, None)) and identity.model and identity.target
        }
        ordered = iter(sorted(movable, key=movable.__getitem__))
        return [next(ordered) if item in movable else item for item in items]

    def _result(self, item: pytest.Item, verdict: Verdict, report: pytest.TestReport) -> Result:
        identity = item.stash[_IDENTITY]
        info = self.bench.roster.infos.get(identity.target or "")
        result = Result(
            identity.case,
            identity.target,
            identity.check,
            verdict.status,
            kind=verdict.kind,
            blame=verdict.blame,
            message=verdict.message,
            ops=tuple(item.stash[_NOTES].ops),
            metrics=dict(item.user_properties) | item.stash[_NOTES].metrics | verdict.metrics,
            dry=info is not None and info.dry,
        )
        repeat = functools.partial(repeat_command, item, identity, self._given, self.bench)
        result = self.expected.judge(result, identity, item.stash[_NOTES].versions, repeat)
        result = verdicts.honour_xfail(result, report)
        failure = item.stash[_NOTES].failure
        # The test may have caught that failure, and then failed for another reason.
        if result.newly_failed and failure and failure.verdict is verdict:
            versions = (info.versions if info else {}) | item.stash[_NOTES].versions
            judge = functools.partial(
                self.expected.judge, identity=identity, versions=versions, repeat=repeat
            )
            result = inherited.from_the_cpu(result, judge)
            if result.newly_failed:
                explained = self._explainer.explain(result, failure, identity)
                return inherited.from_the_cpu(explained, judge)
        return result


def _parameter(item: pytest.Item, name: str) -> object:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(name) if callspec else None


def _scratch_folder(config: pytest.Config) -> Path:
    """Workers on the controller's machine share its engines."""
    shared = getattr(config, "workerinput", {}).get("epcheck_scratch")
    if shared and Path(shared).is_dir():
        return Path(shared)
    folder = tempfile.mkdtemp(prefix="epcheck-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    return Path(folder)
