"""The `epcheck` command: its arguments, and the call of one subcommand.

Each subcommand is a module of this package with a function `main(arguments)`, which returns the
exit status. It is imported only when it runs, so that `--help` is quick.
"""

import argparse
import contextlib
import difflib
import gc
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import epcheck
from epcheck.errors import InputError
from epcheck.options import DEFAULT_BASELINE, DEFAULT_OUT, LAST_FAILED_FILE, OPTIONS
from epcheck.results import out_folder

_STATUSES = (
    "exit status: 0 all that was asked for is proven, or accepted in a baseline; 1 something new "
    "failed; 2 bad usage or input; 3 a named target can't be opened, or something reached no "
    "verdict; 70 a fault in epcheck"
)
_COMPARE_STATUSES = (
    "exit status: 0 nothing got worse; 1 something did; 2 bad usage or input; "
    "3 nothing could be compared, or the new run is incomplete"
)
INTERRUPTED = 130
_NOT_FOR_REDUCE = (
    *("check", "suite", "edge-seed", "edge-time", "random-seed", "random-time"),
    *("max-memcpy", "max-rebuilds", "baseline"),
    *("shard", "blame-time", "save", "coverage", "verify-advice", "format", "history"),
    *("latency-time", "threads", "layers", "original", "all-cases"),
)
_DEFAULT_OUT = {
    **dict.fromkeys(("run", "validate", "merge"), DEFAULT_OUT),
    **dict.fromkeys(("compare", "history")),
}
"""The subcommands that write a results.json, each with the default of its `--out`."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command and returns its exit status. Without `argv` it owns the process."""
    if argv is None:
        if sys.getfilesystemencoding() == "ascii":
            _restart_in_utf8()
        if sys.platform == "win32":
            _print_in_utf8()
        _stop_on_signals()
        if os.environ.get("GITHUB_ACTIONS"):
            _escape_workflow_commands()
        argv = sys.argv[1:]
    # numpy's idle threads would spin for 0.1 s in each new process, beside those with work to do.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    gc.disable()  # the imports make only objects that last, and scanning them takes long
    try:
        _clear_earlier_output(argv)
        arguments = _parser().parse_args(argv)
        if "config" in arguments:
            from epcheck.cli import gate

            gate.fill_in(arguments)
        command = importlib.import_module(f"epcheck.cli.{arguments.command}")
        gc.freeze()
        gc.enable()
        return int(command.main(arguments))
    except Exception as error:
        from epcheck.cli import errors

        return errors.report(error)
    except KeyboardInterrupt:
        return INTERRUPTED


def _escape_workflow_commands() -> None:
    """Keeps GitHub's runner from taking a model's text in the output for a command."""
    from epcheck.report.exports import github

    for stream in sys.stdout, sys.stderr:
        github.escape_commands(stream)


def _stop_on_signals() -> None:
    """Makes a cancelled job or a closed terminal clean up as Ctrl-C does, except under `nohup`."""
    for name in "SIGTERM", "SIGHUP", "SIGBREAK":
        number = getattr(signal, name, None)  # only Windows has SIGBREAK, and it has no SIGHUP
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _print_in_utf8() -> None:
    """On Windows, a pipe or a file gets a code page, which lacks many names' letters."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and not os.environ.get("PYTHONIOENCODING"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _restart_in_utf8() -> None:
    """Restarts Python in UTF-8 mode. ONNX Runtime and numpy refuse a partly decoded path."""
    if os.environ.get("PYTHONUTF8") != "1":  # if it is set already, the interpreter is ignoring it
        words = [sys.executable, *sys.orig_argv[1:]]
        os.execve(sys.executable, words, os.environ | {"PYTHONUTF8": "1"})


def _clear_earlier_output(argv: Sequence[str]) -> None:
    """Deletes the last run's files from `--out`, so that no early exit leaves them looking new."""
    if not argv or argv[0] not in _DEFAULT_OUT:
        return
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--out")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--lf", "--last-failed", action="store_true")
    parser.add_argument("-h", "--help", action="store_true")
    try:
        known, other_words = parser.parse_known_args(argv[1:])
    except argparse.ArgumentError:  # the subcommand's own parser reports it
        return
    if known.help or (known.out is None and _DEFAULT_OUT[argv[0]] is None):
        return
    if known.out is None:
        from epcheck.config.file import configured_out

        known.out = DEFAULT_OUT
        with contextlib.suppress(InputError):  # the subcommand reports it
            known.out = configured_out(known.config, Path.cwd()) or DEFAULT_OUT
    if known.lf and not Path(known.out, LAST_FAILED_FILE).is_file():
        return  # nothing will run
    if argv[0] in ("run", "validate"):
        out_folder.clear(Path(known.out) / out_folder.RESULTS)
        return
    # The other subcommands read results, and may be about to read the very file that they replace.
    file = out_folder.named_by(Path(known.out))
    names_of_file = file.resolve(), file.parent.resolve()
    if not any(Path(word).resolve() in names_of_file for word in other_words):
        out_folder.clear(file)
    elif argv[0] == "merge":
        out_folder.clear(file, keep_results=True)


