"""Renders and writes the report files that lie beside a results.json."""

import importlib
from collections.abc import Sequence
from pathlib import Path

from epcheck.errors import InputError
from epcheck.records.results import Results
from epcheck.results import out_folder, store
from epcheck.textfiles import unknown_name

_MODULES = {
    "html": "epcheck.report.html",
    "markdown": "epcheck.report.exports.markdown",
    "junit": "epcheck.report.exports.junit",
    "csv": "epcheck.report.exports.spreadsheet",
}


def formats(given: Sequence[str] | None) -> tuple[str, ...]:
    """The reports that the values of `--format` ask for. By default, that is all of them."""
    names = [name.strip().lower() for value in given or _MODULES for name in value.split(",")]
    names = ["markdown" if name == "md" else name for name in names]
    for name in names:
        if name not in (*_MODULES, "none"):
            raise InputError(unknown_name("format", name, (*_MODULES, "none")))
    return tuple(name for name in _MODULES if name in names)


def render(run: Results, name: str) -> str:
    """Renders one format. Its module is imported only now, so an unused format costs no time."""
    return str(importlib.import_module(_MODULES[name]).render(run))


def write(results_file: Path, name: str, text: str) -> Path:
    """Writes a report beside the results file, unless another program's file has its name."""
    path = out_folder.report_beside(results_file, name)
    if path.exists() and not out_folder.is_our_report(path, name):
        raise InputError(f"{path}: not written, since another program's file has that name")
    store.replace_file(path, text.encode(errors="backslashreplace"))
    return path


def write_error_log(results_file: Path, tracebacks: Sequence[str]) -> Path:
    return write(results_file, "errors", "\n\n".join([out_folder.ERROR_LOG_MARK, *tracebacks]))
