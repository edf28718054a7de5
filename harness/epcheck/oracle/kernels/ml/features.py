"""Kernels for the operators that scale, encode and arrange features, and for those on maps."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from epcheck.oracle.float_types import FLOAT32, FLOAT64, Array, DType, is_float
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.ml.attributes import class_labels, floats, listed

_STRING, _INT64 = np.dtype(object), np.dtype(np.int64)
_CAST_TYPES: dict[str, DType] = {"TO_FLOAT": FLOAT32, "TO_INT64": _INT64, "TO_STRING": _STRING}


def _scaler(node: Node, x: Array) -> Values:
    return (((x - floats(node, "offset")) * floats(node, "scale")).reshape(x.shape),)


def _scaler_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    return (
        roundoffs.values * (np.abs(inputs[0] * floats(node, "scale")) + np.abs(outputs[0]) * 2),
    )


def _normalizer(node: Node, x: Array) -> Values:
    x, norm = x.astype(FLOAT64), node.attributes.get("norm", "MAX")
    if x.ndim > 2:
        raise ValueError("the input must be a vector or a matrix")
    if norm == "MAX":
        divisor = x.max(-1, keepdims=True)
    else:
        divisor = np.linalg.norm(x, {"L1": 1, "L2": 2}[norm], -1, keepdims=True)
    return (x / np.where(divisor == 0, 1, divisor),)


def _normalizer_errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> Values:
    y = outputs[0]
    return (roundoffs.values * (3 + math.sqrt(y.shape[-1])) * np.abs(y),)


def _binarizer(node: Node, x: Array) -> Values:
    return ((x > node.attributes.get("threshold", 0.0)).astype(x.dtype),)


def _imputer(node: Node, x: Array) -> Values:
    kind = "float" if is_float(x.dtype) else "int64"
    replaced = node.attributes.get(f"replaced_value_{kind}", 0)
    is_missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    imputed = listed(node, f"imputed_value_{kind}s").astype(x.dtype)
    return (np.where(is_missing, imputed, x).reshape(x.shape),)


def _positions(keys: Iterable[Any], x: Array) -> Array:
    """The last position of each element among the keys, or -1. Any NaN matches a NaN key."""
    table = {key if key == key else None: index for index, key in enumerate(keys)}
    found = [table.get(item if item == item else None, -1) for item in x.ravel().tolist()]
    return np.array(found, np.int64).reshape(x.shape)


def _translate(node: Node, x: Array, keys: Array, values: Array) -> Values:
    """Replaces each key by its value, and any other element by the node's default."""
    if len(keys) != len(values):
        raise ValueError("there must be as many values as keys")
    if "default_tensor" in node.attributes:
        default = listed(node, "default_tensor")[0]
    elif values.dtype == _STRING:
        default = node.attributes.get("default_string", "_Unused")
    elif is_float(values.dtype):
        default = node.attributes.get("default_float", -0.0)
    else:
        default = node.attributes.get("default_int64", -1)
    table = np.concatenate([values, np.array([default], values.dtype)])
    return (table[_positions(keys.tolist(), x), ...],)


def _between_strings_and_integers(node: Node, x: Array, strings: Array, integers: Array) -> Values:
    if x.dtype == _STRING:
        return _translate(node, x, strings, integers.astype(_INT64))
    return _translate(node, x, integers, strings.astype(_STRING))


def _category_mapper(node: Node, x: Array) -> Values:
    strings, integers = listed(node, "cats_strings"), listed(node, "cats_int64s")
    return _between_strings_and_integers(node, x, strings, integers)


def _encoded_values(node: Node) -> Array:
    return listed(node, "values_tensor", "values_strings", "values_int64s", "values_floats")


def _label_encoder(node: Node, x: Array) -> Values:
    if node.version == 1:
        strings = listed(node, "classes_strings")
        return _between_strings_and_integers(node, x, strings, np.arange(len(strings)))
    keys = listed(node, "keys_tensor", "keys_strings", "keys_int64s", "keys_floats")
    if node.version < 4 and len(set(keys.tolist())) < len(keys):
        raise NotImplementedError("before version 4 the spec doesn't say which repeated key wins")
    return _translate(node, x, keys, _encoded_values(node))


def _label_encoder_types(node: Node, types: Sequence[DType | None]) -> Sequence[DType | None]:
    if node.version == 1:
        return (_INT64 if types[0] == _STRING else _STRING,)
    return (_encoded_values(node).dtype,)


