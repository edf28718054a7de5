"""Gives the user's models their case ids, by which results and baselines name them.

An id follows from the model's own path, so it is the same whichever other models run.
"""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.config.file import Config
from epcheck.loading.discover import Case, models_in, models_under, without_suffix
from epcheck.suites.scopes import is_shipped
from epcheck.textfiles import composed

_PROJECT_FILES = (".git", "epcheck.toml", "pyproject.toml")


def project_folder(current: Path, config: Config | None = None) -> Path:
    """The nearest folder at or above `current` that starts a project, or else `current`.

    A configuration that names the models is its own project, wherever the command is typed.
    """
    if config and "paths" in config.run:
        return config.locate("").resolve()
    for folder in (current, *current.parents):
        if any(os.path.lexists(folder / name) for name in _PROJECT_FILES):
            return folder
    return current


def with_ids(cases: Sequence[Case], project: Path) -> list[Case]:
    """Sets each case's id to its path from the project's folder, without the file's suffix."""

    @functools.cache
    def stems_in(folder: Path) -> Counter[str]:
        return Counter(without_suffix(path).name for path in models_in(folder))

    ids = []
    for case in cases:
        path = without_suffix(case.path)
        if stems_in(path.parent)[path.name] > 1:  # such as a.onnx beside a.onnxtxt
            path = case.path
        id_ = _relative_name(path, project) or project.name
        # A user's model must not take a shipped case's id, such as `mlp` or `onnx/...`.
        ids.append(f"./{id_}" if is_shipped(id_) else id_)
    # macOS keeps an accent apart from its letter. Ids that differ only in that stay distinct.
    spellings = Counter(map(composed, ids))
    return [
        replace(case, id=composed(id_) if spellings[composed(id_)] == 1 else id_)
        for case, id_ in zip(cases, ids, strict=True)
    ]


def complete_folders(paths: Sequence[Path], cases: Sequence[Case], project: Path) -> list[str]:
    """Finds the folders of which a run has every model. Each is the prefix of its models' ids.

    Those are the folders among `paths`, and those whose models were all named, as by `models/*`.
    """
    folders = [Path(os.path.abspath(path)) for path in paths if path.is_dir()]  # noqa: PTH100
    user_paths = {case.path for case in cases if not case.shipped}
    named = user_paths | set(folders)
    for folder, count in Counter(path.parent for path in named).items():
        if count > 1 and not any(map(folder.is_relative_to, folders)):
            others = (each for each in folder.iterdir() if each not in named)
            if not any(map(models_under, others)):
                folders.append(folder)
    names = (
        composed(_relative_name(folder, project)) for folder in folders if folder not in user_paths
    )
    return sorted({f"{name}/" if name else "" for name in names})


def _relative_name(path: Path, project: Path) -> str:
    """The path from the project's folder if it is inside, else from the home folder or the root."""
    for spelling in path, path.parent.resolve() / path.name:
        if spelling.is_relative_to(project):
            return "/".join(spelling.relative_to(project).parts)
    with contextlib.suppress(RuntimeError, ValueError):  # no home folder, or not under it
        return "/".join(["~", *path.relative_to(Path.home()).parts])
    return path.as_posix()
