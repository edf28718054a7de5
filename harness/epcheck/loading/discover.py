"""Finds the cases (model files and ONNX test folders) at or under the paths that a user gives.

This runs while pytest collects, so it opens no model and imports nothing heavy.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from epcheck.errors import InputError
from epcheck.shipped import MODELS

if TYPE_CHECKING:
    from epcheck.model.types import Model

TEXT_SUFFIX = ".onnxtxt"
ORT_SUFFIX = ".ort"
TEST_FOLDER_MODEL = "model.onnx"
MAX_CASES = 100_000
_SUFFIXES = (".onnx", TEXT_SUFFIX, ORT_SUFFIX)


@dataclass(frozen=True)
class Case:
    """A model file, an ONNX test folder or a suite's case, not yet read."""

    id: str
    path: Path
    """A generated case has no file, and only repeats its id here."""
    shipped: bool = False
    """True if the case comes with epcheck, and False if it is the user's."""
    suite: str | None = None
    """The suite that generates the case, if any."""
    make: Callable[[Path], "Model"] | None = field(default=None, compare=False, repr=False)
    """Makes a generated case's model and data, given a scratch folder."""
    per_target: bool = False
    """True for a random graph, whose model depends on the operators that a target takes."""
    target: str | None = None
    """For such a case, the target to make the model for. None stands for the CPU provider."""

    def on(self, target: str | None) -> "Case":
        """The case as it is on a target."""
        return replace(self, target=target) if self.per_target else self


def generated(id_: str, make: Callable[[Path], "Model"]) -> Case:
    """Makes a suite's case, whose id is `SUITE/NAME`.

    The id must have no spaces, commas, parentheses or `=`, so that `-k` can select it.
    """
    return Case(id_, Path(id_), shipped=True, suite=id_.partition("/")[0], make=make)


def discover(paths: Sequence[Path]) -> list[Case]:
    """Finds the cases at or under `paths`, in the order given, and by name within a folder.

    Each id is only the file's stem or the test folder's name. `config.case_ids` gives a run's ids.
    """
    by_real_path: dict[str, Path] = {}
    for given in paths:
        try:
            for path in _cases_at(given):
                by_real_path.setdefault(os.path.realpath(path), path)
            if len(by_real_path) > MAX_CASES:
                raise InputError(f"{given}: more models than the limit of {MAX_CASES:,} a run")
        except OSError as error:
            raise InputError(f"{error.filename or given}: {error.strerror}") from error
    return [Case(without_suffix(path).name, path) for path in by_real_path.values()]


def without_suffix(path: Path) -> Path:
    """Removes a model file's suffix. A test folder keeps its whole name.

    So does an .ort file, which usually lies beside the .onnx file that it was made from.
    """
    return path if os.path.isdir(path) or is_ort_file(path) else path.with_suffix("")  # noqa: PTH112


def is_ort_file(path: Path) -> bool:
    return path.suffix.lower() == ORT_SUFFIX


def models_in(folder: Path) -> list[Path]:
    """The model files and test folders directly in a folder, if it can be read."""
    with contextlib.suppress(OSError):
        return [
            path
            for path in folder.iterdir()
            if (_is_test_folder(path) if path.is_dir() else path.suffix.lower() in _SUFFIXES)
        ]
    return []


def models_under(path: Path) -> list[Path]:
    """The model files and test folders at or below a path, if it can be read."""
    with contextlib.suppress(OSError):
        return list(itertools.islice(_search(path), MAX_CASES))
    return []


def shipped_cases() -> list[Case]:
    """Lists the models that come with epcheck."""
    return [replace(case, shipped=True) for case in discover([MODELS])]


def data_set_folders(folder: Path) -> list[Path]:
    """The `test_data_set_*` folders, with 2 before 10."""
    return sorted((p for p in folder.glob("test_data_set_*") if p.is_dir()), key=natural_order)


def data_folder_of(case_path: Path) -> Path | None:
    """The folder that holds a case's stored data sets, if it has any.

    Data sets beside a model file belong to it if it is `model.onnx`, or the only model there.
    They also belong to the .ort file of that name.
    """
    if os.path.isdir(case_path):  # noqa: PTH112 (this one never raises)
        return case_path
    folder = case_path.parent
    if not data_set_folders(folder):
        return None
    models = models_in(folder)
    originals = [path for path in models if not is_ort_file(path)] or models
    if folder / TEST_FOLDER_MODEL in originals:
        originals = [folder / TEST_FOLDER_MODEL]
    if len(originals) != 1:
        return None
    is_converted = is_ort_file(case_path) and case_path.stem == originals[0].stem
    return folder if case_path == originals[0] or is_converted else None


def natural_order(path: Path) -> list[str | int]:
    """A sort key that reads the numbers in a name as numbers."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _cases_at(given: Path) -> list[Path]:
    """The paths of the cases at or under a path. Refuses a path that has none, with the cause."""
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
            raise InputError(f"{given}: expected an .onnx, .onnxtxt or .ort file, or a folder")
        return [path]
    cases = list(itertools.islice(_search(path), MAX_CASES + 1))
    if not cases:
        raise InputError(f"{given}: no .onnx, .onnxtxt or .ort file in this folder or below it")
    return cases


def _search(root: Path) -> Iterator[Path]:
    """Yields model files and test folders, depth first by name. Hidden entries are skipped."""
    visited: set[Path] = set()
    pending = [root]
    while pending:
        path = pending.pop()
        if not os.path.isdir(path):  # noqa: PTH112 (this one never raises)
            if path.suffix.lower() in _SUFFIXES:
                yield path
        elif (real := path.resolve()) not in visited:
            visited.add(real)
            # A folder that can't be searched may hold models, so it becomes a case that fails.
            if not os.access(path, os.R_OK | os.X_OK):
                yield path
            elif _is_test_folder(path):
                yield path
                yield from sorted(filter(is_ort_file, path.glob("[!.]*")))
            else:
                visible = (p for p in path.iterdir() if not p.name.startswith("."))
                pending += sorted(visible, reverse=True)


def _is_test_folder(path: Path) -> bool:
    """True if a folder has data sets, and either `model.onnx` or no model at all.

    A folder that has lost its model counts, so that the loss is reported.
    """
    if not data_set_folders(path):
        return False
    others = (each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES)
    return os.path.lexists(path / TEST_FOLDER_MODEL) or not any(others)