def _one_hot_encoder(node: Node, x: Array) -> Values:
    categories = listed(node, "cats_strings", "cats_int64s")
    positions = _positions(categories.tolist(), np.trunc(x) if is_float(x.dtype) else x)
    if not node.attributes.get("zeros", 1) and (positions < 0).any():
        raise ValueError("an element is in no category")
    return ((positions[..., None] == np.arange(len(categories))).astype(FLOAT64),)


def _array_feature_extractor(node: Node, x: Array, indices: Array) -> Values:
    if (indices < 0).any():
        raise IndexError("an index is negative")
    return (np.atleast_2d(x)[..., indices.ravel()],)


def _feature_vectorizer(node: Node, *inputs: Array) -> Values:
    """Concatenates the inputs' rows, each cut or padded with zeros to its declared size."""
    parts = []
    for x, size in zip(inputs, node.attributes["inputdimensions"], strict=True):
        rows = np.atleast_2d(x)
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))[:, :size]
        parts.append(np.pad(rows.astype(FLOAT64), [(0, 0), (0, size - rows.shape[1])]))
    return (np.hstack(parts),)


def _dict_vectorizer(node: Node, items: dict[Any, Any]) -> Values:
    """Gives a matrix of one row, as converters expect, although the spec says a vector."""
    vocabulary = listed(node, "string_vocabulary", "int64_vocabulary").tolist()
    if not items:
        raise NotImplementedError("an empty map doesn't show the type of its values")
    values = np.array([*items.values()])
    values = np.concatenate([values, np.zeros(1, values.dtype)])
    return (values[_positions(items, np.array([vocabulary], object))],)


def _cast_map(node: Node, items: dict[int, Any]) -> Values:
    cast_to, keys = node.attributes.get("cast_to", "TO_FLOAT"), sorted(items)
    if node.attributes.get("map_form", "DENSE") == "SPARSE":
        keys = list(range(node.attributes.get("max_map", 1)))
    if cast_to == "TO_STRING":
        if not all(isinstance(value, str) for value in items.values()):
            raise NotImplementedError("the spec doesn't say how a number is written as a string")
        return (np.array([[items.get(key, "0.f") for key in keys]], object),)
    convert = {"TO_FLOAT": float, "TO_INT64": int}[cast_to]
    return (np.array([[convert(items.get(key, 0)) for key in keys]], _CAST_TYPES[cast_to]),)


def _zip_map(node: Node, x: Array) -> Values:
    keys = class_labels(node).tolist()
    return ([dict(zip(keys, row, strict=True)) for row in np.atleast_2d(x).tolist()],)


def _float32(node: Node, types: Sequence[DType | None]) -> Sequence[DType | None]:
    return (FLOAT32,)


def _unchanged(node: Node, types: Sequence[DType | None]) -> Sequence[DType | None]:
    return types[:1]


_BY_TYPE = {
    "Scaler": Kernel(_scaler, "offset scale", errors=_scaler_errors, output_types=_float32),
    "Normalizer": Kernel(_normalizer, "norm", errors=_normalizer_errors, output_types=_float32),
    "Binarizer": Kernel(_binarizer, "threshold", "piecewise"),
    "Imputer": Kernel(
        _imputer,
        "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
        "piecewise",
    ),
    "CategoryMapper": Kernel(
        _category_mapper, "cats_int64s cats_strings default_int64 default_string", "piecewise"
    ),
    "LabelEncoder": Kernel(
        _label_encoder,
        """classes_strings keys_tensor keys_strings keys_int64s keys_floats values_tensor
        values_strings values_int64s values_floats default_tensor default_string default_int64
        default_float""",
        "piecewise",
        output_types=_label_encoder_types,
    ),
    "OneHotEncoder": Kernel(
        _one_hot_encoder, "cats_int64s cats_strings zeros", "piecewise", output_types=_float32
    ),
    "ArrayFeatureExtractor": Kernel(_array_feature_extractor, "", "exact", output_types=_unchanged),
    "FeatureVectorizer": Kernel(
        _feature_vectorizer, "inputdimensions", "exact", output_types=_float32
    ),
    "DictVectorizer": Kernel(
        _dict_vectorizer, "int64_vocabulary string_vocabulary", "exact", output_types=_unchanged
    ),
    "CastMap": Kernel(
        _cast_map,
        "cast_to map_form max_map",
        "exact",
        output_types=lambda node, _: (_CAST_TYPES[node.attributes.get("cast_to", "TO_FLOAT")],),
    ),
    "ZipMap": Kernel(_zip_map, "classlabels_int64s classlabels_strings", "exact"),
}

KERNELS = {f"ai.onnx.ml.{name}": kernel for name, kernel in _BY_TYPE.items()}
