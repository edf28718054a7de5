"""The suites whose cases are generated, not files.

Each is a module with `cases(given) -> list[Case]`, where `given` holds the options as typed.
Listing must be cheap, and give the same ids in the same order in every process: a case's model and
data are made only when `Case.make` is called. A module may also have `case(id) -> Case | None`, for
ids that the default listing lacks.
"""

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from epcheck.errors import InputError
from epcheck.loading.discover import Case
from epcheck.option_values import finite_seconds
from epcheck.textfiles import unknown_name

# Imported when asked for, since a generator may need much that other runs don't.
GENERATED = {"onnx": "epcheck.suites.node", "edge": "epcheck.suites.edge"}


def suite_cases(suite: str, given: Mapping[str, Any]) -> list[Case]:
    return list(_module(suite).cases(given))


def suite_case(id_: str) -> Case | None:
    """The case of that id, or None if the id doesn't start with a suite's name."""
    suite, slash, _ = id_.partition("/")
    if not slash or suite not in GENERATED:
        return None
    find = getattr(_module(suite), "case", None)
    found: Case | None = find(id_) if find else None
    if found:
        return found
    listed = {case.id: case for case in suite_cases(suite, {})}
    if id_ not in listed:
        raise InputError(unknown_name("case", id_, listed))
    return listed[id_]


def refuse_idle_options(given: Mapping[str, Any], suites: Sequence[str]) -> None:
    for name in "edge-seed", "edge-time":
        if name in given and "edge" not in suites:
            raise InputError(f"--{name} needs --suite edge")


def options_for(case: Case) -> list[str]:
    """The options under which a suite lists that case."""
    suite = case.suite or ""
    seed = _module(suite).seed_of(case.id) if suite == "edge" else 0
    return ["--suite", suite, *["--edge-seed", str(seed)] * bool(seed)]


def edge_seconds(given: Mapping[str, Any]) -> float | None:
    return finite_seconds(given, "edge-time")


def _module(suite: str) -> ModuleType:
    return importlib.import_module(GENERATED[suite])
