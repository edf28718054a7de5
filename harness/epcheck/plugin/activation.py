"""Brings in the heavy parts when an option, a test or a report calls for them."""

from __future__ import annotations

import argparse
import shutil
from typing import TYPE_CHECKING

import pytest

from epcheck.errors import InputError
from epcheck.plugin.invocation import brief_of, given_options, is_xdist_worker, refusing_bad_input

if TYPE_CHECKING:
    from epcheck.plugin.epcheck_plugin import EpcheckPlugin
    from epcheck.plugin.recorder import Recorder

_RUN = pytest.StashKey["EpcheckPlugin"]()
_COLLECTION = pytest.StashKey["_CollectionErrors"]()
RECORDER = pytest.StashKey["Recorder"]()


def clear_out_folder(config: pytest.Config, options: argparse.Namespace) -> None:
    """Deletes the last run's results, unless this one only lists or explains."""
    lists = ("help", "version", "markers", "collectonly", "showfixtures", "setupplan", "setuponly")
    out = getattr(options, "ep_out", None)
    if out is None or is_xdist_worker(config) or any(getattr(options, o, None) for o in lists):
        return
    from epcheck.results import out_folder

    try:
        out_folder.clear(config.invocation_params.dir / out / out_folder.RESULTS)
    except InputError as error:
        raise pytest.UsageError(f"epcheck: {error}") from error


def prepare(config: pytest.Config) -> None:
    if not is_xdist_worker(config):
        config.stash[_COLLECTION] = _CollectionErrors()
        config.pluginmanager.register(config.stash[_COLLECTION])
    brief = brief_of(config)
    if "mirror" in brief:
        config.add_cleanup(lambda: shutil.rmtree(brief["mirror"], ignore_errors=True))
    if brief.get("cases"):
        named = config.args_source is pytest.Config.ArgsSource.ARGS
        config.args = [*(config.args if named else ()), *brief["cases"]]
    if given_options(config).keys() - {"out", "debug", "slot"}:
        from epcheck.plugin.awkward_paths import name_as_modules

        run_of(config).selection.add_shipped_cases()
        name_as_modules(config)
    elif not is_xdist_worker(config):
        config.pluginmanager.register(_Listener(config))


def run_of(config: pytest.Config) -> EpcheckPlugin:
    if _RUN not in config.stash:
        from epcheck.config.case_settings import refuse_idle_tables
        from epcheck.plugin.benchmark_view import check_options
        from epcheck.plugin.epcheck_plugin import EpcheckPlugin
        from epcheck.plugin.latency import LatencyTests

        with refusing_bad_input(config):
            config.stash[_RUN] = run = EpcheckPlugin(config)
            config.pluginmanager.register(run)
            config.pluginmanager.register(run.selection)
            config.pluginmanager.register(LatencyTests(run.run_context))
            if not is_xdist_worker(config):
                check_options(config, _will_distribute(config))
                _check_targets(config, run)
                run.run_context.check_readable()
                run.run_context.check_dims()
                if (settings := run.run_context.settings).cases_named:
                    refuse_idle_tables(settings.case_tables, settings.cases)
                _recorder_of(config)
            _spread(config, run)
    return config.stash[_RUN]


def _check_targets(config: pytest.Config, run: EpcheckPlugin) -> None:
    target_pool, named = run.run_context.target_pool, run.run_context.settings.targets
    if not _will_distribute(config):
        target_pool.launch(named)
    # Another host has files of its own.
    if all("popen" in spec for spec in config.getoption("tx", None) or ()):
        target_pool.refuse_wrong_files(named)


def _spread(config: pytest.Config, run: EpcheckPlugin) -> None:
    """Brings in what divides a run among jobs and workers."""
    from epcheck.plugin.selection import identity_of
    from epcheck.plugin.shard_inputs import digests
    from epcheck.plugin.shards import Shard

    text = given_options(config).get("shard")
    shard = None if text is None else Shard(text, identity_of)
    if shard:
        config.pluginmanager.register(shard)
        if RECORDER in config.stash:
            config.stash[RECORDER].shard = shard.record
            config.stash[RECORDER].shard_inputs = digests(
                given_options(config), run.run_context.settings
            )
    if brief := brief_of(config):
        from epcheck.plugin.distributed.xdist_worker import XdistWorker

        config.pluginmanager.register(XdistWorker(run, shard, brief))
    elif _will_distribute(config):
        from epcheck.plugin.distributed.controller import XdistController

        config.pluginmanager.register(
            XdistController(config, run.run_context.settings, _recorder_of(config))
        )


def _will_distribute(config: pytest.Config) -> bool:
    """pytest-xdist may be configured after epcheck."""
    wanted = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    return bool(wanted) and not config.getoption("collectonly")


def _recorder_of(config: pytest.Config) -> Recorder:
    if RECORDER not in config.stash:
        from epcheck.plugin.recorder import Recorder

        configured = config.stash[_RUN].run_context.settings.asked() if _RUN in config.stash else {}
        given = given_options(config)
        if _RUN in config.stash:
            configured |= config.stash[_RUN].expected.recorded()
            if "target" in given:  # a history goes on, however they are spelt
                given["target"] = list(config.stash[_RUN].run_context.settings.targets)
        config.stash[RECORDER] = Recorder(config, given, configured, config.stash[_COLLECTION].gaps)
        config.pluginmanager.register(config.stash[RECORDER])
    return config.stash[RECORDER]


class _CollectionErrors:
    """Notes the files whose tests the run lacks. They may come before there is a recorder."""

    def __init__(self) -> None:
        self.gaps: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        gap = f"pytest could not collect {report.nodeid}"
        if report.failed and gap not in self.gaps:
            self.gaps.append(gap)


class _Listener:
    """A pytest-xdist controller collects nothing, and learns of epcheck from a report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "epcheck") and RECORDER not in self._config.stash:
            with refusing_bad_input(self._config):
                _recorder_of(self._config).pytest_runtest_logreport(report)
