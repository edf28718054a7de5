"""`epcheck compare`: shows what changed between two runs, or between two targets."""

import argparse
from dataclasses import replace
from pathlib import Path

from epcheck.baselines import case_names
from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.lines import Span, printable_lines
from epcheck.output import Output
from epcheck.records.results import Results
from epcheck.report import changes_view
from epcheck.results import compare, out_folder, status, store
from epcheck.target_names import meant, unknown_target


def main(arguments: argparse.Namespace) -> int:
    old_path = store.locate(Path(arguments.old))
    new_path = store.locate(Path(arguments.new or arguments.old))
    named = arguments.target or []
    if len(named) > 2 or not (arguments.new or len(set(named)) == 2):
        raise InputError("compare needs OLD and NEW, or one run and `--target OLD --target NEW`")
    old = store.read(old_path)
    new = old if new_path.resolve() == old_path.resolve() else store.read(new_path)
    labels = str(old_path), str(new_path)
    targets = None
    if named:
        first = second = _target_in(old, old_path, named[0])
        if named[0] != named[-1]:  # a lone name may be missing from NEW, which is lost coverage
            second = _target_in(new, new_path, named[-1])
        if first == second and not arguments.new:
            raise InputError(f"{named[0]!r} and {named[-1]!r} are the same target")
        targets = {first: second}
        labels = (
            (first, second) if old is new else (f"{first} in {old_path}", f"{second} in {new_path}")
        )
    out = out_folder.named_by(Path(arguments.out)) if arguments.out else None
    if out and old is not new and out.resolve() == old_path.resolve():
        raise InputError(f"{out}: --out would replace the old run")
    output = Output(out, arguments.format)
    changes = compare.compare(case_names.with_ids_of(new, old), new, labels, targets)
    output.finish(replace(new, changes=changes))
    code, sentence = compare.conclude(changes, new)
    if code == status.OK and not named and (gaps := compare.newly_unproven(old, new)):
        code, sentence = status.NOT_CHECKED, f"not proven in the new run: {gaps[0]}; {sentence}"
    ending: Span = f"{sentence[0].upper()}{sentence[1:]}.", "green" if code == status.OK else "red"
    lines = printable_lines([*changes_view.comparison(changes, arguments.verbose), [], [ending]])
    show(open_console(), output.closing(lines, Path()))
    return output.exit_status(code)


def _target_in(run: Results, path: Path, given: str) -> str:
    """The name that a run has for the target that the user gave, perhaps by an alias."""
    if not (name := meant(given, run.targets)):
        raise InputError(f"{path}: {unknown_target(given, run.targets)}")
    return name
