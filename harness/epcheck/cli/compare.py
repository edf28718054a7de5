"""`epcheck compare`: what changed between two runs, or between two targets."""

import argparse
from dataclasses import replace
from pathlib import Path

from epcheck.baselines import case_names
from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.lines import Line, printable
from epcheck.output import Output
from epcheck.records.results import Results
from epcheck.report import changes_view
from epcheck.results import compare, out_folder, status, store
from epcheck.target_names import meant, unknown_target


def main(arguments: argparse.Namespace) -> int:
    paths = [store.locate(Path(each)) for each in (arguments.old, arguments.new or arguments.old)]
    named = arguments.target or []
    if len(named) > 2 or not (arguments.new or len(set(named)) == 2):
        raise InputError("compare needs OLD and NEW, or one run and `--target OLD --target NEW`")
    old = store.read(paths[0])
    new = old if paths[1].resolve() == paths[0].resolve() else store.read(paths[1])
    names, targets = (str(paths[0]), str(paths[1])), None
    if named:
        first = second = _found(named[0], old, paths[0])
        if named[0] != named[-1]:  # else its absence is lost coverage
            second = _found(named[-1], new, paths[1])
        if first == second and not arguments.new:
            raise InputError(f"{named[0]!r} and {named[-1]!r} are the same target")
        targets = {first: second}
        names = (
            (first, second) if old is new else (f"{first} in {names[0]}", f"{second} in {names[1]}")
        )
    output = Output(_out(arguments.out, paths), arguments.format)
    found = compare.compare(case_names.with_ids_of(new, old), new, names, targets)
    output.finish(replace(new, changes=found))
    code, sentence = compare.conclude(found, new)
    if code == status.OK and not named and (gaps := compare.newly_unproven(old, new)):
        code, sentence = status.NOT_CHECKED, f"not proven in the new run: {gaps[0]}; {sentence}"
    lines: list[Line] = [
        *(
            [(printable(t), s) for t, s in line]
            for line in changes_view.comparison(found, arguments.verbose)
        ),
        [],
        [
            (
                printable(f"{sentence[0].upper()}{sentence[1:]}."),
                "green" if code == status.OK else "red",
            )
        ],
    ]
    show(open_console(), output.closing(lines, Path()))
    return output.exit_status(code)


def _found(target: str, run: Results, path: Path) -> str:
    if not (name := meant(target, run.targets)):
        raise InputError(f"{path}: {unknown_target(target, run.targets)}")
    return name


def _out(given: str | None, paths: list[Path]) -> Path | None:
    file = out_folder.named_by(Path(given)) if given else None
    if file and file.resolve() == paths[0].resolve() != paths[1].resolve():
        raise InputError(f"{file}: --out would replace the old run")
    return file
