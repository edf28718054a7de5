"""`--suite edge`: seeded cases of edge values and shapes, generated from ONNX's schemas.

A case's id is `edge/FAMILY/SUBJECT-OPSET-TYPE-LABEL`, and decides its model and inputs. Seed 0 is
the fixed set; the ids of another seed start with `edge/seedN/`. The cases come from:

- `families`: the cases that every operator with a recipe gets.
- `corners`: rarely used parts of single operators' specs.
- `control_flow`: If, Loop and Scan.
- `patterns`: subgraphs that optimizers rewrite, and their near misses.
- `pairs`: a node and its reader, which a provider may fuse by itself.
- `tensor_lists` and `searches`: sequences of tensors, and the searches of a language model.
- `ml`: the operators of `ai.onnx.ml`.

Every case must have a right answer by the spec. So none has an integer division by zero, a repeated
scatter index without a reduction, a NaN for ArgMax or TopK, or a value that isn't finite for a
product, convolution, norm or interpolation, where the algorithm would decide the result. No case is
large enough for threads to race, so that a second run gives the same verdicts.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from epcheck.loading.discover import Case
from epcheck.suites import seeded_cases
from epcheck.suites.builder.case_spec import CaseSpec, shuffled_cases
from epcheck.suites.builder.recipes import RECIPES
from epcheck.suites.edge import control_flow, corners, ml, pairs, patterns, searches, tensor_lists
from epcheck.suites.edge.families import OperatorCases

_CASES_PER_SECOND, _MAX_SEEDS = 60, 25


def cases(options: Mapping[str, Any]) -> list[Case]:
    """Lists one seed's cases or, under `--edge-time`, those of as many seeds as fill the time."""
    return seeded_cases("edge", options, _shuffled_cases, _CASES_PER_SECOND, _MAX_SEEDS)


def plans(seed: int) -> Iterator[CaseSpec]:
    """Yields the spec of every case of a seed."""
    for op in sorted(RECIPES):
        yield from OperatorCases(op, seed).case_specs()
    yield from corners.case_specs(seed)
    yield from control_flow.case_specs(seed)
    yield from patterns.case_specs(seed)
    yield from pairs.case_specs(seed)
    yield from tensor_lists.case_specs(seed)
    yield from searches.case_specs(seed)
    yield from ml.case_specs(seed)


def _shuffled_cases(seed: int) -> list[Case]:
    return shuffled_cases(f"edge/seed{seed}/" if seed else "edge/", plans(seed), seed)
