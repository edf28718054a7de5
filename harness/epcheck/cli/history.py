"""`epcheck history`: adds stored runs to a history, and shows a night with its trends."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.report import changes_view, history, status, store
from epcheck.report.history import folder as stored
from epcheck.report.lines import Line, Span, counted, printable, table
from epcheck.report.output import Output

_MOST_LISTED = 14


def main(arguments: argparse.Namespace) -> int:
    folder = Path(arguments.folder)
    keep = _positive(arguments.keep)
    output = Output(
        store.named_by(Path(arguments.out)) if arguments.out else None, arguments.format
    )
    runs = [stored.read(Path(path)) for path in arguments.add or ()]
    lines: list[Line] = [[(f"Added {history.add(run, folder)}", "")] for run in runs]
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if keep:
        lines.append([(f"Deleted {counted(len(stored.prune(folder, keep)), 'night')}.", "")])
    nights, problems = stored.nights_in(folder, output.file)
    nights = [n for n in nights if arguments.runner in (None, n.summary.runner)]
    latest = None
    while nights and latest is None:
        try:
            latest = stored.read(nights[-1].path)
        except InputError as error:
            problems.append(str(error))
            nights.pop()
    if latest is None:
        whose = f" of the runner {arguments.runner!r}" * bool(arguments.runner)
        raise InputError(
            f"{folder}: no night{whose} can be read" + "".join(f"; {p}" for p in problems[-1:])
        )
    run = output.finish(history.review(latest, folder, output.file))
    code, sentence = status.conclude(run)
    lines += [
        *_listing(nights, arguments.verbose),
        [],
        *changes_view.of_run(run, arguments.verbose),
        [],
    ]
    lines.append([(f"The latest night: {sentence}.", "green" if code == status.OK else "red")])
    safe: list[Line] = [[(printable(text), style) for text, style in line] for line in lines]
    show(open_console(), output.closing(safe, Path()))
    return status.BAD_INPUT if output.errors else status.OK


def _positive(text: str | None) -> int | None:
    if text is not None and not (text.isdecimal() and int(text)):
        raise InputError(f"--keep needs a number of nights, at least 1, not {text!r}")
    return None if text is None else int(text)


def _listing(nights: Sequence[stored.Night], verbose: bool) -> list[Line]:
    shown = nights if verbose else nights[-_MOST_LISTED:]
    rows: list[list[Span]] = [[(title, "bold") for title in ("night", "runner", "results", "file")]]
    for night in shown:
        summary = night.summary
        counts = sum(map(Counter, summary.counts.values()), Counter[str]())
        words = [f"{n:,} {word.replace('_', ' ')}" for word, n in sorted(counts.items())]
        text = ", ".join([*words, *["incomplete"] * (not summary.complete)])
        cells = summary.name, summary.runner or "-", text, str(night.path)
        rows.append([(printable(cell), "") for cell in cells])
    older: list[Line] = [[(f"... {len(nights) - len(shown):,} older; -v lists them", "")]]
    return [*older * (len(shown) < len(nights)), *table(rows)]
