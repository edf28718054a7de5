"""The docs' count of the CUDA provider's operators that have cases, and their list of the rest."""

import re
from pathlib import Path

import operator_coverage
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import load_op

from epcheck import dry
from epcheck.oracle.kernels import KERNELS
from epcheck.suites.edge.searches import SEARCHES

PAGE = Path(__file__).parents[2] / "docs/suites.md"


@pytest.mark.slow
def test_at_least_230_operators_have_cases_and_the_docs_list_the_rest():
    if reason := dry.why_unavailable():
        pytest.skip(reason)
    operators = operator_coverage.cuda_operators()
    covered = operators & set(operator_coverage.cases_by_operator())
    assert len(covered) >= 230
    searches = {f"com.microsoft.{op_type}" for op_type, *_ in SEARCHES.values()}
    for op in covered - set(KERNELS) - searches:
        assert not op.startswith("Random")
        load_op("", op, 24, evaluator_cls=ReferenceEvaluator)  # it raises for an unknown one

    section = PAGE.read_text().partition("## Operator coverage")[2].partition("\n## ")[0]
    assert f"{len(covered)} of the {len(operators)} " in section
    cells = re.findall(r"^\| .* \| (`.*`) \|$", section, re.MULTILINE)
    listed = sorted(re.findall(r"\w+", " ".join(cells)))
    assert listed == sorted(op.rpartition(".")[2] for op in operators - covered)
