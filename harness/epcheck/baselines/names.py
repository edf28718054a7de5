"""Translates the target and model names in a user's baseline to those that a run uses."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from epcheck.baselines import case_names
from epcheck.baselines.file import BaselineFile, KnownEntry, matches
from epcheck.loading.discover import models_in, without_suffix
from epcheck.target_names import meant, usual_spelling

_LEAST_SIMILARITY = 0.7


def respelt(file: BaselineFile, targets: Collection[str]) -> BaselineFile:
    """Returns the file with each target spelt as in `targets`.

    A name that matches no target stays, since one file may serve several configurations.
    """

    def spelling(name: str) -> str:
        return meant(name, targets) or name

    known = [e.model_copy(update={"target": list(map(spelling, e.target))}) for e in file.known]
    passed = [table.model_copy(update={"target": spelling(table.target)}) for table in file.passed]
    return file.model_copy(update={"known": known, "passed": passed})


def misspelt_targets(file: BaselineFile, targets: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields each name in the file that is no target's but is close to one, with that target."""
    names = (*(n for entry in file.known for n in entry.target), *(t.target for t in file.passed))
    for name in dict.fromkeys(name for name in names if name not in targets):
        for near in difflib.get_close_matches(usual_spelling(name), targets, 1, _LEAST_SIMILARITY):
            yield name, near


def full_ids(
    file: BaselineFile, paths: Mapping[str, str], cases: Collection[str], project: Path
) -> dict[str, str]:
    """Maps the file's short names to case ids, and a pattern that matches nothing to `*/pattern`.

    `paths` is as for `case_names.full_ids`, and `cases` has the ids of all the run's cases.
    """
    names = {name for entry in file.known for name in (*entry.case, *entry.failing)}
    names |= {name for table in file.passed for name in table.case}
    recorded = {case for entry in file.known for case in entry.records}  # always by their ids
    ids = {}
    for name, case in case_names.full_ids(names, paths).items():
        if name not in recorded and name not in cases and not _is_a_model(project / name):
            ids[name] = case
    for pattern in (name for name in names if "*" in name):
        matches_nothing = not any(matches(pattern, case) for case in cases)
        if matches_nothing and any(matches(f"*/{pattern}", case) for case in paths):
            ids[pattern] = f"*/{pattern}"
    return ids


def renamed(file: BaselineFile, ids: Mapping[str, str]) -> BaselineFile:
    """Returns the file with its case names replaced as `ids` says."""

    def full(names: list[str]) -> list[str]:
        return [ids.get(name, name) for name in names]

    known = [
        KnownEntry.model_validate(
            entry.model_dump() | {"case": full(entry.case), "failing": full(entry.failing)}
        )
        for entry in file.known
    ]
    passed = [table.model_copy(update={"case": full(table.case)}) for table in file.passed]
    return file.model_copy(update={"known": known, "passed": passed})


def _is_a_model(path: Path) -> bool:
    """True if a model has this path. Its name is then the id of a model that the run left out."""
    return path in map(without_suffix, models_in(path.parent))
