"""Stores and lists the nights (runs) in a history's folder.

Each night is one file, written once, so runs need no lock. An empty file `IDENTITY.accepted` says
that a night's changes are accepted. `.summaries/` is a cache: whatever is missing or damaged there
is made again from the night.
"""

import contextlib
import functools
import gzip
import hashlib
import os
import re
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pydantic

from epcheck.errors import InputError
from epcheck.files import PARTIAL
from epcheck.records.results import FORMAT, Results
from epcheck.results import out_folder, store
from epcheck.results.history.summary import NightSummary, dated, summarize

_SUMMARIES = ".summaries"
_SUMMARY_FORMAT = 2
_NIGHT_FILE = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{12}" + re.escape(out_folder.PACKED))
_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class StoredNight:
    """A night's file and summary, and whether the user has accepted its changes."""

    path: Path
    summary: NightSummary
    accepted: bool = False


def add(run: Results, folder: Path) -> Path:
    """Stores a run as a night. The same run gets the same name, so adding it again is harmless."""
    # Trends follow from the folder, and in each night they would grow with the square of time.
    run = dated(replace(run, changes=None, trends=None))
    summary = summarize(run)
    stamp = re.sub("[-:]", "", summary.started[:19])
    path = folder / f"{stamp}Z-{summary.identity}{out_folder.PACKED}"
    store.replace_file(path, gzip.compress(store.as_text(run).encode(), 6, mtime=0), durable=True)
    with contextlib.suppress(OSError):
        _cache_summary(summary, _summary_file(folder, path))
        for partial in folder.glob(f"**/.*{PARTIAL}"):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()
    return path


def nights_in(folder: Path, but: Path | None = None) -> tuple[list[StoredNight], list[str]]:
    """Returns the nights, oldest first, and what is wrong with each file that can't be read.

    The file `but` is left out.
    """
    nights: dict[str, StoredNight] = {}
    problems = []
    skipped = but.resolve() if but else None
    for path in _files(folder):
        try:
            if path.resolve() != skipped:
                summary = _summary(folder, path)
                night = StoredNight(path, summary, is_accepted(summary, folder))
                nights.setdefault(night.summary.identity, night)
        except InputError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
    return sorted(nights.values(), key=lambda night: night.summary.started), problems


def last_complete(nights: Sequence[StoredNight]) -> list[StoredNight]:
    """The last complete night of each command, runner and processor, which the next needs."""
    last = {}
    for night in nights:
        summary = night.summary
        if summary.complete:
            last[summary.scope, summary.runner or summary.gpus, summary.cpu] = night
    return sorted(last.values(), key=lambda night: night.summary.started)


def accept(night: StoredNight, folder: Path) -> None:
    """Marks a night's changes for the worse as accepted."""
    store.replace_file(_acceptance_file(night.summary, folder), b"", durable=True)


def is_accepted(summary: NightSummary, folder: Path) -> bool:
    return _acceptance_file(summary, folder).exists()


def _acceptance_file(summary: NightSummary, folder: Path) -> Path:
    return folder / f"{summary.identity}.accepted"


def read_night(night: StoredNight) -> Results:
    """Reads a night. An accepted night has no `last_good`, as it is itself the new standard."""
    run = store.read(night.path)
    return replace(run, last_good=()) if night.accepted else run


def prune(folder: Path, keep: int) -> list[Path]:
    """Deletes all but each runner's latest nights, and those that the next nights need.

    A file that `add` didn't write stays.
    """
    nights, deleted = nights_in(folder)[0], []
    needed = {night.path for night in last_complete(nights)}
    for index, night in enumerate(nights):
        later = sum(other.summary.is_related(night.summary) for other in nights[index + 1 :])
        if later >= keep and _NIGHT_FILE.fullmatch(night.path.name) and night.path not in needed:
            try:
                _summary_file(folder, night.path).unlink(missing_ok=True)
                night.path.unlink()
                _acceptance_file(night.summary, folder).unlink(missing_ok=True)
            except OSError as error:
                raise InputError(f"{night.path}: can't be deleted: {error.strerror}") from error
            deleted.append(night.path)
    return deleted


def _files(folder: Path) -> list[Path]:
    """The possible nights. Copies of results.json count too, under any name and at any depth."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        candidates = (n for n in names if n.endswith((".json", out_folder.PACKED)) and n[0] != ".")
        files += [Path(parent, name) for name in candidates]
    return sorted(files)


def _summary(folder: Path, path: Path) -> NightSummary:
    """A night's summary, from the cache if it is there."""
    cached = _summary_file(folder, path)
    with contextlib.suppress(OSError, EOFError, zlib.error, pydantic.ValidationError):
        return _adapter().validate_json(gzip.decompress(cached.read_bytes()))
    summary = summarize(read(path))
    _cache_summary(summary, cached)
    return summary


def read(path: Path) -> Results:
    """Reads and dates a run. One that doesn't say when it started is as old as its file."""
    run = store.read(path)
    return dated(run, datetime.fromtimestamp(store.locate(path).stat().st_mtime, UTC))


def _summary_file(folder: Path, path: Path) -> Path:
    """The cache file of a night's summary, named after the night's content where possible.

    A checkout loses file times, but a gzip file ends in a checksum.
    """
    facts = path.stat()
    mark = f"{path.relative_to(folder)} {facts.st_mtime_ns}".encode(errors="replace")
    if path.name.endswith(out_folder.PACKED):
        with path.open("rb") as file:
            file.seek(max(0, facts.st_size - 8))
            mark = file.read()
    digest = hashlib.sha256(f"{FORMAT} {_SUMMARY_FORMAT} {facts.st_size}".encode() + mark)
    return folder / _SUMMARIES / f"{digest.hexdigest()[:24]}.gz"


def _cache_summary(summary: NightSummary, file: Path) -> None:
    with contextlib.suppress(InputError, ValueError):  # a read-only history can still be viewed
        store.replace_file(file, gzip.compress(_adapter().dump_json(summary), 6, mtime=0))


@functools.cache
def _adapter() -> pydantic.TypeAdapter[NightSummary]:
    return pydantic.TypeAdapter(NightSummary)
