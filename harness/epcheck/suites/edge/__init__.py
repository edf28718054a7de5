"""`--suite edge`: seeded cases of edge values and shapes, generated from ONNX's schemas.

A case's id is `edge/FAMILY/SUBJECT-OPSET-TYPE-LABEL`, and decides its model and inputs. Seed 0 is
the fixed set; the ids of another seed start with `edge/seedN/`. The cases come from:

- `families`: the cases that every operator with a recipe gets.
- `corners`: rarely used parts of single operators' specs.
- `control_flow`: If, Loop and Scan.
- `patterns`: subgraphs that optimizers rewrite, and their near misses.
- `ml`: the operators of `ai.onnx.ml`.

Every case must have a right answer by the spec. So none has an integer division by zero, a repeated
scatter index without a reduction, a NaN for ArgMax or TopK, or a value that isn't finite for a
product, convolution, norm or interpolation, where the algorithm would decide the result. No case is
large enough for threads to race, so that a second run gives the same verdicts.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from epcheck.errors import InputError
from epcheck.loading.discover import Case
from epcheck.suites import edge_seconds
from epcheck.suites.builder.case_spec import CaseSpec, shuffled_cases
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.edge import control_flow, corners, ml, patterns
from epcheck.suites.edge.families import OperatorCases

_SEED_IN_ID = re.compile(r"edge/seed([0-9]{1,18})/")
_CASES_PER_SECOND = 60
"""How many cases `--edge-time` lists for each second: more than any run gets through."""
_MAX_SEEDS = 25
"""As many seeds as pytest collects with ease."""


def cases(options: Mapping[str, Any]) -> list[Case]:
    """Lists one seed's cases or, under `--edge-time`, those of as many seeds as fill the time."""
    seconds = edge_seconds(options)
    typed_seed = str(options.get("edge-seed", 0 if seconds is None else 1))
    if not re.fullmatch("[0-9]{1,17}", typed_seed):
        raise InputError(f"--edge-seed needs a whole number, 0 or more, not {typed_seed!r}")
    seed = int(typed_seed)
    if seconds is None:
        return _shuffled_cases(seed)
    stream = itertools.chain.from_iterable(map(_shuffled_cases, range(seed, seed + _MAX_SEEDS)))
    return list(itertools.islice(stream, math.ceil(seconds * _CASES_PER_SECOND)))


def seed_of(case_id: str) -> int:
    """The seed in a case's id, or 0 for a case of the fixed set."""
    match = _SEED_IN_ID.match(case_id)
    return int(match[1]) if match else 0


def plans(seed: int) -> Iterator[CaseSpec]:
    """Yields the spec of every case of a seed."""
    for op in sorted(RECIPES):
        yield from OperatorCases(op, seed).case_specs()
    yield from corners.case_specs(seed)
    yield from control_flow.case_specs(seed)
    yield from patterns.case_specs(seed)
    yield from ml.case_specs(seed)


def _shuffled_cases(seed: int) -> list[Case]:
    return shuffled_cases(f"edge/seed{seed}/" if seed else "edge/", plans(seed), seed)
