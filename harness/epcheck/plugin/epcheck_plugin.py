"""Runs epcheck's tests, and attaches a `Result` to pytest's report of each one.

`Recorder` gathers the results from those reports. Under pytest-xdist, each worker runs this plugin
and the controller runs the recorder.
"""

import functools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from epcheck.api.target import Target
from epcheck.api.throwaway import Throwaway, without_provider
from epcheck.baselines import cpu_defects
from epcheck.checks.context import CheckContext
from epcheck.checks.operator_placement import operator_metrics, size_metrics
from epcheck.checks.outcomes import ModelFailure, PendingResult, stop
from epcheck.checks.verdicts import with_remark
from epcheck.config.settings import read_settings
from epcheck.debug_log import LOG
from epcheck.execution.target_worker import TargetWorker, secrets_of
from epcheck.files import blaming
from epcheck.loading.discover import Case
from epcheck.model.types import Model
from epcheck.plugin import compat, verdicts
from epcheck.plugin.baseline_matcher import BaselineMatcher
from epcheck.plugin.explain import Explainer
from epcheck.plugin.fast_path import FastPath, run_in_one_phase
from epcheck.plugin.invocation import STARTED_BY_COMMAND, given_options, is_xdist_worker
from epcheck.plugin.lookahead import Lookahead
from epcheck.plugin.marker import requirements_of
from epcheck.plugin.result_id import ResultId, repeat_command, result_id_of
from epcheck.plugin.selection import IS_LEFT_OUT, PENDING, Selection
from epcheck.plugin.slow_builds import LEFT_OUT, SlowBuildSelection
from epcheck.records.messages import CPU
from epcheck.records.results import Result, Verdict
from epcheck.results import store
from epcheck.run_context import RunContext
from epcheck.suites import SEEDED, seconds_for
from epcheck.worker.lifetime import die_with


