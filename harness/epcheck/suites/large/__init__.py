"""`--suite large`: cases at the sizes of real models, which reach what small tensors can't.

A case's id is `large/FAMILY/SUBJECT-OPSET-TYPE-LABEL`, and decides its model and inputs. Each
module in `_MODULES` has a function `case_specs()`, which yields its cases. To add cases, add a
module there. `calls.call_case` makes a case of nodes whose arguments are written out.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from epcheck.loading.discover import Case
from epcheck.suites.builder.case_spec import CaseSpec, shuffled_cases
from epcheck.suites.large import (
    attention,
    axes,
    elementwise,
    images,
    indices,
    ml,
    norms,
    products,
    quantized,
    reductions,
    repeated,
)

_MODULES = (
    attention,
    axes,
    elementwise,
    images,
    indices,
    ml,
    norms,
    products,
    quantized,
    reductions,
)


def cases(options: Mapping[str, Any]) -> list[Case]:
    """Lists the suite's cases, which no option changes. Those that can't be prefetched are last."""
    return [*shuffled_cases("large/", case_specs()), *repeated.cases()]


def case_specs() -> Iterator[CaseSpec]:
    """Yields the spec of every case, except those of `repeated`."""
    for module in _MODULES:
        yield from module.case_specs()
