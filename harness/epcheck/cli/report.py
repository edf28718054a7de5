"""`epcheck report`: shows the summary of a stored run, and writes its reports."""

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
        file = out_folder.named_by(Path(arguments.out))
        _prepare_out_folder(run, source, file)
        output.write_reports(run, file)
    elif not source.name.endswith(out_folder.PACKED):  # no reports are written into a history
        output.write_reports(run, source)
    tables = coverage_view.tables(run) if arguments.coverage else []
    show(
        open_console(), output.closing([*tables, *terminal.summary(run, arguments.verbose)], Path())
    )
    reports_requested = arguments.out or arguments.format
    return output.exit_status(
        status.BAD_INPUT if reports_requested and output.warnings else status.OK
    )


def _prepare_out_folder(run: Results, source: Path, file: Path) -> None:
    """Deletes stale reports. Refuses a folder that holds the results of another run."""
    if not file.exists():
        out_folder.clear_reports(file)
    elif not file.samefile(source) and store.as_text(store.read(file)) != store.as_text(run):
        raise InputError(f"{file}: this is another run; give --out a folder without one")
