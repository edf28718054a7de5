"""Computes the tensors of a growing graph, and says whether they are fit to test with.

Each tensor also has a perturbed copy, to which every node adds the error of one rounding.
Its distance from the tensor shows how much the graph magnifies such errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from epcheck.suites.builder.schemas import onnx_type
from epcheck.suites.builder.values import Array, Random, Shape

Evaluate = Callable[[onnx.NodeProto, int, Sequence[Array | None]], list[Array] | None]
"""From a node, its opset and its inputs, the node's results. None if they can't be computed."""

_MAX_ELEMENTS, _MAX_RANK, _MAX_CONTROL_SIZE = 4096, 5, 16
_LARGEST_FLOAT, _LARGEST_INTEGER, _LEAST_SPREAD = 100, 2**15, 0.01
_FLOAT16_ROUNDOFF, _FLOAT32_ROUNDOFF = 2.0**-11, 2.0**-24
_MAX_ERROR = {_FLOAT16_ROUNDOFF: 1.5e-3, _FLOAT32_ROUNDOFF: 3e-6}
"""By roundoff. With these, the tolerance stays near 1% in float16, and far below it in float32."""


@dataclass(eq=False)
class Tensor:
    """A tensor's value in each run, and the perturbed copy of its first value."""

    values: list[Array]
    perturbed: Array
    name: str = ""
    """Empty until the tensor is in the graph."""
    is_constant: bool = False
    error: float = 0.0
    """The relative distance of the perturbed copy, before the tensor's own rounding."""

    @property
    def dtype(self) -> str:
        return str(self.values[0].dtype)

    @property
    def shapes(self) -> list[Shape]:
        return [value.shape for value in self.values]


class TensorArithmetic:
    """Makes and judges the tensors of one graph, which a provider computes in 16 or 32 bits."""

    def __init__(self, evaluate: Evaluate, opset: int, in_16_bits: bool, rng: Random) -> None:
        self._evaluate, self._opset, self._rng = evaluate, opset, rng
        self._roundoff = _FLOAT16_ROUNDOFF if in_16_bits else _FLOAT32_ROUNDOFF

    def input(self, values: list[Array]) -> Tensor:
        return Tensor(values, self._rounded(values[0], values[0].dtype))

    def results(
        self, node: onnx.NodeProto, operands: Sequence[Tensor | None], dtypes: Sequence[str] = ()
    ) -> list[Tensor] | None:
        """The node's results, or None unless they are all fit to test with.

        `dtypes` are the results' types, where ONNX can't infer them.
        """
        present = [tensor for tensor in operands if tensor]
        by_run: list[list[Array]] = []
        for run in range(len(present[0].values)):
            inputs = [tensor.values[run] if tensor else None for tensor in operands]
            computed = self._evaluate(node, self._opset, inputs)
            if computed is None or not all(map(_has_useful_values, computed)):
                return None
            if not (dtypes := dtypes or self._inferred_types(node, inputs)):
                return None
            by_run.append([a.astype(dtype) for a, dtype in zip(computed, dtypes, strict=True)])
        inputs = [tensor.perturbed if tensor else None for tensor in operands]
        if (perturbed := self._evaluate(node, self._opset, inputs)) is None:
            return None
        results = []
        for index, copy in enumerate(perturbed):
            values = [computed[index] for computed in by_run]
            error = _relative_distance(values[0], copy)
            if not error <= _MAX_ERROR[self._roundoff] or len({v.ndim for v in values}) > 1:
                return None
            results.append(Tensor(values, self._rounded(copy, values[0].dtype), error=error))
        return results

    def _rounded(self, value: Array, dtype: np.dtype[np.generic]) -> Array:
        """The value with a random error of one rounding, if it is a float."""
        if dtype.kind != "f":
            return value.astype(dtype)
        roundoff = max(self._roundoff, float(np.finfo(dtype.name).eps) / 2)
        return np.asarray(value * (1 + self._rng.uniform(-roundoff, roundoff, value.shape)))

    def _inferred_types(self, node: onnx.NodeProto, inputs: Sequence[Array | None]) -> list[str]:
        """The types of the node's results. Empty if ONNX finds the node invalid."""
        given = {name: v for name, v in zip(node.input, inputs, strict=False) if v is not None}
        types = {
            name: onnx.helper.make_tensor_type_proto(onnx_type(value.dtype), value.shape)
            for name, value in given.items()
        }
        data = {
            name: onnx.numpy_helper.from_array(value)
            for name, value in given.items()
            if value.size <= _MAX_CONTROL_SIZE
        }
        schema = onnx.defs.get_schema(node.op_type, self._opset, node.domain)
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return []
        codes = [inferred[name].tensor_type.elem_type for name in node.output if name]
        return [onnx.helper.tensor_dtype_to_np_dtype(code).name for code in codes]


def _has_useful_values(value: Array) -> bool:
    """True for a small tensor of moderate values that differ from each other."""
    if not 0 < value.size <= _MAX_ELEMENTS or value.ndim > _MAX_RANK:
        return False
    if value.dtype.kind not in "fiub":
        return False
    numbers, is_float = value.astype(np.float64), value.dtype.kind == "f"
    largest = np.abs(numbers).max()
    if not _LEAST_SPREAD <= largest <= (_LARGEST_FLOAT if is_float else _LARGEST_INTEGER):
        return False
    if value.size < 4:
        return True
    commonest = np.unique(numbers, return_counts=True)[1].max() / value.size
    return bool(commonest <= (0.75 if is_float else 0.9) and numbers.std() >= _LEAST_SPREAD)


def _relative_distance(value: Array, other: Array) -> float:
    if value.shape != other.shape:
        return np.inf
    exact = value.astype(np.float64)
    return float(np.linalg.norm(other.astype(np.float64) - exact) / np.linalg.norm(exact))
