"""The edge suite: seeded cases, generated from ONNX's schemas. See docs/edge-suite.md."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from epcheck.errors import InputError
from epcheck.loading.discover import Case, generated
from epcheck.loading.load import load_generated
from epcheck.model.types import Model, Step
from epcheck.suites import edge_seconds
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.builder.values import number_of
from epcheck.suites.edge import control_flow, corners, patterns
from epcheck.suites.edge.case_spec import CaseSpec
from epcheck.suites.edge.families import OperatorCases

_SEEDED = re.compile(r"edge/seed([0-9]{1,18})/")
_CASES_A_SECOND, _MOST_SEEDS = 60, 25
"""More than any run gets through, and as many as pytest holds with ease."""


def cases(given: Mapping[str, Any]) -> list[Case]:
    seconds = edge_seconds(given)
    seed = _seed(given, default=0 if seconds is None else 1)
    if seconds is None:
        return _shuffled(seed)
    explored = (case for each in range(seed, seed + _MOST_SEEDS) for case in _shuffled(each))
    return list(itertools.islice(explored, math.ceil(seconds * _CASES_A_SECOND)))


def case(id_: str) -> Case | None:
    """A case of any seed."""
    seed = seed_of(id_)
    return next((each for each in cases({"edge-seed": str(seed)}) if each.id == id_), None)


def seed_of(id_: str) -> int:
    return int(found[1]) if (found := _SEEDED.match(id_)) else 0


def plans(seed: int) -> Iterator[CaseSpec]:
    for op in sorted(RECIPES):
        yield from OperatorCases(op, seed).plans()
    yield from corners.plans(seed)
    yield from control_flow.plans(seed)
    yield from patterns.plans(seed)


def _shuffled(seed: int) -> list[Case]:
    """So that a short time reaches every operator alike, and so that cases which are slow to
    compile don't come in a row, with the reference idle meanwhile."""
    ordered = sorted(plans(seed), key=lambda plan: number_of(plan.name, seed))
    return [_case(plan, seed) for plan in ordered]


def _seed(given: Mapping[str, Any], default: int) -> int:
    text = str(given.get("edge-seed", default))
    if not re.fullmatch("[0-9]{1,17}", text):
        raise InputError(f"--edge-seed needs a whole number, 0 or more, not {text!r}")
    return int(text)


def _case(plan: CaseSpec, seed: int) -> Case:
    id_ = f"edge/seed{seed}/{plan.name}" if seed else f"edge/{plan.name}"
    return generated(id_, functools.partial(_make, id_, plan))


def _make(id_: str, plan: CaseSpec, scratch: Path) -> Model:
    graph = plan.build()
    steps = [Step(feeds, {}) for feeds in graph.feeds]
    subjects = [plan.subject] if plan.subject else []
    return load_generated(id_, graph.model(), steps, scratch, subjects=subjects)
