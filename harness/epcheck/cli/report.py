"""`epcheck report`: the summary of a stored run."""

import argparse
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.report import status, store, terminal


def main(arguments: argparse.Namespace) -> int:
    results = store.read(Path(arguments.results))
    show(open_console(), terminal.summary(results, arguments.verbose))
    return status.OK
