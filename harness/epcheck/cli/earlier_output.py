"""Clears `--out` before a command's arguments are even checked, so that no death is too early."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from epcheck.results import out_folder

_DEFAULT_OUT = {"run": "reports", "merge": "reports", "compare": None, "history": None}


def clear(words: Sequence[str]) -> None:
    """`words` are the command line after `epcheck`."""
    if not words or words[0] not in _DEFAULT_OUT:
        return
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--out", default=_DEFAULT_OUT[words[0]])
    parser.add_argument("-h", "--help", action="store_true")
    try:
        known, others = parser.parse_known_args(words[1:])
    except argparse.ArgumentError:  # the command's own parser reports it
        return
    if known.help or known.out is None:
        return
    if words[0] == "run":
        out_folder.clear(Path(known.out) / out_folder.RESULTS)
        return
    # These commands read results, and may be about to read the very file that they replace.
    file = out_folder.named_by(Path(known.out))
    if not any(_is_input(file, Path(word)) for word in others):
        out_folder.clear(file)
    elif words[0] == "merge":
        out_folder.clear(file, keep_results=True)


def _is_input(file: Path, given: Path) -> bool:
    return given.resolve() in (file.resolve(), file.parent.resolve())
