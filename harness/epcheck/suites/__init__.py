"""Lists the cases of the suites that are generated, not read from files, such as `edge`.

A suite is a module with `cases(options) -> list[Case]`, where `options` holds the command-line
options as typed. Listing must be cheap, and give the same ids in the same order in every process: a
case's model and data are made only when it is loaded.
"""

import functools
import importlib
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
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
    "random": "epcheck.suites.random_graphs",
}
"""Each suite's module. It is imported on first use, since it needs much that other runs don't."""
SEEDED = ("edge", "random")
"""The suites that have the options `--SUITE-seed` and `--SUITE-time`."""
SEED_IN_ID = re.compile(rf"(?:{'|'.join(SEEDED)})/seed([0-9]{{1,18}})(?=/)")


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
    listed = _cases_by_id(suite, seed_of(case_id))
    if case_id not in listed:
        raise InputError(unknown_name("case", case_id, listed))
    return listed[case_id]


@functools.cache
def _cases_by_id(suite: str, seed: int) -> dict[str, Case]:
    options = {f"{suite}-seed": str(seed)} if seed else {}
    return {case.id: case for case in suite_cases(suite, options)}


def refuse_idle_options(options: Mapping[str, Any], suites: Sequence[str]) -> None:
    """Raises `InputError` for an option of a suite, unless that suite is selected."""
    for suite in SEEDED:
        for name in f"{suite}-seed", f"{suite}-time":
            if name in options and suite not in suites:
                raise InputError(f"--{name} needs --suite {suite}")


def options_for(case: Case) -> list[str]:
    """The command-line arguments that make a run list this generated case."""
    suite = case.suite or ""
    if seed := seed_of(case.id):
        return ["--suite", suite, f"--{suite}-seed", str(seed)]
    return ["--suite", suite]


def seconds_for(suite: str, options: Mapping[str, Any]) -> float | None:
    """The time budget that `--SUITE-time` sets, or None without that option."""
    return finite_seconds(options, f"{suite}-time")


def seed_of(case_id: str) -> int:
    """The seed in a case's id, or 0 for a case of a fixed set."""
    match = SEED_IN_ID.match(case_id)
    return int(match[1]) if match else 0


def seeded_cases(
    suite: str,
    options: Mapping[str, Any],
    cases_of_seed: Callable[[int], list[Case]],
    cases_per_second: int,
    max_seeds: int,
) -> list[Case]:
    """Lists one seed's cases or, under `--SUITE-time`, those of as many seeds as fill the time.

    `cases_per_second` is more than any run gets through, and `max_seeds` as many seeds as pytest
    collects with ease.
    """
    seconds = seconds_for(suite, options)
    typed_seed = str(options.get(f"{suite}-seed", 0 if seconds is None else 1))
    if not re.fullmatch("[0-9]{1,17}", typed_seed):
        raise InputError(f"--{suite}-seed needs a whole number, 0 or more, not {typed_seed!r}")
    seed = int(typed_seed)
    if seconds is None:
        return cases_of_seed(seed)
    stream = itertools.chain.from_iterable(map(cases_of_seed, range(seed, seed + max_seeds)))
    return list(itertools.islice(stream, math.ceil(seconds * cases_per_second)))


def _module(suite: str) -> ModuleType:
    return importlib.import_module(GENERATED[suite])
