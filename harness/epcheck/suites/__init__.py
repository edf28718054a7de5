"""Lists the cases of the suites that are generated, not read from files, such as `edge`.

A suite is a module with `cases(options) -> list[Case]`, where `options` holds the command-line
options as typed. Listing must be cheap, and give the same ids in the same order in every process: a
case's model and data are made only when `Case.make` is called.
"""

import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from epcheck.errors import InputError
from epcheck.loading.discover import Case
from epcheck.option_values import finite_seconds
from epcheck.textfiles import unknown_name

GENERATED = {
    "onnx": "epcheck.suites.node",
    "edge": "epcheck.suites.edge",
    "large": "epcheck.suites.large",
    "state": "epcheck.suites.state",
}
"""Each suite's module. It is imported on first use, since it needs much that other runs don't."""


def suite_cases(suite: str, options: Mapping[str, Any]) -> list[Case]:
    """Lists the cases of a generated suite under the given command-line options."""
    return list(_module(suite).cases(options))


def suite_case(case_id: str) -> Case | None:
    """Finds a case by its id. Returns None if the id doesn't start with a suite's name.

    Raises `InputError`, with a suggestion, if the suite has no such case.
    """
    suite, slash, _ = case_id.partition("/")
    if not slash or suite not in GENERATED:
        return None
    if seed := _edge_seed(suite, case_id):
        for case in suite_cases(suite, {"edge-seed": str(seed)}):
            if case.id == case_id:
                return case
    listed = {case.id: case for case in suite_cases(suite, {})}
    if case_id not in listed:
        raise InputError(unknown_name("case", case_id, listed))
    return listed[case_id]


def refuse_idle_options(options: Mapping[str, Any], suites: Sequence[str]) -> None:
    """Raises `InputError` for an option of the edge suite, unless that suite is selected."""
    for name in "edge-seed", "edge-time":
        if name in options and "edge" not in suites:
            raise InputError(f"--{name} needs --suite edge")


def options_for(case: Case) -> list[str]:
    """The command-line arguments that make a run list this generated case."""
    suite = case.suite or ""
    if seed := _edge_seed(suite, case.id):
        return ["--suite", suite, "--edge-seed", str(seed)]
    return ["--suite", suite]


def edge_seconds(options: Mapping[str, Any]) -> float | None:
    """The time budget that `--edge-time` sets, or None without that option."""
    return finite_seconds(options, "edge-time")


def _edge_seed(suite: str, case_id: str) -> int:
    """The seed in the id of an edge case. It is 0 for the fixed set and for other suites."""
    return int(_module(suite).seed_of(case_id)) if suite == "edge" else 0


def _module(suite: str) -> ModuleType:
    return importlib.import_module(GENERATED[suite])
