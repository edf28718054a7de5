"""The side of the plugin that gathers results, writes them and sets the exit status."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
import pytest

from epcheck import shipped
from epcheck.lines import Line
from epcheck.output import Output
from epcheck.plugin.invocation import ALONE
from epcheck.plugin.partial_results import PartialResults
from epcheck.plugin.result_id import file_id
from epcheck.records.results import FORMAT, Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.report import coverage_view, terminal
from epcheck.results import out_folder, runners, status
from epcheck.results.environment import environment

_RESULT = pydantic.TypeAdapter(Result)
_TARGETS = pydantic.TypeAdapter(dict[str, TargetInfo])
_RAN_TO_THE_END = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Recorder:
    def __init__(
        self,
        config: pytest.Config,
        given: Mapping[str, Any],
        configured: Mapping[str, Any],
        gaps: list[str],
    ) -> None:
        self._config = config
        self._output = _output(config, given)
        self._asked_for = bool(given.keys() & {"path", "suite", "target", "check"})
        asked = {key: int(given[key]) for key in ("max-memcpy", "max-rebuilds") if key in given}
        checks = [] if config.getoption("keyword") else _lower(given.get("check", []))
        if "default" in checks:
            checks, asked[status.EVERY_CHECK] = [c for c in checks if c != "default"], True
        whole = {**asked, "checks": checks, **_selection(config, given), **configured}
        if "history" in given:
            whole["history"] = given["history"]
        if "passed" in configured:
            whole["test_paths"] = _test_paths(config)
        head = Results(FORMAT, environment() | runners.named(), {}, (), False, whole)
        self._partial_results = PartialResults(head, self._output)
        self._asked = whole | ({"filtered": True} if _filters(config) else {})
        self.shard: dict[str, Any] | None = None
        self.shard_inputs: dict[str, str] = {}
        self.gaps = gaps
        """What is known to be missing from the run."""
        self._others_failed = False
        self._with_tables = "coverage" in given
        self.results: Results | None = None
        self.status: int | None = None

    @property
    def partial_results(self) -> PartialResults:
        return self._partial_results

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        if self._asked_for:
            self._partial_results.amend(shard=self._shard_record())
            self._partial_results.begin()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "epcheck", None):
            self._partial_results.add_targets(_TARGETS.validate_python(record["targets"]))
            self._partial_results.add(_RESULT.validate_python(record["result"]))
        else:
            self._others_failed |= report.failed

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        # Without results, epcheck's tests may have been collected and then deselected.
        involved = self._asked_for or self._partial_results.snapshot().results
        refused = exitstatus == pytest.ExitCode.USAGE_ERROR
        if refused or not involved or self._config.getoption("collectonly"):
            return
        complete = exitstatus in _RAN_TO_THE_END and not (session.shouldfail or session.shouldstop)
        self._partial_results.amend(
            asked=self._asked, shard=self._shard_record(), gaps=tuple(self.gaps)
        )
        self.results = self._partial_results.finish(complete and not self.gaps)
        self.status = self._output.exit_status(status.conclude(self.results)[0])
        if exitstatus in _RAN_TO_THE_END and self.status != status.OK:
            # Any other test that fails, or can't be collected, keeps pytest's own status.
            failed_anyway = self.status == status.NOT_CHECKED and self._others_failed
            session.exitstatus = status.FAILED if failed_anyway else self.status

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._others_failed |= report.failed

    def _shard_record(self) -> dict[str, Any] | None:
        if self.shard is None:
            return None
        return self.shard | {"inputs": self.shard.get("inputs", {}) | self.shard_inputs}

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.results is None:
            return
        terminalreporter.section("epcheck")
        for line in self.lines(verbose=self._config.get_verbosity() > 0):
            for text, style in line:
                terminalreporter.write(text, **({style: True} if style else {}))
            terminalreporter.write("\n")

    def lines(self, verbose: bool) -> list[Line]:
        lines = terminal.summary(self.results, verbose) if self.results else []
        if self.results and self._with_tables:
            lines = [*coverage_view.tables(self.results), *lines]
        return self._output.closing(lines, self._config.invocation_params.dir)


def _output(config: pytest.Config, given: Mapping[str, Any]) -> Output:
    if config.getoption("collectonly"):
        return Output(None, given.get("format"))
    here = config.invocation_params.dir
    file = here / given["out"] / out_folder.RESULTS if "out" in given else None
    return Output(
        file, given.get("format"), here / given["history"] if "history" in given else None
    )


def _selection(config: pytest.Config, given: Mapping[str, Any]) -> dict[str, list[str]]:
    """What tells one nightly command from another, wherever the checkout lies."""
    named = ("suite", "target", "check")
    words = {f"{key} {name}" for key in named for name in _lower(given.get(key, []))}
    if _filters(config) == ["keyword"]:
        words.add(status.KEYWORD + config.getoption("keyword"))
    words |= {f"path {Path(path).name}" for path in given.get("path", ())}
    return {"selection": sorted(words)} | ({"dims": list(given["dim"])} if "dim" in given else {})


def _test_paths(config: pytest.Config) -> list[str]:
    """The folders and files of the user's tests that ran whole, each as the start of their ids."""
    if ALONE in config.stash or config.getoption("ignore") or config.getoption("ignore_glob"):
        return []
    paths = [config.invocation_params.dir / arg for arg in config.args]
    starts = []
    for path in (path for path in paths if not path.is_relative_to(shipped.CASES)):
        name = file_id(config, path)
        if not path.is_dir():
            starts.append(f"{name}::")
        else:
            starts.append("" if name == "." else f"{name}/")
    return starts


def _filters(config: pytest.Config) -> list[str]:
    options = ("keyword", "markexpr", "deselect", "lf", "stepwise", "ep_edge_time")
    named = [arg for arg in config.args if "::" in arg]
    return named + [name for name in options if config.getoption(name, None)]


def _lower(names: list[str]) -> list[str]:
    return [name.strip().lower() for name in names]
