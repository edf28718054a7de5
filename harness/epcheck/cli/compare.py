"""`epcheck compare`: what changed between two runs, or between two targets."""

import argparse
from dataclasses import replace
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.records.results import Results
from epcheck.report import changes_view, compare, status, store
from epcheck.report.lines import Line, printable
from epcheck.report.output import Output
from epcheck.textfiles import unknown_name


def main(arguments: argparse.Namespace) -> int:
    paths = [store.locate(Path(each)) for each in (arguments.old, arguments.new or arguments.old)]
    named = arguments.target or []
    if len(named) > 2 or not (arguments.new or len(set(named)) == 2):
        raise InputError("compare needs OLD and NEW, or one run and `--target OLD --target NEW`")
    old = store.read(paths[0])
    new = old if paths[1].resolve() == paths[0].resolve() else store.read(paths[1])
    names, targets = (str(paths[0]), str(paths[1])), None
    if named:
        first, second = named[0], named[-1]
        _require(first, old, paths[0])
        if first != second:  # else its absence is lost coverage
            _require(second, new, paths[1])
        targets = {first: second}
        names = (
            (first, second) if old is new else (f"{first} in {names[0]}", f"{second} in {names[1]}")
        )
    output = Output(_out(arguments.out, paths), arguments.format)
    found = compare.compare(old, new, names, targets)
    output.finish(replace(new, changes=found))
    code, sentence = compare.conclude(found, new)
    lines: list[Line] = [
        *(
            [(printable(t), s) for t, s in line]
            for line in changes_view.comparison(found, arguments.verbose)
        ),
        [],
        [(f"{sentence[0].upper()}{sentence[1:]}.", "green" if code == status.OK else "red")],
    ]
    show(open_console(), output.closing(lines, Path()))
    return status.BAD_INPUT if output.errors else code


def _require(target: str, run: Results, path: Path) -> None:
    if target not in run.targets:
        raise InputError(f"{path}: {unknown_name('target', target, run.targets)}")


def _out(given: str | None, paths: list[Path]) -> Path | None:
    file = store.named_by(Path(given)) if given else None
    if file and file.resolve() == paths[0].resolve() != paths[1].resolve():
        raise InputError(f"{file}: --out would replace the old run")
    return file
