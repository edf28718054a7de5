"""`epcheck report`: the summary of a stored run, and its reports."""

import argparse
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.output import Output
from epcheck.records.results import Results
from epcheck.report import coverage_view, terminal
from epcheck.results import out_folder, status, store


def main(arguments: argparse.Namespace) -> int:
    source = store.locate(Path(arguments.results))
    run = store.read(source)
    output = Output(None, arguments.format)
    if arguments.out:
        output.write_reports(run, _place(run, source, out_folder.named_by(Path(arguments.out))))
    elif not source.name.endswith(out_folder.PACKED):  # a history holds only nights
        output.write_reports(run, source)
    tables = coverage_view.tables(run) if arguments.coverage else []
    show(
        open_console(), output.closing([*tables, *terminal.summary(run, arguments.verbose)], Path())
    )
    asked_for = arguments.out or arguments.format
    return output.exit_status(status.BAD_INPUT if asked_for and output.warnings else status.OK)


def _place(run: Results, source: Path, file: Path) -> Path:
    """Reports beside another run's results.json would pass for that run's."""
    if not file.exists():
        out_folder.clear_reports(file)
    elif not file.samefile(source) and store.as_text(store.read(file)) != store.as_text(run):
        raise InputError(f"{file}: this is another run; give --out a folder without one")
    return file
