"""The `epcheck` command. Subcommands are imported late, so that `--help` is quick."""

import argparse
import importlib
import sys
from collections.abc import Sequence

import epcheck
from epcheck.errors import InputError
from epcheck.options import OPTIONS

_STATUSES = (
    "exit status: 0 nothing new failed; 1 something did; 2 bad usage or input; "
    "3 a named target can't be opened, or nothing was checked"
)
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(importlib.import_module(f"epcheck.cli.{arguments.command}").main(arguments))
    except InputError as error:
        from epcheck.report.terminal import printable

        print(f"epcheck: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="epcheck",
        description="Tells whether an ONNX Runtime execution provider is right and fast.",
        epilog=_STATUSES,
    )
    parser.add_argument("--version", action="version", version=f"epcheck {epcheck.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    verbose = {"action": "store_true", "help": "list every result"}

    run = commands.add_parser("run", help="check models on providers", epilog=_STATUSES)
    run.add_argument(
        "path",
        nargs="*",
        metavar="PATH",
        help="an .onnx or .onnxtxt file, an ONNX test folder, or a folder of those "
        "(default: the core suite)",
    )
    for name, details in OPTIONS.items():
        run.add_argument(f"--{name}", **details)
    run.set_defaults(out="reports")
    run.add_argument("-n", metavar="WORKERS", help="spread the cases over this many processes")
    run.add_argument("-k", metavar="EXPR", help="only the tests that match, as in pytest")
    run.add_argument("-v", "--verbose", **verbose)  # type: ignore[arg-type]

    doctor = commands.add_parser("doctor", help="show which targets open, and why others don't")
    doctor.add_argument("--target", action="append", metavar="NAME", help="only this; repeatable")
    doctor.add_argument("--config", **OPTIONS["config"])

    report = commands.add_parser("report", help="show a stored run")
    report.add_argument("results", nargs="?", default="reports", help="results.json, or its folder")
    report.add_argument("-v", "--verbose", **verbose)  # type: ignore[arg-type]
    return parser
