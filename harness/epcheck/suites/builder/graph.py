"""Builds an ONNX model node by node, together with the feeds for each of its runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from epcheck.suites.builder.schemas import onnx_type, operator_schema
from epcheck.suites.builder.values import Array, Shape

_MAX_CONTROL_INPUT_SIZE = 16
_FIRST_IR_WITH_PLAIN_CONSTANTS = 4
_FIRST_IR_BY_TYPE: dict[int, int] = {
    onnx.TensorProto.FLOAT8E4M3FN: 9,
    onnx.TensorProto.FLOAT8E5M2: 9,
    onnx.TensorProto.INT4: 10,
    onnx.TensorProto.UINT4: 10,
}
"""ONNX Runtime's own operators take these types at an opset that is older than they are."""


class GraphBuilder:
    """A graph under construction, and its feeds.

    A method that adds a tensor makes the given name unique, and returns the name that it used.
    """

    def __init__(self, opset: int, runs: int) -> None:
        self.opset = opset
        self.feeds: list[dict[str, Array]] = [{} for _ in range(runs)]
        """For each run, the value of each input."""
        self._proto = onnx.GraphProto(name="edge")
        self._names: set[str] = set()
        self._symbol_by_sizes: dict[tuple[int, ...], str] = {}
        self._outputs: list[str] = []
        self.declared_shapes: dict[str, Shape] = {}
        """The shapes that outputs declare, by name. Some rewrites only start if they are known."""

    def input(self, name: str, values: Sequence[Array]) -> str:
        """Adds an input, with one value for each run. A size that differs by run is symbolic."""
        name = self._unique_name(name)
        shape = [self._dim(sizes) for sizes in zip(*(value.shape for value in values), strict=True)]
        self._declare_input(name, values[0], shape)
        for feeds, value in zip(self.feeds, values, strict=True):
            feeds[name] = value
        return name

    def constant(self, name: str, value: Array) -> str:
        """Adds an initializer."""
        name = self._unique_name(name)
        self._proto.initializer.append(numpy_helper.from_array(value, name))
        return name

    def overridable(self, name: str, values: Sequence[Array]) -> str:
        """Adds an initializer that is an input too, and that every second run overrides.

        The runs in between must see the initializer's own value again.
        """
        name = self.constant(name, values[0])
        self._declare_input(name, values[0], values[0].shape)
        for feeds, value in list(zip(self.feeds, values, strict=True))[1::2]:
            feeds[name] = value
        return name

    def node(
        self,
        op: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        outputs: Sequence[str] = ("t",),
    ) -> list[str]:
        """Adds a node, and returns its results. An empty name omits an optional input or output."""
        names = [self._unique_name(name) if name else "" for name in outputs]
        domain, _, op_type = op.rpartition(".")
        node = helper.make_node(
            op_type, _trim_blanks(inputs), _trim_blanks(names), domain=domain or None
        )
        types = operator_schema(op, self.opset).attributes
        for name, value in sorted((attributes or {}).items()):
            node.attribute.append(_attribute(name, value, types[name]))
        self._proto.node.append(node)
        return [name for name in names if name]

    def pop_nodes(self, count: int) -> list[onnx.NodeProto]:
        """Takes the last nodes out of the graph, as for a subgraph."""
        return [self._proto.node.pop() for _ in range(count)][::-1]

    def declare_value(self, value: onnx.ValueInfoProto) -> None:
        """Gives the type and shape of a node's result, where ONNX can't infer them."""
        self._proto.value_info.append(value)

    def declare(self, name: str, dtype: str, rank: int) -> None:
        """Gives the type and rank of a node's result, where ONNX can't infer them."""
        value = helper.make_tensor_value_info(name, onnx_type(dtype), (None,) * rank)
        self._proto.value_info.append(value)

    def declare_shape(self, name: str, dtype: str, shape: Sequence[int]) -> None:
        """Gives the type and the sizes of a node's result, for a provider that needs them."""
        self._proto.value_info.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))

    def output(self, *names: str) -> None:
        """Makes the named tensors outputs of the graph."""
        self._outputs += [name for name in names if name not in self._outputs]

    def type_and_rank(self, name: str) -> tuple[str, int]:
        """The inferred type and rank of a node's result."""
        tensor = self._infer_types()[name]
        return helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, len(tensor.shape.dim)

    def model(self) -> onnx.ModelProto:
        """The finished model.

        Most outputs declare only their rank, so that the provider has to get their sizes right.
        """
        model, inferred = self._model_without_outputs(), self._infer_types()
        for name in self._outputs:
            shape = self.declared_shapes.get(name, (None,) * len(inferred[name].shape.dim))
            value = helper.make_tensor_value_info(name, inferred[name].elem_type, shape)
            model.graph.output.append(value)
        inner = [value for value in self._proto.value_info if value.name not in self._outputs]
        del model.graph.value_info[:]
        model.graph.value_info.extend(inner)
        return model

    def _dim(self, sizes: tuple[int, ...]) -> int | str:
        """Declares an axis from its size in each run. Axes that change alike share a symbol."""
        if len(set(sizes)) == 1:
            return sizes[0]
        return self._symbol_by_sizes.setdefault(sizes, f"N{len(self._symbol_by_sizes)}")

    def _infer_types(self) -> dict[str, Any]:
        """Infers the tensor type of each node's results in the first run.

        Small inputs count as constants here, because their values may decide a rank.
        """
        model = self._model_without_outputs()
        del model.graph.input[:]
        for name, value in self.feeds[0].items():
            if value.size <= _MAX_CONTROL_INPUT_SIZE:
                model.graph.initializer.append(numpy_helper.from_array(value, name))
            else:
                declared = helper.make_tensor_value_info(name, onnx_type(value.dtype), value.shape)
                model.graph.input.append(declared)
        model = onnx.shape_inference.infer_shapes(
            model, check_type=True, strict_mode=True, data_prop=True
        )
        return {value.name: value.type.tensor_type for value in model.graph.value_info}

    def _model_without_outputs(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self.opset)]
        ir_version = max(helper.find_min_ir_version_for(opsets), _FIRST_IR_WITH_PLAIN_CONSTANTS)
        inputs = (value.type.tensor_type.elem_type for value in self._proto.input)
        for dtype in {*inputs, *(tensor.data_type for tensor in self._proto.initializer)}:
            ir_version = max(ir_version, _FIRST_IR_BY_TYPE.get(dtype, 0))
        for domain in sorted({node.domain for node in self._proto.node} - {""}):
            opsets.append(helper.make_opsetid(domain, 1))
        return helper.make_model(self._proto, opset_imports=opsets, ir_version=ir_version)

    def _declare_input(self, name: str, like: Array, shape: Sequence[int | str]) -> None:
        self._proto.input.append(helper.make_tensor_value_info(name, onnx_type(like.dtype), shape))

    def _unique_name(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name


def _trim_blanks(names: Sequence[str]) -> list[str]:
    """The names without the empty ones at the end."""
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _attribute(name: str, value: Any, kind: Any) -> onnx.AttributeProto:
    """Makes an attribute of the `AttributeProto` type `kind`, converting the value to it."""
    if kind == onnx.AttributeProto.TENSOR:
        return helper.make_attribute(name, numpy_helper.from_array(value))
    if kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS):
        value = np.asarray(value, float).tolist()
    elif kind in (onnx.AttributeProto.INT, onnx.AttributeProto.INTS):
        numbers = np.asarray(value, np.int64)
        value = numbers.item() if kind == onnx.AttributeProto.INT else numbers.tolist()
    return helper.make_attribute(name, value, attr_type=kind)
