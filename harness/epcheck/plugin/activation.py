"""Starts the parts of the plugin, each when an option, a test or a report first needs it.

Every pytest run imports this module, so the parts themselves are imported late.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import TYPE_CHECKING, Any

import pytest

from epcheck.errors import InputError
from epcheck.plugin.invocation import (
    SAFE_PATH,
    STARTED_BY_COMMAND,
    controller_input,
    given_options,
    is_xdist_worker,
    refusing_bad_input,
    reruns_failures,
)

if TYPE_CHECKING:
    from epcheck.plugin.epcheck_plugin import EpcheckPlugin
    from epcheck.plugin.recorder import Recorder
    from epcheck.processes.worker import Worker

RECORDER = pytest.StashKey["Recorder"]()
_PLUGIN = pytest.StashKey["EpcheckPlugin"]()
_DESCRIBER: pytest.StashKey[Worker] = pytest.StashKey()
_EVALUATOR: pytest.StashKey[Worker] = pytest.StashKey()
_COLLECTION_ERRORS = pytest.StashKey["_CollectionErrors"]()
_RUN_NO_TESTS = (
    "help",
    "version",
    "markers",
    "collectonly",
    "showfixtures",
    "setupplan",
    "setuponly",
)


def clear_out_folder(config: pytest.Config, options: argparse.Namespace) -> None:
    """Deletes the last run's results, unless an option such as `--help` means that no test runs."""
    out = getattr(options, "ep_out", None)
    runs_no_tests = any(getattr(options, name, None) for name in _RUN_NO_TESTS)
    if out is None or runs_no_tests or is_xdist_worker(config):
        return
    from epcheck.results import out_folder

    try:
        out_folder.clear(config.invocation_params.dir / out / out_folder.RESULTS)
    except InputError as error:
        raise pytest.UsageError(f"epcheck: {error}") from error


def configure(config: pytest.Config) -> None:
    """Starts epcheck at once if an option asks for it. Otherwise a test or a report does, later."""
    options = given_options(config).keys() - {"out", "debug"}
    from_controller = controller_input(config)
    if options:
        _restore_import_path(config)
        _start_first_workers(config)
    if not is_xdist_worker(config):
        config.stash[_COLLECTION_ERRORS] = _CollectionErrors()
        config.pluginmanager.register(config.stash[_COLLECTION_ERRORS])
    if mirror := from_controller.get("mirror"):
        config.add_cleanup(lambda: shutil.rmtree(mirror, ignore_errors=True))
    if test_paths := from_controller.get("test_paths"):
        named = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
        config.args = [*named, *test_paths]
    if options - {"slot"}:  # every pytest-xdist worker has a slot
        plugin_of(config).selection.add_shipped_cases()
        _name_shipped_cases_as_modules(config)
    elif not is_xdist_worker(config):
        config.pluginmanager.register(_ReportListener(config))


def plugin_of(config: pytest.Config) -> EpcheckPlugin:
    """Returns the run's `EpcheckPlugin`. The first call creates it and checks the user's input."""
    if _PLUGIN not in config.stash:
        from epcheck.plugin.epcheck_plugin import EpcheckPlugin
        from epcheck.plugin.latency import LatencyTests

        with refusing_bad_input(config):
            plugin = EpcheckPlugin(config)
            if _DESCRIBER in config.stash:
                plugin.run_context.target_pool.adopt(config.stash[_DESCRIBER])
            if _EVALUATOR in config.stash:
                plugin.run_context.cpu.inherit(config.stash[_EVALUATOR])
            config.stash[_PLUGIN] = plugin
            config.pluginmanager.register(plugin)
            config.pluginmanager.register(plugin.selection)
            config.pluginmanager.register(LatencyTests(plugin.run_context))
            if not is_xdist_worker(config):
                _check_input(config, plugin)
                _recorder_of(config)
            _register_distribution(config, plugin)
    return config.stash[_PLUGIN]


def _restore_import_path(config: pytest.Config) -> None:
    """Undoes what `epcheck run` and pytest-xdist did to the import path of an xdist worker."""
    if is_xdist_worker(config) and SAFE_PATH in os.environ.items():
        del os.environ[SAFE_PATH[0]]  # a vendor's scripts may need their folder
    if controller_input(config).get("started_by_command"):
        # On another host pytest-xdist adds the current folder, which may be ONNX Runtime's source.
        here = os.getcwd()  # noqa: PTH109
        sys.path[:] = [entry for entry in sys.path if entry not in ("", here)]
        if original := os.environ.pop("PYTHONPATH", "").removeprefix(here + os.pathsep):
            os.environ["PYTHONPATH"] = original


def _start_first_workers(config: pytest.Config) -> None:
    """Launches worker processes now, so that they start up during epcheck's own slow imports."""
    if getattr(config.option, "tx", None) and not is_xdist_worker(config):
        return  # a pytest-xdist controller opens no target
    from epcheck.processes.worker import Worker, request
    from epcheck.records.messages import DESCRIBE

    first_requests = {_DESCRIBER: DESCRIBE}
    if "path" in given_options(config):  # a suite's answers are usually in the cache
        first_requests[_EVALUATOR] = request("oracle.engine.prepare")
    for key, first_request in first_requests.items():
        config.stash[key] = worker = Worker(on_start=first_request)
        config.add_cleanup(worker.stop)
        worker.launch()


