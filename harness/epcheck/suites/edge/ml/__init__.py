"""The edge suite's cases for the operators of `ai.onnx.ml`, in the family `ml`.

These operators keep their weights in attributes, and some take strings or maps, so they have no
recipes. A case is one node, and three runs with different numbers of examples. The opset in its id
is that of `ai.onnx.ml`.
"""

import functools
import itertools
from collections.abc import Iterator

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.values import seeded_random
from epcheck.suites.edge.ml import features, linear, trees
from epcheck.suites.edge.ml.graph import DOMAIN, MlCase, MlGraph


def case_specs(seed: int) -> Iterator[CaseSpec]:
    """Yields the cases of all the operators."""
    for case in itertools.chain(trees.cases(), linear.cases(), features.cases()):
        yield case_spec("ml", case, seed)


def case_spec(family: str, case: MlCase, seed: int) -> CaseSpec:
    """Names a case, whose name and seed then decide its node."""
    subject = f"{DOMAIN}.{case.op_type}"
    name = f"{family}/{subject}-{case.version}-{case.dtype}-{case.label}"
    return CaseSpec(name, functools.partial(_build, case, f"{seed}/{name}"), subject)


def _build(case: MlCase, seed: str) -> MlGraph:
    return MlGraph(case.op_type, case.version, case.make(seeded_random(seed), case.dtype))
