"""`epcheck report`: the summary of a stored run."""

import argparse
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.report import coverage_view, status, store, terminal


def main(arguments: argparse.Namespace) -> int:
    results = store.read(Path(arguments.results))
    tables = coverage_view.tables(results) if arguments.coverage else []
    show(open_console(), [*tables, *terminal.summary(results, arguments.verbose)])
    return status.OK
