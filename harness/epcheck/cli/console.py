"""Printing lines of styled text."""

import io
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from epcheck.report.lines import Line


def open_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names come in any script
    return Console(file=sys.stdout, soft_wrap=True, highlight=False, markup=False, emoji=False)


def show(console: Console, lines: Iterable[Line]) -> None:
    for line in lines:
        text = Text.assemble(*line)
        text.rstrip()
        console.print(text)
