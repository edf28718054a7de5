"""`epcheck merge`: one results.json from those of shards and runners."""

import argparse
from dataclasses import replace
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.output import Output
from epcheck.report import terminal
from epcheck.results import out_folder, status, store
from epcheck.results.merge import merge


def main(arguments: argparse.Namespace) -> int:
    out = out_folder.named_by(Path(arguments.out))
    history = Path(arguments.history) if arguments.history else None
    expected = [name.strip() for name in arguments.runner or ()]
    files = [file for given in arguments.results for file in _files(Path(given), out, expected)]
    run = merge([(str(file), store.read(file)) for file in files], expected)
    if history:
        run = replace(run, asked=run.asked | {"history": arguments.history})
    output = Output(out, arguments.format, history)
    run = output.finish(run)
    show(open_console(), output.closing(terminal.summary(run, arguments.verbose), Path()))
    return output.exit_status(status.conclude(run)[0])


def _files(given: Path, out: Path, expected: list[str]) -> list[Path]:
    """A folder of a CI system's artifacts is searched, but not for an earlier merge's output."""
    if not given.is_dir():
        return [given]
    found = sorted(given.rglob(out_folder.RESULTS))
    files = [file for file in found if file.resolve() != out.resolve()]
    if expected:  # where none of them reported, that is the night's news
        return files
    if not found:
        raise InputError(f"{given}: no {out_folder.RESULTS} in this folder or below it")
    return files or found
