"""`epcheck run`: runs pytest on the shipped tests, ignoring the current folder's pytest set-up."""

import argparse
import contextlib
import io
import os
from pathlib import Path

import pytest

from epcheck import shipped
from epcheck.cli import INTERRUPTED
from epcheck.cli.console import open_console, show
from epcheck.cli.errors import report_internal
from epcheck.cli.gate import note
from epcheck.cli.progress import ProgressDisplay
from epcheck.config.case_ids import project_folder
from epcheck.config.settings import VENDOR
from epcheck.errors import InputError
from epcheck.lines import counted
from epcheck.options import OPTIONS
from epcheck.plugin.activation import RECORDER
from epcheck.plugin.fast_path import FewerGarbageCollections
from epcheck.plugin.invocation import LAST_FAILED, REFUSAL, SAFE_PATH, STARTED_BY_COMMAND
from epcheck.records.results import Results
from epcheck.report.exports import github
from epcheck.results import last_failed, status

_MAX_WORKERS = 1024
# Together these take a third of pytest's time for each test.
_UNUSED_PLUGINS = (
    *("cacheprovider", "capture", "debugging", "doctest", "faulthandler", "logging", "pastebin"),
    *("setuponly", "setupplan", "subtests", "threadexception", "unittest", "unraisableexception"),
    "warnings",
)


def main(arguments: argparse.Namespace) -> int:
    """Runs pytest in this process, and prints epcheck's summary in place of pytest's output."""
    if arguments.last_failed and not arguments.failures:
        note(f"no failure is recorded in {arguments.out}, so nothing was run; run without --lf")
        return status.NOT_CHECKED
    for name in "PYTEST_ADDOPTS", "PYTEST_PLUGINS":
        os.environ.pop(name, None)
    if arguments.n or arguments.tx:
        os.environ.setdefault(*SAFE_PATH)
    console = open_console()
    state = _PytestState(arguments.failures)
    pytest_output = io.StringIO()
    with (
        ProgressDisplay(console) as display,
        FewerGarbageCollections() as collector,
        contextlib.redirect_stdout(pytest_output),
        contextlib.redirect_stderr(pytest_output),
    ):
        code = pytest.main(_pytest_arguments(arguments), plugins=[state, display, collector])
    if REFUSAL in state.stash:
        raise InputError(state.stash[REFUSAL])
    if code == pytest.ExitCode.USAGE_ERROR:
        errors = [
            line for line in pytest_output.getvalue().splitlines() if "error:" in line.lower()
        ]
        raise InputError(errors[-1].removeprefix("ERROR: ") if errors else "")
    recorder = state.stash.get(RECORDER, None)
    if recorder and recorder.results:
        _remember_failures(arguments, recorder.results)
        github.annotate(recorder.results, project_folder(Path.cwd(), arguments.configuration))
    if recorder:
        show(console, recorder.summary_lines(arguments.verbose))
    if state.interrupted:
        return INTERRUPTED
    # A run that ended early for no recorded reason, or with a status of pytest's own, is a bug.
    explained = recorder and recorder.results and (recorder.results.complete or recorder.gaps)
    if recorder and explained and recorder.status == code:
        return int(code)
    return report_internal(pytest_output.getvalue())


def _remember_failures(arguments: argparse.Namespace, run: Results) -> None:
    """Records the failures for `--lf`. Under that flag, says if some were not run again."""
    with contextlib.suppress(InputError):  # the summary says that the folder can't be written
        left = last_failed.update(Path(arguments.out), run, arguments.typed)
        if left and arguments.last_failed:
            case, target, check = left[0]
            example = f"{check} of {case}" + (f" on {target}" if target else "")
            number = counted(len(left), "earlier failure")
            note(f"not run again, and kept for the next --lf: {number}, such as {example}")


def _pytest_arguments(arguments: argparse.Namespace) -> list[str]:
    """Translates the command's arguments into pytest's."""
    words = [
        f"--config-file={os.devnull}",
        *(f"--rootdir={shipped.CASES}", f"--confcutdir={shipped.CASES}"),
        *("--noconftest", "--disable-plugin-autoload", "-p", "epcheck.plugin"),
        *(f"-pno:{name}" for name in _UNUSED_PLUGINS),
        *("--import-mode=importlib", "--tb=line", "-q", "-o", "console_output_style=classic"),
        *("-o", "disable_test_id_escaping_and_forfeit_all_rights_to_community_support=true"),
    ]
    suites = {name.strip().lower() for name in arguments.suite or ()}
    with_core = suites & {"core", VENDOR} or not (suites or arguments.path)
    words.append(str(shipped.CASES if with_core else shipped.EVERY_MODEL))
    for name in ("path", *OPTIONS):
        value = getattr(arguments, name.replace("-", "_"))
        if value is True:
            words.append(f"--ep-{name}")
        elif isinstance(value, list):
            words += [f"--ep-{name}={entry}" for entry in value]
        elif value is not None:
            words.append(f"--ep-{name}={value}")
    if not arguments.path and not arguments.suite:
        words.append("--ep-suite=core")
    words += _xdist_arguments(arguments) + _benchmark_arguments(arguments)
    if arguments.k:
        words.append(f"-k={arguments.k}")
    return words


def _benchmark_arguments(arguments: argparse.Namespace) -> list[str]:
    """The arguments that load pytest-benchmark, if one of its files was asked for."""
    given = {"json": arguments.benchmark_json, "save": arguments.benchmark_save}
    words = [f"--benchmark-{name}={value}" for name, value in given.items() if value is not None]
    if words and "latency" not in [name.strip().lower() for name in arguments.check or ()]:
        raise InputError(f"{words[0].partition('=')[0]} needs --check latency")
    return ["-p", "pytest_benchmark.plugin", *words] if words else []


def _xdist_arguments(arguments: argparse.Namespace) -> list[str]:
    """The arguments that load pytest-xdist, if `-n` or `--tx` was given."""
    count, specs = arguments.n, arguments.tx or []
    if count is None and not specs:
        return []
    if count == "auto":
        from epcheck.config import devices

        device_count = devices.most_devices(arguments.configuration)
        if device_count > 1:
            count = device_count
        elif specs:
            count = os.cpu_count() or 1
    elif count is not None and not count.isdecimal():
        raise InputError(f"-n needs a number of workers or 'auto', not {count!r}")
    elif count is not None and (len(count) > 4 or int(count) > _MAX_WORKERS):
        raise InputError(f"-n {count} is over the limit of {_MAX_WORKERS} workers")
    words = ["-p", "xdist.plugin", "--dist=loadgroup"]
    if specs:  # pytest-xdist would let -n replace --tx, so the local workers are a --tx too
        return words + [f"--tx={spec}" for spec in (*specs, f"{count or 0}*popen")]
    return [*words, f"-n={count}"]


class _PytestState:
    """A pytest plugin that marks the run as the command's, and keeps what the exit code omits."""

    def __init__(self, failures: list[last_failed.Key]) -> None:
        self._failures = failures
        self.stash = pytest.Stash()
        self.interrupted = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self.stash = config.stash
        self.stash[STARTED_BY_COMMAND] = True
        if self._failures:
            self.stash[LAST_FAILED] = self._failures
            config.option.lf = True  # so that it counts as filtered, as under pytest's own --lf

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt  # pytest raises subclasses itself
