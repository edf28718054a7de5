"""`epcheck cache`: shows the shapes that the engines in a TensorRT cache were built for."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.errors import InputError
from epcheck.lines import Line, printable_lines
from epcheck.providers import tensorrt_cache
from epcheck.results import status


def main(arguments: argparse.Namespace) -> int:
    """Shows every profile file that can be read, and then reports those that can't."""
    paths = [path for given in arguments.paths for path in _profile_files(Path(given))]
    lines: list[Line] = []
    problems = []
    for path in paths:
        try:
            lines += list(_describe(path))
        except InputError as error:
            problems.append(str(error))
    show(open_console(), printable_lines(lines))
    if problems:
        raise InputError("; ".join(problems))
    return status.OK


def _profile_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(path.rglob(tensorrt_cache.PROFILE_GLOB))
    if not files:
        raise InputError(
            f"{path}: holds no .profile file; only dynamic shapes make TensorRT write one"
        )
    return files


def _describe(path: Path) -> Iterator[Line]:
    """The name of a profile file, and a line for each range of shapes in it."""
    ranges = tensorrt_cache.describe(tensorrt_cache.read_ranges(path))
    warning = "" if path.with_suffix(".engine").exists() else " (its engine is missing)"
    yield [(str(path), "bold"), (warning, "yellow")]
    for text in ranges or ["no dynamic input"]:
        yield [(f"  {text}", "")]
