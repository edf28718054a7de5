"""The side of the plugin that runs tests. Under pytest-xdist, each worker has one."""

import functools
import os
import shutil
import tempfile
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from epcheck.api.target import Target
from epcheck.api.throwaway import Throwaway, without_provider
from epcheck.baselines import cpu_defects
from epcheck.checks.context import CheckContext
from epcheck.checks.outcomes import PendingResult, stop
from epcheck.config.settings import read_settings
from epcheck.debug_log import LOG
from epcheck.execution.target_worker import secrets_of
from epcheck.files import blaming
from epcheck.loading.discover import Case
from epcheck.model.types import Model
from epcheck.plugin import verdicts
from epcheck.plugin.baseline_matcher import BaselineMatcher
from epcheck.plugin.explain import Explainer
from epcheck.plugin.invocation import ALONE, given_options, is_xdist_worker
from epcheck.plugin.lookahead import Lookahead
from epcheck.plugin.marker import requirements_of
from epcheck.plugin.prestart import SCOUT
from epcheck.plugin.result_id import repeat_command
from epcheck.plugin.selection import IDENTITY, PENDING, Selection, identity_of
from epcheck.plugin.shortcuts import Shortcuts, run_in_one_phase
from epcheck.plugin.time_budget import TimeBudget
from epcheck.records.results import Result, Verdict
from epcheck.results import store
from epcheck.run_context import RunContext
from epcheck.worker.lifetime import die_with


class EpcheckPlugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._given = given_options(config)
        settings = read_settings(self._given, config.invocation_params.dir)
        self._scratch = _scratch_folder(config)
        self.run_context = RunContext(settings, self._scratch)
        config.add_cleanup(self.run_context.close)
        if SCOUT in config.stash:
            self.run_context.target_pool.adopt(config.stash[SCOUT])
        self.expected = BaselineMatcher(self.run_context, self._given)
        self._explainer = Explainer(self.run_context, self._given, config.invocation_params.dir)
        self._lookahead = Lookahead(self.run_context, identity_of)
        self._time = TimeBudget(self._given)
        self._shortcuts = Shortcuts()
        self.selection = Selection(config, self._given, self.run_context, self._shortcuts)
        self._targets_reported = False
        self._secrets = secrets_of(settings.specs.values())
        # On its own a pytest-xdist worker lingers for a quarter of a minute, and ours with it.
        if getattr(config, "workerinput", {}).get("epcheck_controller") == os.getppid():
            die_with(os.getppid())

    def target_for(self, request: pytest.FixtureRequest) -> Target:
        identity = identity_of(request.node)
        if identity is None or identity.target is None:
            pytest.fail("name `target` as an argument of the test or of a fixture", pytrace=False)
        if identity.model:
            request.getfixturevalue("case")  # even a result that isn't run lists its operators
        return self._target(request.node, identity.target)

    def throwaway_for(self, request: pytest.FixtureRequest) -> Throwaway:
        return without_provider(self.run_context, request.node.stash.get(PENDING, PendingResult()))

    def case_for(self, request: pytest.FixtureRequest) -> Model:
        return self._model(request.node, request.param)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["epcheck_scratch"] = str(self._scratch)
        node.workerinput["epcheck_controller"] = os.getpid()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if self._time.excludes(identity_of(item)):
            return True
        if is_xdist_worker(self._config):
            self._lookahead.before_pair(item, nextitem)
        else:
            self._lookahead.before(item, item.session.items)
        # The last of a series takes the long way, on which pytest tears their module down.
        if ALONE in self._config.stash and nextitem and all(map(self._is_plain, (item, nextitem))):
            return run_in_one_phase(item, self.pytest_runtest_setup)
        return None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        identity = identity_of(item)
        if identity and identity.model and self._is_plain(item):
            case = self._model(item, identity.model)
            self._shortcuts.give(item, case=case, target=self._target(item, identity.target or ""))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if IDENTITY in item.stash:
            verdict = verdicts.verdict_of(report, call, item.stash[PENDING], item.path)
            if verdict is not None:
                check = item.stash[IDENTITY].check
                verdict = verdicts.unless_caught(verdict, item.stash[PENDING], check)
                LOG.debug("%s: %s", item.nodeid, verdict.status)
                result = self._without_secrets(self._result(item, verdict, report))
                verdicts.show_in_report(result, verdict, report, item)
                # Plain data on the report is all that reaches a pytest-xdist controller.
                targets = {} if self._targets_reported else self.run_context.target_pool.infos
                vars(report)["epcheck"] = store.plain({"result": result, "targets": targets})
                self._targets_reported = True
        return report

    def _without_secrets(self, result: Result) -> Result:
        """Workers hide them in their troubles, but a test may have quoted a log."""
        hide = self._secrets.hide_in
        return replace(
            result,
            message=hide(result.message),
            metrics=hide(result.metrics),
            properties=hide(result.properties),
        )

    def _is_plain(self, item: pytest.Item) -> bool:
        """One of the checks that every model gets, with no fixture of anyone else's."""
        identity, name = identity_of(item), getattr(item, "originalname", "")
        return bool(identity and identity.model) and name in self._shortcuts.functions

    def _target(self, item: pytest.Item, name: str) -> Target:
        if lacking := requirements_of(item).unmet_by(self.run_context.target_pool.infos[name]):
            stop(Verdict("not_run", lacking))
        return Target(CheckContext(name, self.run_context, item.stash[PENDING]))

    def _model(self, item: pytest.Item, case: Case) -> Model:
        model = self.run_context.load(case)
        item.stash[PENDING].ops.update(dict.fromkeys(model.ops))
        if not case.shipped:
            item.stash[PENDING].metrics["graph_digest"] = model.graph_digest
        return model

    def _result(self, item: pytest.Item, verdict: Verdict, report: pytest.TestReport) -> Result:
        identity = item.stash[IDENTITY]
        info = self.run_context.target_pool.infos.get(identity.target or "")
        verdict = verdicts.naming_the_file(verdict, identity.model)
        result = Result(
            identity.case,
            identity.target,
            identity.check,
            verdict.status,
            kind=verdict.kind,
            blame=verdict.blame,
            message=verdict.message,
            ops=tuple(item.stash[PENDING].ops),
            metrics=item.stash[PENDING].metrics | verdict.metrics,
            properties=dict(item.user_properties),
            dry=info is not None and info.dry,
        )
        repeat = functools.partial(repeat_command, item, identity, self._given, self.run_context)
        failure = item.stash[PENDING].failure
        if failure and failure.verdict is verdict and not identity.shipped and not identity.model:
            digest = {"graph_digest": failure.model.graph_digest or None}
            result = replace(result, metrics=result.metrics | digest)
        result = self.expected.judge(result, identity, item.stash[PENDING].versions, repeat)
        result = verdicts.honour_xfail(result, report)
        # The test may have caught that failure, and then failed for another reason.
        if result.newly_failed and failure and failure.verdict is verdict:
            versions = (info.versions if info else {}) | item.stash[PENDING].versions
            judge = functools.partial(
                self.expected.judge, identity=identity, versions=versions, repeat=repeat
            )
            result = cpu_defects.from_the_cpu(result, judge)
            if result.newly_failed:
                explained = self._explainer.explain(result, failure, identity)
                return cpu_defects.from_the_cpu(explained, judge)
        return result


def _scratch_folder(config: pytest.Config) -> Path:
    """Workers on the controller's machine share its engines."""
    shared = getattr(config, "workerinput", {}).get("epcheck_scratch")
    if shared and Path(shared).is_dir():
        return Path(shared)
    with blaming("can't make a scratch folder; point TMPDIR at a disk with room"):
        folder = tempfile.mkdtemp(prefix="epcheck-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    return Path(folder)
