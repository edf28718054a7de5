"""`epcheck merge`: joins the results of several shards or runners into one results.json."""

import argparse
from dataclasses import replace
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.config.case_ids import project_folder
from epcheck.errors import InputError
from epcheck.output import Output
from epcheck.report import terminal
from epcheck.report.exports import github
from epcheck.results import out_folder, status, store
from epcheck.results.merge import merge


def main(arguments: argparse.Namespace) -> int:
    out = out_folder.named_by(Path(arguments.out))
    history = Path(arguments.history) if arguments.history else None
    expected_runners = [name.strip() for name in arguments.runner or ()]
    files = [
        file
        for given in arguments.results
        for file in _results_files(Path(given), out, expected_runners)
    ]
    run = merge([(str(file), store.read(file)) for file in files], expected_runners)
    if history:
        run = replace(run, asked=run.asked | {"history": arguments.history})
    output = Output(out, arguments.format, history)
    run = output.finish(run)
    github.annotate(run, project_folder(Path.cwd(), arguments.configuration))
    show(open_console(), output.closing(terminal.summary(run, arguments.verbose), Path()))
    return output.exit_status(status.conclude(run)[0])


def _results_files(given: Path, out: Path, expected_runners: list[str]) -> list[Path]:
    """The given file, or the results files under the given folder, without this merge's output."""
    if not given.is_dir():
        return [given]
    found = sorted(given.rglob(out_folder.RESULTS))
    files = [file for file in found if file.resolve() != out.resolve()]
    if expected_runners:  # the folder may be empty, and the merge then reports them as missing
        return files
    if not found:
        raise InputError(f"{given}: no {out_folder.RESULTS} in this folder or below it")
    return files or found
