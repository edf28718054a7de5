"""`epcheck run`: pytest on the shipped cases, shut off from the folder that it runs in."""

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
from epcheck.cli.garbage import Collector
from epcheck.cli.progress import ProgressDisplay
from epcheck.errors import InputError
from epcheck.options import OPTIONS
from epcheck.plugin.activation import RECORDER
from epcheck.plugin.invocation import ALONE, REFUSAL, SAFE_PATH

_MOST_WORKERS = 1024
# Together they take a third of pytest's time for each test.
_UNUSED_PLUGINS = (
    *("cacheprovider", "capture", "debugging", "doctest", "faulthandler", "logging", "pastebin"),
    *("setuponly", "setupplan", "subtests", "threadexception", "unittest", "unraisableexception"),
    "warnings",
)


class _Witness:
    """Keeps what pytest's exit code doesn't tell."""

    def __init__(self) -> None:
        self.stash = pytest.Stash()
        self.interrupted = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        self.stash = config.stash
        self.stash[ALONE] = True

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt  # pytest has subclasses for itself


def main(arguments: argparse.Namespace) -> int:
    for name in "PYTEST_ADDOPTS", "PYTEST_PLUGINS":
        os.environ.pop(name, None)
    if arguments.n or arguments.tx:
        os.environ.setdefault(*SAFE_PATH)
    console, witness, chatter = open_console(), _Witness(), io.StringIO()
    with (
        ProgressDisplay(console) as display,
        Collector() as collector,
        contextlib.redirect_stdout(chatter),
        contextlib.redirect_stderr(chatter),
    ):
        code = pytest.main(_pytest_arguments(arguments), plugins=[witness, display, collector])
    if REFUSAL in witness.stash:
        raise InputError(witness.stash[REFUSAL])
    if code == pytest.ExitCode.USAGE_ERROR:
        complaint = [line for line in chatter.getvalue().splitlines() if "error:" in line.lower()]
        raise InputError(" ".join(complaint[-1:]).removeprefix("ERROR: "))
    recorder = witness.stash.get(RECORDER, None)
    if recorder:
        show(console, recorder.lines(arguments.verbose))
    if witness.interrupted:
        return INTERRUPTED
    accounted = recorder and recorder.results and (recorder.results.complete or recorder.gaps)
    if recorder and accounted and recorder.status == code:
        return int(code)
    return report_internal(chatter.getvalue())


def _pytest_arguments(arguments: argparse.Namespace) -> list[str]:
    words = [
        *(
            f"--config-file={os.devnull}",
            f"--rootdir={shipped.CASES}",
            f"--confcutdir={shipped.CASES}",
        ),
        *("--noconftest", "--disable-plugin-autoload", "-p", "epcheck.plugin"),
        *(f"-pno:{name}" for name in _UNUSED_PLUGINS),
        *("--import-mode=importlib", "--tb=line", "-q", "-o", "console_output_style=classic"),
        *("-o", "disable_test_id_escaping_and_forfeit_all_rights_to_community_support=true"),
    ]
    suites = {name.strip().lower() for name in arguments.suite or ()}
    with_core = "core" in suites or not (suites or arguments.path)
    words.append(str(shipped.CASES if with_core else shipped.EVERY_MODEL))
    given = vars(arguments)
    for name in ("path", *OPTIONS):
        value = given[name.replace("-", "_")]
        values = value if isinstance(value, list) else [] if value is None else [value]
        words += [f"--ep-{name}" if each is True else f"--ep-{name}={each}" for each in values]
    if not arguments.path and not arguments.suite:
        words.append("--ep-suite=core")
    words += _workers(arguments) + _benchmark_files(arguments)
    if arguments.k:
        words.append(f"-k={arguments.k}")
    return words


def _benchmark_files(arguments: argparse.Namespace) -> list[str]:
    given = {"json": arguments.benchmark_json, "save": arguments.benchmark_save}
    words = [f"--benchmark-{name}={value}" for name, value in given.items() if value is not None]
    if words and "latency" not in [name.strip().lower() for name in arguments.check or ()]:
        raise InputError(f"{words[0].partition('=')[0]} needs --check latency")
    return ["-p", "pytest_benchmark.plugin", *words] if words else []


def _workers(arguments: argparse.Namespace) -> list[str]:
    count, specs = arguments.n, arguments.tx or []
    if count is None and not specs:
        return []
    if count == "auto":
        from epcheck.config import devices
        from epcheck.config import file as config

        given = Path(arguments.config) if arguments.config else None
        found = devices.most_devices(config.load_config(given, Path.cwd()))
        count = str(found if found > 1 else (os.cpu_count() or 1) if specs else count)
    elif count is not None and not count.isdecimal():
        raise InputError(f"-n needs a number of workers or 'auto', not {count!r}")
    elif count is not None and (len(count) > 4 or int(count) > _MOST_WORKERS):
        raise InputError(f"-n {count} is over the limit of {_MOST_WORKERS} workers")
    # To pytest-xdist, -n replaces --tx.
    workers = [f"--tx={spec}" for spec in (*specs, f"{count or 0}*popen")]
    return ["-p", "xdist.plugin", "--dist=loadgroup", *(workers if specs else [f"-n={count}"])]
