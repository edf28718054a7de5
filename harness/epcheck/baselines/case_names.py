"""Resolves the short names that a baseline or an earlier run may have for the user's models.

A person writes `resnet` for the case id `models/resnet`, and so did epcheck 0.1.0.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from epcheck.records.results import Result, Results
from epcheck.suites.scopes import scope_of


def full_ids(names: Iterable[str], paths: Mapping[str, str]) -> dict[str, str]:
    """Maps each short name to the id of the only model whose path ends in that name.

    `paths` maps the id of each of the user's models to its path, or to the id again. A model whose
    id is itself among `names` gets no second name.
    """
    names = set(names)
    by_ending = defaultdict(set)
    for case, path in paths.items():
        for ending in (*endings(case), *endings(path)):
            by_ending[ending].add(case)
    ids = {}
    for name in names - paths.keys():
        cases = by_ending[name] - names
        if len(cases) == 1:
            ids[name] = cases.pop()
    # Beside other cases of the core suite, `mlp` is the shipped model, and not the user's.
    if any(scope_of(name) == "core" for name in names - ids.keys()):
        return {name: case for name, case in ids.items() if scope_of(name) != "core"}
    return ids


def with_ids_of(new: Results, old: Results) -> Results:
    """Returns the old run with the user's models renamed to their ids in the new run."""
    before = {result.case for result in (*old.results, *old.last_good)}
    after = {result.case for result in new.results}
    ids = full_ids(before, own_models(after)) or _ids_after_move(before, after)
    ids = {name: case for name, case in ids.items() if name not in after}
    if not ids:
        return old

    def renamed(results: Iterable[Result]) -> tuple[Result, ...]:
        return tuple(replace(r, case=ids.get(r.case, r.case)) for r in results)

    return replace(old, results=renamed(old.results), last_good=renamed(old.last_good))


def _ids_after_move(before: set[str], after: set[str]) -> dict[str, str]:
    """Maps old ids to new ones by swapping their common folder, if the runs share no model.

    This pairs `base/models/a` with `new/models/a`.
    """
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
    """The suffixes of a path. Those of `a/b/c` are `a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def own_models(cases: Iterable[str]) -> dict[str, str]:
    """The user's models among the case ids, in the form of `paths` for `full_ids`."""
    return {case: case for case in cases if not scope_of(case)}
