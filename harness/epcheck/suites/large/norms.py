"""The large suite's norms and Softmax, at the hidden sizes and vocabularies of language models."""

from collections.abc import Iterator

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand
from epcheck.suites.large.calls import call_case


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the family `layers`."""
    for dtype in "float32", "float16":
        calls = [Call(RandomOperand((2, size))) for size in (32000, 50257)]
        yield call_case("layers", "Softmax", dtype, "vocabulary", calls)
