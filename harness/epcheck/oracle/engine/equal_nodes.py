"""Lets the nodes that differ only in their names share what is slow to make.

A model repeats a few kinds of nodes many times, and an evaluator may hold a session with a thread.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from epcheck.oracle.engine.evaluators import Evaluators
from epcheck.oracle.engine.operator import InferredType, Operator, may_give_a_shape
from epcheck.oracle.float_types import DType
from epcheck.oracle.kernels import KERNELS

_MAX_INFERRED = 4096
"""Each trip of a loop may have other inputs."""


class EqualNodes:
    """The evaluators and the inferred types of one model's nodes."""

    def __init__(self) -> None:
        self._evaluators: dict[Hashable, Evaluators] = {}
        self._inferred: dict[Hashable, list[InferredType]] = {}

    def evaluators(self, op: Operator, dtypes: Sequence[DType | None]) -> Evaluators:
        # A kernel with its own errors remembers its unpacked weights by the node that it is given.
        has_own_errors = op.name in KERNELS and KERNELS[op.name].errors
        key = op if has_own_errors else op.signature, *map(_type_key, dtypes)
        if key not in self._evaluators:
            self._evaluators[key] = Evaluators(op, dtypes)
        return self._evaluators[key]

    def infer(
        self, op: Operator, values: Sequence[Any], dtypes: Sequence[DType | None]
    ) -> list[InferredType]:
        """Like `Operator.infer`."""
        if not all(isinstance(value, np.ndarray) for value in values):
            return op.infer(values, dtypes)
        inputs = ((x.shape, x.tobytes() if may_give_a_shape(x) else None) for x in values)
        key = op.signature, *map(_type_key, dtypes), *inputs
        if key not in self._inferred:
            if len(self._inferred) == _MAX_INFERRED:
                self._inferred.clear()
            self._inferred[key] = op.infer(values, dtypes)
        return self._inferred[key]


def _type_key(dtype: DType | None) -> type | None:
    return None if dtype is None else dtype.type  # numpy takes None to equal float64
