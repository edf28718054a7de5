"""The ids of the user's models. Each follows from the model's own path, whatever else runs."""

import contextlib
import functools
import os
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.loading.discover import Case, models_in, models_under, without_suffix
from epcheck.suites.scopes import is_shipped

_PROJECT_FILES = (".git", "epcheck.toml", "pyproject.toml")


def project_folder(current: Path) -> Path:
    """The nearest folder at or above `current` that starts a project, or else `current`."""
    for folder in (current, *current.parents):
        if any(os.path.lexists(folder / name) for name in _PROJECT_FILES):
            return folder
    return current


def with_ids(cases: Sequence[Case], project: Path) -> list[Case]:
    """An id is the path from the project's folder, without the file's suffix."""

    @functools.cache
    def stems_in(folder: Path) -> Counter[str]:
        return Counter(without_suffix(path).name for path in models_in(folder))

    ids = []
    for case in cases:
        path = without_suffix(case.path)
        if stems_in(path.parent)[path.name] > 1:  # such as a.onnx beside a.onnxtxt
            path = case.path
        id_ = _name_of(path, project) or project.name
        # The ids of shipped cases, such as `mlp` and `onnx/...`, stay theirs alone.
        ids.append(f"./{id_}" if is_shipped(id_) else id_)
    # macOS keeps an accent apart from its letter. A folder with both spellings keeps both.
    spellings = Counter(map(_composed, ids))
    return [
        replace(case, id=_composed(id_) if spellings[_composed(id_)] == 1 else id_)
        for case, id_ in zip(cases, ids, strict=True)
    ]


def whole_folders(paths: Sequence[Path], cases: Sequence[Case], project: Path) -> list[str]:
    """The folders of which a run has every model, each as the start of its models' ids.

    Those are the folders among `paths`, and those whose models were all named, as by `models/*`.
    """
    folders = [Path(os.path.abspath(path)) for path in paths if path.is_dir()]  # noqa: PTH100
    own = {case.path for case in cases if not case.shipped}
    named = own | set(folders)
    for folder, count in Counter(path.parent for path in named).items():
        if count > 1 and not any(map(folder.is_relative_to, folders)):
            others = (each for each in folder.iterdir() if each not in named)
            if not any(map(models_under, others)):
                folders.append(folder)
    names = (_composed(_name_of(folder, project)) for folder in folders if folder not in own)
    return sorted({f"{name}/" if name else "" for name in names})


def _name_of(path: Path, project: Path) -> str:
    """Outside the project, the path from the home folder or from the root."""
    for spelling in path, path.parent.resolve() / path.name:
        if spelling.is_relative_to(project):
            return "/".join(spelling.relative_to(project).parts)
    with contextlib.suppress(RuntimeError, ValueError):  # no home folder, or not under it
        return "/".join(["~", *path.relative_to(Path.home()).parts])
    return path.as_posix()


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