class EpcheckPlugin:
    """Gives each test its target and its model, and turns its outcome into a result."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._given = given_options(config)
        settings = read_settings(self._given, config.invocation_params.dir)
        self._scratch = _scratch_folder(config)
        self.run_context = RunContext(settings, self._scratch)
        config.add_cleanup(self.run_context.close)
        self.baselines = BaselineMatcher(self.run_context, self._given)
        self._explainer = Explainer(self.run_context, self._given, config.invocation_params.dir)
        self._lookahead = Lookahead(self.run_context)
        self._time_budgets = [_SuiteTimeBudget(s, seconds_for(s, self._given)) for s in SEEDED]
        self._fast_path = FastPath()
        self._slow_builds = SlowBuildSelection(
            config, self._given, self.run_context, self.baselines.recorded_passes()
        )
        self.selection = Selection(
            config, self._given, self.run_context, self._fast_path, self._slow_builds
        )
        self._builds_reported = 0
        self._targets_reported = False
        self._secrets = secrets_of(settings.specs.values())
        # An xdist worker would outlive its controller by 15 seconds, and keep our workers alive.
        if getattr(config, "workerinput", {}).get("epcheck_controller") == os.getppid():
            die_with(os.getppid())

    def target_for(self, request: pytest.FixtureRequest) -> Target:
        """Implements the `target` fixture."""
        result_id = result_id_of(request.node)
        if result_id is None or result_id.target is None:
            pytest.fail("name `target` as an argument of the test or of a fixture", pytrace=False)
        if result_id.model:
            request.getfixturevalue("case")  # even a result that isn't run lists its operators
        return self._open_target(request.node, result_id.target)

    def throwaway_for(self, request: pytest.FixtureRequest) -> Throwaway:
        """Implements the `throwaway` fixture."""
        return without_provider(self.run_context, request.node.stash.get(PENDING, PendingResult()))

    def load_case(self, item: pytest.Item, case: Case) -> Model:
        """Implements the `case` fixture, and records the model's operators in the test's result."""
        result_id, pending = result_id_of(item), item.stash[PENDING]
        model = self.run_context.load(case.on(result_id.target if result_id else None))
        pending.add_ops(model)
        if not case.shipped or case.per_target:
            pending.metrics["graph_digest"] = model.graph_digest
        return model

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Gives a new pytest-xdist worker the controller's scratch folder and process id."""
        node.workerinput["epcheck_scratch"] = str(self._scratch)
        node.workerinput["epcheck_controller"] = os.getpid()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """Prefetches the coming cases. Returns True if pytest need not run this test itself."""
        if any(budget.excludes(result_id_of(item)) for budget in self._time_budgets):
            return True
        if is_xdist_worker(self._config):
            self._lookahead.prefetch_pair(item, nextitem)
        else:
            self._lookahead.prefetch_from(item, item.session.items)
        # The last fast test of a series runs the usual way, so that pytest tears their module down.
        both_fast = nextitem is not None and self._is_fast(item) and self._is_fast(nextitem)
        if both_fast and STARTED_BY_COMMAND in self._config.stash:
            run_in_one_phase(item, self.pytest_runtest_setup)
            return True
        return None

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Hands a fast test its arguments. Fixtures take as long as a small model's session."""
        result_id = result_id_of(item)
        if result_id and result_id.model and self._fast_path.covers(item):
            assert isinstance(item, pytest.Function)
            case = self.load_case(item, result_id.model)
            target = self._open_target(item, result_id.target or "")
            compat.preset_fixtures(item, {"case": case, "target": target})

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Attaches the test's result to its report, as `report.epcheck`."""
        report = yield
        result_id = result_id_of(item)
        if result_id is None:
            return report
        verdict = verdicts.verdict_of(report, call, item.stash[PENDING], item.path)
        if verdict is None:
            return report
        verdict = verdicts.unless_caught(verdict, item.stash[PENDING], result_id.check)
        LOG.debug("%s: %s", item.nodeid, verdict.status)
        result = self._without_secrets(self._result(item, result_id, verdict, report))
        verdicts.show_in_report(result, verdict, report, item)
        # Plain data on the report is all that reaches a pytest-xdist controller.
        targets = {} if self._targets_reported else self.run_context.target_pool.infos
        vars(report)["epcheck"] = store.plain({"result": result, "targets": targets})
        vars(report)["epcheck_builds"] = TargetWorker.slow_builds_done - self._builds_reported
        self._builds_reported = TargetWorker.slow_builds_done
        if not self._targets_reported:
            tests = filter(None, map(result_id_of, item.session.items))
            vars(report)["epcheck_forecast"] = self._slow_builds.forecast(tests)
        self._targets_reported = True
        return report

    def _without_secrets(self, result: Result) -> Result:
        """Hides secrets in a result. Workers hide them in failures, but a test may quote a log."""
        hide = self._secrets.hide_in
        return replace(
            result,
            message=hide(result.message),
            metrics=hide(result.metrics),
            properties=hide(result.properties),
        )

    def _is_fast(self, item: pytest.Item) -> bool:
        """True for a shipped check of a model that uses only epcheck's fixtures."""
        result_id = result_id_of(item)
        return bool(result_id and result_id.model) and self._fast_path.covers(item)

    def _open_target(self, item: pytest.Item, name: str) -> Target:
        """Returns the test's target, or ends the test if the target lacks what the test needs."""
        if reason := requirements_of(item).unmet_by(self.run_context.target_pool.infos[name]):
            stop(Verdict("not_run", reason))
        if IS_LEFT_OUT in item.stash:
            stop(Verdict("not_run", LEFT_OUT, metrics={"left_out": True}))
        return Target(CheckContext(name, self.run_context, item.stash[PENDING]))

    def _result(
        self, item: pytest.Item, result_id: ResultId, verdict: Verdict, report: pytest.TestReport
    ) -> Result:
        """Makes a test's result, judges it by the baselines, and explains it if it newly failed."""
        pending = item.stash[PENDING]
        info = self.run_context.target_pool.infos.get(result_id.target or "")
        verdict = verdicts.with_model_path(verdict, result_id.model)
        failure = pending.failure_to_blame
        if failure and failure.reported is not verdict:
            failure = None  # the test caught that failure, and then ended for another reason
        metrics = pending.metrics | verdict.metrics
        if failure and not result_id.shipped and not result_id.model:
            metrics["graph_digest"] = failure.model.graph_digest or None
        model = compat.fixture_value(item, "case") if verdict.status == "fail" else None
        if result_id.shipped and isinstance(model, Model):
            places = operator_metrics(model, failure.record if failure else None)
            metrics = places | size_metrics(model) | metrics
        elif failure and verdict.status == "fail":
            metrics = operator_metrics(failure.model, failure.record) | metrics
        elif isinstance(model, Model):
            metrics = operator_metrics(model) | metrics
        if uncertain := metrics.get("uncertain_placement"):
            remark = f"a GPU may place {', '.join(uncertain)} otherwise"
            verdict = with_remark(verdict, remark) if verdict.status != "fail" else verdict
        result = Result(
            result_id.case,
            result_id.target,
            result_id.check,
            verdict.status,
            kind=verdict.kind,
            blame=verdict.blame,
            message=verdict.message,
            ops=tuple(pending.ops),
            metrics=metrics,
            properties=dict(item.user_properties),
            dry=info is not None and info.dry,
        )
        repeat = functools.partial(repeat_command, item, result_id, self._given, self.run_context)
        # These versions also hold when `cpu_defects` has the result judged as the CPU's.
        versions = (info.versions if info else {}) | pending.versions

        def judge(result: Result) -> Result:
            return self.baselines.judge(result, result_id, versions, repeat)

        result = verdicts.honour_xfail(judge(result), report)
        if failure and result.newly_failed:
            return self._follow_up(result, failure, result_id, judge)
        return result

    def _follow_up(
        self,
        result: Result,
        failure: ModelFailure,
        result_id: ResultId,
        judge: Callable[[Result], Result],
    ) -> Result:
        """Finds whose fault a model's new failure is, which may excuse it."""
        is_cpu = self.run_context.target_pool.infos[result.target or ""].provider == CPU
        may_be_ort_fault = result_id.shipped and not is_cpu and "was" not in result.metrics
        # With no node on the provider, an entry for `cpu` saves the reruns.
        result = cpu_defects.from_the_cpu(result, failure.record, judge)
        if result.known:
            return replace(result, ort_fault=may_be_ort_fault)
        result = self._explainer.explain(result, failure, result_id, may_be_ort_fault)
        if may_be_ort_fault and not result.ort_fault:
            return result  # no entry for `cpu` excuses the provider's own copy of that bug
        return cpu_defects.from_the_cpu(result, failure.record, judge)


class _SuiteTimeBudget:
    """Stops a suite when its `--SUITE-time` is spent. The cases that remain get no result."""

    def __init__(self, suite: str, seconds: float | None) -> None:
        self._suite, self._seconds = suite, seconds
        self._deadline: float | None = None
        self._current_case: str | None = None

    def excludes(self, result_id: ResultId | None) -> bool:
        """True if the test must not run. The clock starts at the suite's first case."""
        if not (self._seconds and result_id and result_id.model):
            return False
        if result_id.model.suite != self._suite:
            return False
        self._deadline = self._deadline or time.monotonic() + self._seconds
        # A case that has begun is finished on every target.
        if result_id.case != self._current_case and time.monotonic() > self._deadline:
            return True
        self._current_case = result_id.case
        return False


def _scratch_folder(config: pytest.Config) -> Path:
    """Returns the run's temporary folder. Local xdist workers share one, and so share engines."""
    shared = getattr(config, "workerinput", {}).get("epcheck_scratch")
    if shared and Path(shared).is_dir():
        return Path(shared)
    with blaming("can't make a scratch folder; point TMPDIR at a disk with room"):
        folder = tempfile.mkdtemp(prefix="epcheck-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    return Path(folder)
