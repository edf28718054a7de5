"""Gathers the results from pytest's reports, writes them, and sets the exit status.

`EpcheckPlugin` attaches each result to its test's report. Under pytest-xdist, only the controller
has a recorder.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
import pytest

from epcheck import shipped
from epcheck.lines import Line
from epcheck.output import Output
from epcheck.plugin.invocation import STARTED_BY_COMMAND
from epcheck.plugin.partial_results import PartialResults
from epcheck.plugin.result_id import file_id
from epcheck.records.results import FORMAT, Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.report import coverage_view, terminal
from epcheck.results import out_folder, runners, status
from epcheck.results.environment import environment

_RESULT = pydantic.TypeAdapter(Result)
TARGET_INFOS = pydantic.TypeAdapter(dict[str, TargetInfo])
_RAN_TO_THE_END = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Recorder:
    """A pytest plugin that makes one run's results.json, reports and terminal summary."""

    def __init__(
        self,
        config: pytest.Config,
        given: Mapping[str, Any],
        configured: Mapping[str, Any],
        gaps: list[str],
    ) -> None:
        """`given` are the options. `configured` is what the configuration and baselines ask for."""
        self._config = config
        self._output = _output(config, given)
        self._was_requested = bool(given.keys() & {"path", "suite", "target", "check"})
        asked = _asked(config, given, configured)
        header = Results(FORMAT, environment() | runners.named(), {}, (), False, asked)
        self.partial_results = PartialResults(header, self._output)
        self._asked = asked | ({"filtered": True} if _filters(config) else {})
        self._other_tests_failed = False
        self._shows_coverage = "coverage" in given
        self.shard: dict[str, Any] | None = None
        self.shard_inputs: dict[str, str] = {}
        self.gaps = gaps
        """Sentences that say what is missing from the run."""
        self.results: Results | None = None
        self.status: int | None = None
        """epcheck's exit status. Like `results`, it is set when the session finishes."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        if self._was_requested:
            self.partial_results.amend(shard=self._shard_record())
            self.partial_results.begin()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._other_tests_failed |= report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "epcheck", None):
            self.partial_results.add_targets(TARGET_INFOS.validate_python(record["targets"]))
            self.partial_results.add(_RESULT.validate_python(record["result"]))
        else:
            self._other_tests_failed |= report.failed

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Writes the results, and replaces pytest's exit status if epcheck's is not 0."""
        # With no option and no result, epcheck's tests were collected and then deselected.
        involved = self._was_requested or self.partial_results.snapshot().results
        refused = exitstatus == pytest.ExitCode.USAGE_ERROR
        if refused or not involved or self._config.getoption("collectonly"):
            return
        complete = exitstatus in _RAN_TO_THE_END and not (session.shouldfail or session.shouldstop)
        self.partial_results.amend(
            asked=self._asked, shard=self._shard_record(), gaps=tuple(self.gaps)
        )
        self.results = self.partial_results.finish(complete and not self.gaps)
        self.status = self._output.exit_status(status.conclude(self.results)[0])
        if exitstatus in _RAN_TO_THE_END and self.status != status.OK:
            # Any other test that fails, or can't be collected, keeps pytest's own status.
            failed_anyway = self.status == status.NOT_CHECKED and self._other_tests_failed
            session.exitstatus = status.FAILED if failed_anyway else self.status

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        # `epcheck run` drops pytest's output, and prints the summary itself.
        if self.results is None or STARTED_BY_COMMAND in self._config.stash:
            return
        terminalreporter.section("epcheck")
        for line in self.summary_lines(verbose=self._config.get_verbosity() > 0):
            for text, style in line:
                terminalreporter.write(text, **({style: True} if style else {}))
            terminalreporter.write("\n")

    def summary_lines(self, verbose: bool) -> list[Line]:
        lines = terminal.summary(self.results, verbose) if self.results else []
        if self.results and self._shows_coverage:
            lines = [*coverage_view.tables(self.results), *lines]
        return self._output.closing(lines, self._config.invocation_params.dir)

    def _shard_record(self) -> dict[str, Any] | None:
        if self.shard is None:
            return None
        return self.shard | {"inputs": self.shard.get("inputs", {}) | self.shard_inputs}


def _output(config: pytest.Config, given: Mapping[str, Any]) -> Output:
    if config.getoption("collectonly"):
        return Output(None, given.get("format"))
    here = config.invocation_params.dir
    file = here / given["out"] / out_folder.RESULTS if "out" in given else None
    history = here / given["history"] if "history" in given else None
    return Output(file, given.get("format"), history)


def _asked(
    config: pytest.Config, given: Mapping[str, Any], configured: Mapping[str, Any]
) -> dict[str, Any]:
    """The `asked` field of results.json, which says what the run was meant to prove."""
    asked: dict[str, Any] = {
        key: int(given[key]) for key in ("max-memcpy", "max-rebuilds") if key in given
    }
    checks = [] if config.getoption("keyword") else _names(given, "check")
    if "default" in checks:
        asked[status.EVERY_CHECK] = True
    asked["checks"] = [check for check in checks if check != "default"]
    asked["selection"] = _selection(config, given)
    if "dim" in given:
        asked["dims"] = list(given["dim"])
    asked |= configured
    if "history" in given:
        asked["history"] = given["history"]
    if "passed" in configured:
        asked["test_paths"] = _test_paths(config)
    return asked


def _selection(config: pytest.Config, given: Mapping[str, Any]) -> list[str]:
    """The words by which a history tells one nightly command from another, in any checkout."""
    words = {f"path {Path(path).name}" for path in given.get("path", ())}
    for option in "suite", "target", "check":
        words.update(f"{option} {name}" for name in _names(given, option))
    if _filters(config) == ["keyword"]:
        words.add(status.KEYWORD + config.getoption("keyword"))
    return sorted(words)


def _test_paths(config: pytest.Config) -> list[str]:
    """The id prefix of each folder or file of the user's whose tests were all collected."""
    ignores = config.getoption("ignore") or config.getoption("ignore_glob")
    if ignores or STARTED_BY_COMMAND in config.stash:
        return []
    prefixes = []
    for arg in config.args:
        path = config.invocation_params.dir / arg
        if path.is_relative_to(shipped.CASES):
            continue
        name = file_id(config, path)
        if path.is_dir():
            prefixes.append("" if name == "." else f"{name}/")
        else:
            prefixes.append(f"{name}::")
    return prefixes


def _filters(config: pytest.Config) -> list[str]:
    """The arguments and options that leave some tests out."""
    options = (
        "keyword",
        "markexpr",
        "deselect",
        "lf",
        "stepwise",
        "ep_edge_time",
        "ep_random_time",
    )
    test_ids = [arg for arg in config.args if "::" in arg]
    return test_ids + [name for name in options if config.getoption(name, None)]


def _names(given: Mapping[str, Any], option: str) -> list[str]:
    """The values of a repeatable option, in lower case."""
    return [name.strip().lower() for name in given.get(option, [])]
