"""The targets and models of a user's baseline, under the names that a run has for them."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from epcheck.baselines import case_names
from epcheck.baselines.file import BaselineFile, KnownEntry, matches
from epcheck.loading.discover import models_in, without_suffix
from epcheck.target_names import meant, usual_spelling

_NEAR = 0.7


def respelt(file: BaselineFile, targets: Collection[str]) -> BaselineFile:
    """A name that stands for none stays, since one file may serve several configurations."""

    def own(name: str) -> str:
        return meant(name, targets) or name

    known = [e.model_copy(update={"target": list(map(own, e.target))}) for e in file.known]
    passed = [table.model_copy(update={"target": own(table.target)}) for table in file.passed]
    return file.model_copy(update={"known": known, "passed": passed})


def misspelt_targets(file: BaselineFile, targets: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each name that is no target's, with the target that it is close to."""
    names = (*(n for entry in file.known for n in entry.target), *(t.target for t in file.passed))
    for name in dict.fromkeys(name for name in names if name not in targets):
        for near in difflib.get_close_matches(usual_spelling(name), targets, 1, _NEAR):
            yield name, near


def full_ids(
    file: BaselineFile, paths: Mapping[str, str], cases: Collection[str], project: Path
) -> dict[str, str]:
    """The id for each of the file's short names, and a longer pattern where one is needed.

    `paths` is as for `case_names.full_ids`, and `cases` has the ids of all the run's cases.
    """
    names = {name for entry in file.known for name in (*entry.case, *entry.failing)}
    names |= {name for table in file.passed for name in table.case}
    recorded = {case for entry in file.known for case in entry.records}  # always by their ids
    found = {}
    for name, case in case_names.full_ids(names, paths).items():
        if name not in recorded and name not in cases and not _is_a_model(project / name):
            found[name] = case
    for pattern in (name for name in names if "*" in name):
        idle = not any(matches(pattern, case) for case in cases)
        if idle and any(matches(f"*/{pattern}", case) for case in paths):
            found[pattern] = f"*/{pattern}"
    return found


def renamed(file: BaselineFile, ids: Mapping[str, str]) -> BaselineFile:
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
    """Then its name is the id of a model that this run leaves out."""
    return path in map(without_suffix, models_in(path.parent))