def _name_shipped_cases_as_modules(config: pytest.Config) -> None:
    """Lets pytest collect the shipped cases when epcheck's own path contains `[` or `::`.

    In an argument, pytest reads those as a choice of tests. It accepts any path of a module.
    """
    from epcheck import shipped

    folder = str(shipped.CASES)
    paths = dict.fromkeys(arg for arg in config.args if arg.startswith(folder))
    if not paths or not ("[" in folder or "::" in folder):
        return
    config.args = [arg for arg in config.args if arg not in paths]
    config.option.pyargs = True
    for number, path in enumerate([folder] if folder in paths else paths):
        name = f"_epcheck_cases_{number}"
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, origin=path))
        config.args.append(name)


def _check_input(config: pytest.Config, plugin: EpcheckPlugin) -> None:
    """Raises `InputError` for bad options, targets or models, before any test runs."""
    from epcheck.config.case_settings import refuse_idle_tables
    from epcheck.plugin.benchmark_view import check_options

    run_context, settings = plugin.run_context, plugin.run_context.settings
    check_options(config, _will_distribute(config))
    if not _will_distribute(config):
        run_context.target_pool.launch(settings.targets)
    # Another host has its own interpreters and libraries, which can't be checked from here.
    if all("popen" in spec for spec in config.getoption("tx", None) or ()):
        run_context.target_pool.refuse_wrong_files(settings.targets)
    run_context.check_readable()
    run_context.check_dims()
    if settings.cases_named:
        refuse_idle_tables(settings.case_tables, settings.cases)


def _register_distribution(config: pytest.Config, plugin: EpcheckPlugin) -> None:
    """Registers the parts that divide a run among CI jobs and pytest-xdist workers."""
    from epcheck.plugin.shards import Shard, input_digests

    given, settings = given_options(config), plugin.run_context.settings
    shard = Shard(given["shard"]) if "shard" in given else None
    if shard:
        config.pluginmanager.register(shard)
        if RECORDER in config.stash:
            config.stash[RECORDER].shard = shard.record
            config.stash[RECORDER].shard_inputs = input_digests(given, settings)
    if from_controller := controller_input(config):
        from epcheck.plugin.distributed.xdist_worker import XdistWorker

        config.pluginmanager.register(XdistWorker(plugin.run_context, shard, from_controller))
    elif _will_distribute(config):
        from epcheck.plugin.distributed.controller import XdistController

        config.pluginmanager.register(XdistController(config, settings, _recorder_of(config)))


def _will_distribute(config: pytest.Config) -> bool:
    """True if pytest-xdist will start workers. The options tell, since it may not be set up yet."""
    has_workers = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    return bool(has_workers) and not config.getoption("collectonly")


def _recorder_of(config: pytest.Config) -> Recorder:
    """Returns the run's `Recorder`, which the first call creates."""
    if RECORDER not in config.stash:
        from epcheck.plugin.annotations import Annotations
        from epcheck.plugin.recorder import Recorder
        from epcheck.report.exports import github

        given = given_options(config)
        configured: dict[str, Any] = {}
        if plugin := config.stash.get(_PLUGIN, None):
            settings = plugin.run_context.settings
            configured = settings.asked() | plugin.baselines.tables_to_record()
            tables = (table for case in settings.cases for table in settings.tables_for(case.id))
            if any(table.profiles for table in tables):
                configured["profiles"] = True
            if "target" in given:  # by their usual names, so that an alias continues a history
                given["target"] = list(settings.targets)
        if reruns_failures(config):
            configured |= {"last_failed": True, "filtered": True}
            given.pop("history", None)  # such a run is no night
        gaps = config.stash[_COLLECTION_ERRORS].gaps
        config.stash[RECORDER] = Recorder(config, given, configured, gaps)
        config.pluginmanager.register(config.stash[RECORDER])
        if github.is_running() and STARTED_BY_COMMAND not in config.stash:
            project = plugin.run_context.settings.project if plugin else config.rootpath
            config.pluginmanager.register(Annotations(config.stash[RECORDER], project))
    return config.stash[RECORDER]


class _CollectionErrors:
    """Lists the files that pytest could not collect, which can happen before a recorder exists."""

    def __init__(self) -> None:
        self.gaps: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        gap = f"pytest could not collect {report.nodeid}"
        if report.failed and gap not in self.gaps:
            self.gaps.append(gap)


class _ReportListener:
    """Creates the recorder when the first report with a result arrives.

    A pytest-xdist controller collects no tests, so it has no other way to learn of epcheck's.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "epcheck") and RECORDER not in self._config.stash:
            with refusing_bad_input(self._config):
                _recorder_of(self._config).pytest_runtest_logreport(report)
