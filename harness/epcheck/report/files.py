"""The reports that lie beside a results.json."""

import contextlib
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from epcheck.errors import InputError
from epcheck.records.results import Results
from epcheck.report import store
from epcheck.textfiles import unknown_name

_HEAD_BYTES = 16_384


@dataclass(frozen=True)
class _Format:
    suffix: str
    module: str
    mark: bytes
    """Near the start of each such file, to tell it from another program's of the same name."""


_FORMATS = {
    "html": _Format(".html", "epcheck.report.html", b" epcheck</title>"),
    "markdown": _Format(".md", "epcheck.report.exports.markdown", b"<!-- epcheck -->"),
    "junit": _Format(".junit.xml", "epcheck.report.exports.junit", b'<testsuites name="epcheck"'),
    "csv": _Format(".csv", "epcheck.report.exports.spreadsheet", b"case,target,check,status,"),
}


def formats(given: Sequence[str] | None) -> tuple[str, ...]:
    """From `--format`."""
    names = [name.strip().lower() for each in given or _FORMATS for name in each.split(",")]
    names = ["markdown" if name == "md" else name for name in names]
    for name in names:
        if name not in (*_FORMATS, "none"):
            raise InputError(unknown_name("format", name, (*_FORMATS, "none")))
    return tuple(name for name in _FORMATS if name in names)


def beside(results_file: Path, format_name: str) -> Path:
    """Those of results.json are report.*, and those of another file have its name."""
    stem = "report" if results_file.name == store.FILE_NAME else results_file.name
    stem = stem.removesuffix(store.PACKED).removesuffix(".json")
    return results_file.with_name(stem + _FORMATS[format_name].suffix)


def discard(results_file: Path) -> None:
    """Before the file is replaced: the reports of its last run must not pass for the next one's."""
    for name in _FORMATS:
        if _is_ours(path := beside(results_file, name), name):
            with contextlib.suppress(OSError):  # then results.json can't be replaced either
                path.unlink()


def write(run: Results, results_file: Path, names: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The files written, and why any other wasn't. One that fails costs no other."""
    written, problems = [], []
    for name in names:
        path = beside(results_file, name)
        if path.exists() and not _is_ours(path, name):
            problems.append(f"{path}: not written, since another program's file has that name")
            continue
        try:
            text = importlib.import_module(_FORMATS[name].module).render(run)
            store.replace_file(path, text.encode(errors="backslashreplace"))
            written.append(path)
        except InputError as error:
            problems.append(str(error))
        except Exception as error:  # a user's test may put anything under a metric's name
            problems.append(f"{path}: not written: {type(error).__name__}: {error}")
    return written, problems


def _is_ours(path: Path, name: str) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return False
    return not head or _FORMATS[name].mark in head