class _CommandParser(argparse.ArgumentParser):
    """A parser that reports a usage error in one line, and suggests the option that was meant."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses unknown arguments in the subcommand's own parser, which knows its options."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if options := [word.partition("=")[0] for word in unknown if word.startswith("-")]:
            known = re.findall(r"--[\w-]+", self.format_usage())
            near = difflib.get_close_matches(options[0].lower(), known, n=1, cutoff=0.7)
            hint = f": did you mean {near[0]!r}?" if near else ""
            self.error(f"unknown option {options[0]!r}{hint}")
        if unknown:
            hint = "paths go together, before or after the options"
            self.error(f"unexpected argument {unknown[0]!r}; {hint}")
        return parsed, unknown


def _parser() -> argparse.ArgumentParser:
    """Builds the parser of the command and of all its subcommands."""
    parser = _CommandParser(
        prog="epcheck",
        description="Tells whether an ONNX Runtime execution provider is right and fast.",
        epilog=_STATUSES,
    )
    parser.add_argument("--version", action="version", version=f"epcheck {epcheck.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    verbose: dict[str, Any] = {"action": "store_true", "help": "list every result"}

    run = commands.add_parser("run", help="check models on providers", epilog=_STATUSES)
    run.add_argument(
        "path",
        nargs="*",
        metavar="PATH",
        help="an .onnx or .onnxtxt file, an ONNX test folder, or a folder of those "
        "(default: those in the configuration's [run] table, else the core suite)",
    )
    _add_run_options(run, {})

    init = commands.add_parser("init", help="write an epcheck.toml, for a bare `epcheck run`")
    init.add_argument("path", nargs="+", metavar="MODEL", help="a model, or a folder of them")

    validate = commands.add_parser(
        "validate", help="run every suite on a provider, and show what it takes", epilog=_STATUSES
    )
    target = {"help": "the provider to validate; repeatable (default: the configured ones)"}
    workers = {"help": "spread the cases over this many processes (default: 2)"}
    _add_run_options(validate, {"target": target, "n": workers}, without="suite")

    _add_reduce(commands.add_parser("reduce", help="shrink a model that fails", epilog=_STATUSES))

    doctor = commands.add_parser("doctor", help="show which targets open, and why others don't")
    doctor.add_argument("--target", action="append", metavar="NAME", help="only this; repeatable")
    doctor.add_argument("--config", **OPTIONS["config"])

    report = commands.add_parser("report", help="show a stored run, and write its reports")
    _add_last_results(report)
    report.add_argument("--out", metavar="DIR", help="where the reports go (default: beside it)")
    report.add_argument("--format", **OPTIONS["format"])
    report.add_argument("--coverage", **OPTIONS["coverage"])
    report.add_argument("-v", "--verbose", **verbose)

    _add_baseline(commands.add_parser("baseline", help="write or update a baseline from a run"))

    merge = commands.add_parser("merge", help="join shards and runners", epilog=_STATUSES)
    merge.add_argument("results", nargs="+", help="a results.json, or a folder to search for them")
    merge.add_argument(
        "--runner",
        action="append",
        metavar="NAME",
        help="a runner, as in EPCHECK_RUNNER, without which the run is incomplete",
    )
    for name in "out", "format", "history", "config":
        merge.add_argument(f"--{name}", **OPTIONS[name])
    merge.add_argument("-v", "--verbose", **verbose)

    _add_compare(commands.add_parser("compare", help="show what changed", epilog=_COMPARE_STATUSES))
    _add_history(commands.add_parser("history", help="show a folder of nights, or add to it"))
    commands.add_parser("schema", help="print the JSON Schema of results.json")

    cache = commands.add_parser(
        "cache", help="show the shape ranges in a TensorRT cache's .profile files"
    )
    cache.add_argument("paths", nargs="+", metavar="PATH", help="a .profile file, or its folder")
    return parser


def _add_run_options(
    parser: argparse.ArgumentParser, overrides: dict[str, dict[str, Any]], without: str = ""
) -> None:
    """Adds the options of `run`. `overrides` has other keywords for some, by their names."""
    for name, details in OPTIONS.items():
        if name != without:
            parser.add_argument(f"--{name}", **details | overrides.get(name, {}))
    workers: dict[str, Any] = {"help": "spread the cases over this many processes"}
    parser.add_argument("-n", metavar="WORKERS", **workers | overrides.get("n", {}))
    parser.add_argument(
        "--tx",
        action="append",
        metavar="SPEC",
        help="a worker on another host: ssh=HOST//python=PATH or socket=HOST:PORT; repeatable",
    )
    parser.add_argument(
        "--benchmark-json", metavar="FILE", help="also write the times as pytest-benchmark's JSON"
    )
    parser.add_argument(
        "--benchmark-save", metavar="NAME", help="also save them for `pytest-benchmark compare`"
    )
    parser.add_argument("-k", metavar="EXPR", help="only the tests that match, as in pytest")
    parser.add_argument(
        "--lf",
        "--last-failed",
        dest="last_failed",
        action="store_true",
        help="only what failed or was not proven last time; with no PATH or suite, as it ran then",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="list every result")


def _add_compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="results.json, or its folder")
    parser.add_argument("new", metavar="NEW", nargs="?", help="the same (default: OLD itself)")
    parser.add_argument(
        "--target",
        action="append",
        metavar="NAME",
        help="only this target; given twice, the first of OLD against the second of NEW",
    )
    _add_output_options(parser, "NEW with its changes")


def _add_history(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder that --history names")
    parser.add_argument(
        "--add", action="extend", nargs="+", metavar="RESULTS", help="first add these stored runs"
    )
    parser.add_argument(
        "--accept", action="store_true", help="accept the changes for the worse as the new normal"
    )
    parser.add_argument("--keep", metavar="N", help="delete all but each runner's last N nights")
    parser.add_argument("--runner", metavar="NAME", help="only the nights of this EPCHECK_RUNNER")
    _add_output_options(parser, "the latest night with its changes and trends")


def _add_output_options(parser: argparse.ArgumentParser, what: str) -> None:
    """Adds `--out`, `--format` and `-v`. `what` says in the help what `--out` receives."""
    parser.add_argument("--out", metavar="DIR", help=f"write {what} there, and the reports")
    parser.add_argument("--format", **OPTIONS["format"])
    parser.add_argument("-v", "--verbose", action="store_true", help="list everything")


def _add_last_results(parser: argparse.ArgumentParser) -> None:
    text = f"results.json, or its folder (default: the configured one, else {DEFAULT_OUT})"
    parser.add_argument("results", nargs="?", help=text)
    parser.add_argument("--config", **OPTIONS["config"])


def _add_baseline(parser: argparse.ArgumentParser) -> None:
    _add_last_results(parser)
    parser.add_argument(
        "--baseline",
        "--out",
        metavar="FILE",
        help=f"the file to write or update (default: the configured one, else {DEFAULT_BASELINE})",
    )
    parser.add_argument("--prune", action="store_true", help="also drop what is stale")
    parser.add_argument("--dry-run", action="store_true", help="only say what would change")


def _add_reduce(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a model, a test folder, a shipped model or a suite's case"
    )
    overrides: dict[str, dict[str, Any]] = {
        "target": {"help": "the target on which it fails (default: the only configured one)"},
        "out": {"help": "where the folder goes (default: `reduced` in the output folder)"},
        # Accepted, though a reduction runs no race.
        "free-threaded-python": {"help": argparse.SUPPRESS},
        "race-seed": {"help": argparse.SUPPRESS},
    }
    for name, details in OPTIONS.items():
        if name not in _NOT_FOR_REDUCE:
            parser.add_argument(f"--{name}", **details | overrides.get(name, {}))
    parser.add_argument(
        "--time-limit", metavar="S", help="then save the smallest so far (default: 1800)"
    )
    parser.add_argument(
        "--no-shrink", dest="shrink", action="store_false", help="save the model as it is"
    )
