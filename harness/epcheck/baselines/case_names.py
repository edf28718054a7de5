"""Matches the short names that a baseline or an earlier run may have for the user's models.

A person writes `resnet` for `models/resnet`, and so did epcheck 0.1.0.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from epcheck.records.results import Result, Results
from epcheck.suites.scopes import scope_of


def full_ids(names: Iterable[str], paths: Mapping[str, str]) -> dict[str, str]:
    """The id that each short name stands for: that of the one model whose path ends in it.

    `paths` has the path, or else the id again, of each of the user's models by id. A model that
    is among `names` under its id has no other name there.
    """
    names = set(names)
    by_ending = defaultdict(set)
    for case, path in paths.items():
        for ending in (*endings(case), *endings(path)):
            by_ending[ending].add(case)
    found = {}
    for name in names - paths.keys():
        cases = by_ending[name] - names
        if len(cases) == 1:
            found[name] = cases.pop()
    # Beside other cases of the core suite, `mlp` is the shipped model, and not the user's.
    if any(scope_of(name) == "core" for name in names - found.keys()):
        return {name: case for name, case in found.items() if scope_of(name) != "core"}
    return found


def with_ids_of(new: Results, old: Results) -> Results:
    """The old run, with the new one's ids for the user's models."""
    before = {result.case for result in (*old.results, *old.last_good)}
    after = {result.case for result in new.results}
    ids = full_ids(before, own_models(after)) or _moved(before, after)
    ids = {name: case for name, case in ids.items() if name not in after}
    if not ids:
        return old

    def renamed(results: Iterable[Result]) -> tuple[Result, ...]:
        return tuple(replace(each, case=ids.get(each.case, each.case)) for each in results)

    return replace(old, results=renamed(old.results), last_good=renamed(old.last_good))


def _moved(before: set[str], after: set[str]) -> dict[str, str]:
    """Where two runs share no model, such as `base/models` and `new/models`, their folders stand
    for each other."""
    old, new = list(own_models(before)), list(own_models(after))
    if not (old and new) or not set(old).isdisjoint(new):
        return {}
    old_start, new_start = _common_folder(old), _common_folder(new)
    return {case: new_start + case.removeprefix(old_start) for case in old}


def _common_folder(cases: list[str]) -> str:
    folder = ""
    for part in cases[0].split("/")[:-1]:
        if not all(case.startswith(f"{folder}{part}/") for case in cases):
            break
        folder += f"{part}/"
    return folder


def endings(path: str) -> list[str]:
    """For `a/b/c`: itself, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def own_models(cases: Iterable[str]) -> dict[str, str]:
    """The `paths` for `full_ids`, where only a run's ids are known."""
    return {case: case for case in cases if not scope_of(case)}
