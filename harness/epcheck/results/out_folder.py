"""Names and clears the files that a run leaves in `--out`, without touching another program's.

A command clears them before anything else, so this module imports nothing heavy. An empty file
counts as epcheck's own, since an interrupted write leaves one.
"""

import json
import os
import re
from pathlib import Path

from epcheck.errors import InputError
from epcheck.files import blaming

RESULTS = "results.json"
PACKED = ".json.gz"
ERROR_LOG_MARK = "epcheck: internal errors"
_HEAD_BYTES = 16_384
# Each report's suffix, and a text near its start by which epcheck recognizes its own file.
_REPORTS = {
    "html": (".html", " epcheck</title>"),
    "markdown": (".md", "<!-- epcheck -->"),
    "junit": (".junit.xml", '<testsuites name="epcheck"'),
    "csv": (".csv", "case,target,check,status,"),
    "errors": (".errors.log", ERROR_LOG_MARK),
}
_START_OF_RESULTS = re.compile(rb'\s*\{\s*"format":\s*\d+,\s*"environment":')


def named_by(out: Path) -> Path:
    """The results file that an `--out` of `merge`, `compare` or `history` stands for."""
    return out if out.suffix == ".json" else out / RESULTS


def report_beside(results_file: Path, name: str) -> Path:
    """The path of a report: report.* beside results.json, or else named after the results file."""
    stem = "report" if results_file.name == RESULTS else results_file.name
    stem = stem.removesuffix(PACKED).removesuffix(".json")
    return results_file.with_name(stem + _REPORTS[name][0])


def clear(results_file: Path, keep_results: bool = False) -> None:
    """Deletes an earlier run's results and reports, which could be taken for the next run's.

    Raises InputError if another program's file has the results' name.
    """
    clear_reports(results_file)  # first, so that a refused run leaves no green report either
    refuse_foreign_results(results_file)
    if not keep_results:
        _delete(results_file)


def clear_reports(results_file: Path) -> None:
    for name in _REPORTS:
        if is_our_report(path := report_beside(results_file, name), name):
            _delete(path)


def refuse_foreign_results(path: Path) -> None:
    """Raises InputError if a file is at this path that is neither empty nor epcheck's results."""
    head = _head(path)
    if not head or _START_OF_RESULTS.match(head):
        return
    try:
        data = json.loads(path.read_bytes())  # ours, if a tool has only reformatted it
    except (ValueError, RecursionError):
        data = None
    if not (isinstance(data, dict) and data.keys() >= {"format", "targets", "results"}):
        raise InputError(f"{path}: another program's file has that name; give another --out")


def is_our_report(path: Path, name: str) -> bool:
    """True if the file is empty, or is the report `name` as epcheck writes it."""
    head = _head(path)
    return head is not None and (not head or _REPORTS[name][1].encode() in head)


def _head(path: Path) -> bytes | None:
    """The first bytes of a file, or None if there is no regular file."""
    if not os.path.isfile(path):  # noqa: PTH113 (this one never raises)
        return None
    with blaming(path), path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _delete(path: Path) -> None:
    if os.path.isfile(path):  # noqa: PTH113
        with blaming(f"{path}: can't be written"):
            path.unlink(missing_ok=True)
