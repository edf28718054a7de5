"""Turns paths into cases. Runs at collection, so it opens no model and imports nothing heavy."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from epcheck.errors import InputError
from epcheck.shipped import MODELS

if TYPE_CHECKING:
    from epcheck.corpus.model import Model

TEXT_SUFFIX = ".onnxtxt"
TEST_FOLDER_MODEL = "model.onnx"
MOST_CASES = 100_000
_SUFFIXES = (".onnx", TEXT_SUFFIX)


@dataclass(frozen=True)
class Case:
    """A model file, an ONNX test folder or a suite's case, not yet read."""

    id: str
    path: Path
    """For a generated case only its id again: there is no such file."""
    shipped: bool = False
    suite: str | None = None
    """The suite that generates it."""
    make: Callable[[Path], "Model"] | None = field(default=None, compare=False, repr=False)
    """Makes a generated case's model and data, given a scratch folder."""


def generated(id_: str, make: Callable[[Path], "Model"]) -> Case:
    """A suite's case. The id is `SUITE/NAME`, and so that `-k` can select it has no spaces,
    commas, parentheses or `=`."""
    return Case(id_, Path(id_), shipped=True, suite=id_.partition("/")[0], make=make)


def discover(paths: Sequence[Path]) -> list[Case]:
    """The cases at or under `paths`, in the order given, and by name within a folder."""
    found: dict[str, Path] = {}
    for given in paths:
        try:
            for path in _cases_at(given):
                found.setdefault(os.path.realpath(path), path)
            if len(found) > MOST_CASES:
                raise InputError(f"{given}: more models than the limit of {MOST_CASES:,} a run")
        except OSError as error:
            raise InputError(f"{error.filename or given}: {error.strerror}") from error
    unique = list(found.values())
    return [Case(id_, path) for id_, path in zip(_ids(unique), unique, strict=True)]


def shipped_cases() -> list[Case]:
    """The models that come with epcheck."""
    return [replace(case, shipped=True) for case in discover([MODELS])]


def data_set_folders(folder: Path) -> list[Path]:
    """The `test_data_set_*` folders, with 2 before 10."""
    return sorted((p for p in folder.glob("test_data_set_*") if p.is_dir()), key=natural_order)


def natural_order(path: Path) -> list[str | int]:
    """A sort key that reads the numbers in a name as numbers."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _cases_at(given: Path) -> list[Path]:
    if not os.path.lexists(given):
        if not os.access(given.parent, os.X_OK) and given.parent.is_dir():
            raise InputError(f"{given.parent}: Permission denied")
        raise InputError(f"{given}: no such file or folder")
    if not os.path.exists(given):  # noqa: PTH110
        raise InputError(f"{given}: a link that leads nowhere ({given.readlink()})")
    # A link keeps its own name: in a download cache, the target's name is a hash.
    path = given.resolve() if ".." in given.parts else given.absolute()
    if not path.is_dir():
        if path.suffix.lower() not in _SUFFIXES:
            raise InputError(f"{given}: expected an .onnx or .onnxtxt file, or a folder")
        return [path]
    cases = list(itertools.islice(_search(path), MOST_CASES + 1))
    if not cases:
        raise InputError(f"{given}: no .onnx or .onnxtxt file in this folder or below it")
    return cases


def _search(root: Path) -> Iterator[Path]:
    visited: set[Path] = set()
    pending = [root]
    while pending:
        path = pending.pop()
        if not os.path.isdir(path):  # noqa: PTH112 (this one never raises)
            if path.suffix.lower() in _SUFFIXES:
                yield path
        elif (real := path.resolve()) not in visited:
            visited.add(real)
            # A folder that can't be searched may hold models, so it is a case, and a bad one.
            if not os.access(path, os.R_OK | os.X_OK) or _is_test_folder(path):
                yield path
            else:
                visible = (p for p in path.iterdir() if not p.name.startswith("."))
                pending += sorted(visible, reverse=True)


def _is_test_folder(path: Path) -> bool:
    """One that has lost its model counts, unless it has models of other names."""
    if not data_set_folders(path):
        return False
    others = (each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES)
    return os.path.lexists(path / TEST_FOLDER_MODEL) or not any(others)


def _ids(paths: Sequence[Path]) -> list[str]:
    short = [path if os.path.isdir(path) else path.with_suffix("") for path in paths]  # noqa: PTH112
    # No parent folder tells a.onnx from the a.onnxtxt beside it, so those keep their suffix.
    for index in _clashing([str(path) for path in short]):
        short[index] = paths[index]
    depths = [1] * len(paths)
    while True:
        ids = ["/".join(path.parts[-depth:]) for path, depth in zip(short, depths, strict=True)]
        longer = [i for i in _clashing(ids) if depths[i] < len(short[i].parts)]
        if not longer:
            return _composed([id_.replace("//", "/") for id_ in ids])  # the root is a part too
        for index in longer:
            depths[index] += 1


def _composed(ids: list[str]) -> list[str]:
    """macOS keeps an accent apart from its letter. A folder with both spellings keeps both."""
    composed = [unicodedata.normalize("NFC", id_) for id_ in ids]
    twins = set(_clashing(composed))
    return [ids[at] if at in twins else id_ for at, id_ in enumerate(composed)]


def _clashing(names: Sequence[str]) -> list[int]:
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[name].append(index)
    return [index for group in groups.values() if len(group) > 1 for index in group]
