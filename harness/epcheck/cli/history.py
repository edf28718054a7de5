"""`epcheck history`: adds stored runs to a history, and shows the latest with its trends.

A history is a folder of runs, each of which is called a night.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.lines import Line, Span, counted, printable, printable_lines, table
from epcheck.output import Output
from epcheck.records.results import Results
from epcheck.report import changes_view
from epcheck.results import history, out_folder, status
from epcheck.results.history import folder as stored

_MAX_LISTED = 14


def main(arguments: argparse.Namespace) -> int:
    folder = Path(arguments.folder)
    keep = _nights_to_keep(arguments.keep)
    output = Output(
        out_folder.named_by(Path(arguments.out)) if arguments.out else None, arguments.format
    )
    runs = [stored.read(Path(path)) for path in arguments.add or ()]
    for name, run in zip(arguments.add or (), runs, strict=True):
        if run.asked.get("last_failed"):
            raise InputError(f"{name}: it only reran the last failures, so it is no night")
    lines: list[Line] = []
    for run in sorted(runs, key=lambda run: str(run.environment["started"])):
        path = history.add(history.compared(run, folder, output.file), folder)
        lines.append([(f"Added {path}", "")])
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if arguments.accept:
        lines += _accept(folder, arguments.runner)
    if keep:
        lines.append([(f"Deleted {counted(len(stored.prune(folder, keep)), 'night')}.", "")])
    nights, latest = _read_nights(folder, arguments.runner, output.file)
    latest = replace(latest, asked=latest.asked | {"history": str(folder)})
    run = output.finish(history.review(latest, folder, output.file))
    code, sentence = status.conclude(run)
    lines += [
        *_listing(nights, arguments.verbose),
        [],
        *changes_view.of_run(run, arguments.verbose),
        [],
    ]
    lines += [[(step, "")] for step in status.next_steps(run)]
    lines.append([(f"The latest night: {sentence}.", "green" if code == status.OK else "red")])
    show(open_console(), output.closing(printable_lines(lines), Path()))
    return output.exit_status(status.OK)


def _read_nights(
    folder: Path, runner: str | None, out: Path | None
) -> tuple[list[stored.StoredNight], Results]:
    """Lists a runner's nights up to the latest that can be read, and reads that night."""
    nights, problems = stored.nights_in(folder, out)
    nights = _of_runner(nights, runner)
    while nights:
        try:
            return nights, stored.read(nights[-1].path)
        except InputError as error:
            problems.append(str(error))
            nights.pop()
    whose = f" of the runner {runner!r}" if runner else ""
    raise InputError("; ".join([f"{folder}: no night{whose} can be read", *problems[-1:]]))


def _accept(folder: Path, runner: str | None) -> list[Line]:
    """Accepts the last complete night of each command, where that has a change for the worse."""
    nights = _of_runner(stored.nights_in(folder)[0], runner)
    lines: list[Line] = []
    for night in stored.last_complete(nights):
        if results := stored.read_night(night).last_good:
            stored.accept(night, folder)
            text = f"Accepted {night.summary.name}, with {counted(len(results), 'result')} worse."
            lines.append([(text, "")])
    return lines or [[("There is no change to accept in a complete night.", "")]]


def _of_runner(nights: list[stored.StoredNight], runner: str | None) -> list[stored.StoredNight]:
    return [night for night in nights if runner is None or night.summary.runner == runner]


def _nights_to_keep(text: str | None) -> int | None:
    if text is not None and not (text.isdecimal() and int(text)):
        raise InputError(f"--keep needs a number of nights, at least 1, not {text!r}")
    return None if text is None else int(text)


def _listing(nights: Sequence[stored.StoredNight], verbose: bool) -> list[Line]:
    """A table of the latest nights, or with `verbose` of all."""
    shown = nights if verbose else nights[-_MAX_LISTED:]
    rows: list[list[Span]] = [[(title, "bold") for title in ("night", "runner", "results", "file")]]
    for night in shown:
        summary = night.summary
        counts = sum(map(Counter, summary.counts.values()), Counter[str]())
        words = [f"{n:,} {word.replace('_', ' ')}" for word, n in sorted(counts.items())]
        if not summary.complete:
            words.append("incomplete")
        cells = summary.name, summary.runner or "-", ", ".join(words), str(night.path)
        rows.append([(printable(cell), "") for cell in cells])
    lines = list(table(rows))
    if older := len(nights) - len(shown):
        lines.insert(0, [(f"... {older:,} older; -v lists them", "")])
    return lines
