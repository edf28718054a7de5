"""Prints lines of styled text, for all the subcommands."""

import io
import os
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from epcheck.lines import Line


class _Console(Console):
    """A console that survives a closed pipe."""

    def on_broken_pipe(self) -> None:
        """Goes on without printing, as after `| head`. rich would exit with status 1."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def open_console(stderr: bool = False) -> Console:
    """Returns a console that prints any text as it is, with no markup or wrapping."""
    file = sys.stderr if stderr else sys.stdout
    if isinstance(file, io.TextIOWrapper):
        file.reconfigure(errors="backslashreplace")  # names come in any script
    return _Console(file=file, soft_wrap=True, highlight=False, markup=False, emoji=False)


def show(console: Console, lines: Iterable[Line]) -> None:
    for line in lines:
        text = Text.assemble(*line)
        text.rstrip()
        console.print(text)
