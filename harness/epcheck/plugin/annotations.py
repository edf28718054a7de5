"""Under plain pytest on GitHub Actions, prints the run's annotations."""

from pathlib import Path

import pytest

from epcheck.plugin.recorder import Recorder
from epcheck.report.exports import github


class Annotations:
    """A pytest plugin that also keeps a model's text in pytest's output from being a command."""

    def __init__(self, recorder: Recorder, project: Path) -> None:
        self._recorder, self._project = recorder, project

    def pytest_plugin_registered(self, plugin: object) -> None:
        """pytest also calls this for the plugins that were registered earlier."""
        if isinstance(plugin, pytest.TerminalReporter):
            github.escape_commands(plugin.config.get_terminal_writer())

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._recorder.results:
            terminalreporter.line("")
            terminalreporter.flush()
            github.annotate(self._recorder.results, self._project)
