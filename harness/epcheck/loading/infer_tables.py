"""Infers values that hit a model's own tables: its categories, vocabularies and tree thresholds.

Random strings or numbers would all miss such a table, and give the same default output.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from epcheck.model.domains import ByColumn, Domain, MapKeys, OneOf, Uniform
from epcheck.model.random_values import WORDS, integer_limits
from epcheck.model.types import TensorSpec
from epcheck.model.uses import Use, UseIndex

_TABLES = {
    "CategoryMapper": ("cats_strings", "cats_int64s"),
    "DictVectorizer": ("string_vocabulary", "int64_vocabulary"),
    "LabelEncoder": (
        "keys_strings",
        "keys_int64s",
        "keys_floats",
        "keys_tensor",
        "classes_strings",
    ),
    "OneHotEncoder": ("cats_strings", "cats_int64s"),
    "StringNormalizer": ("stopwords",),
    "TfIdfVectorizer": ("pool_strings", "pool_int64s"),
}
_PASS_WORDS_ON = ("StringNormalizer", "Tokenizer", "StringSplit")
_DEFAULT_KEYS = 4


def as_map(spec: TensorSpec, index: UseIndex) -> Domain:
    """The keys for a map: those that the model looks up, or else a few of the right type."""
    strings = index.map_key_type(spec.name) == TensorProto.STRING
    keys = [key for use in index.uses(spec.name) for key in _keys(use, strings)]
    return MapKeys(tuple(keys or (WORDS[:_DEFAULT_KEYS] if strings else range(_DEFAULT_KEYS))))


def as_table_keys(spec: TensorSpec, index: UseIndex) -> Domain | None:
    """Values for an input that is looked up in a table, as a whole or column by column."""
    columns = _around_thresholds(spec, index)
    for use in index.uses(spec.name):
        column = _selected_column(spec, use, index)
        if column is not None and (domain := _categories(spec, use.output(0), index)):
            columns[column] = domain
    return ByColumn(tuple(columns.items())) if columns else _categories(spec, spec.name, index)


def _selected_column(spec: TensorSpec, use: Use, index: UseIndex) -> int | None:
    """The column of the input that a node takes, if it takes just one."""
    if use.position or use.input(0) != spec.name:
        return None
    gathers = use.node.op_type == "Gather" and use.attribute("axis", 0) in (1, -1)
    if gathers or use.node.op_type == "ArrayFeatureExtractor":
        column = index.scalar(use.input(1))
        return int(column) if column is not None and column.is_integer() else None
    return None


def _categories(spec: TensorSpec, name: str, index: UseIndex) -> Domain | None:
    """The keys of the tables that a tensor is looked up in, and one that they lack if it may be."""
    strings = spec.elem_type == TensorProto.STRING
    uses = list(_lookups(name, index))
    keys = [key if strings else key - use.offset for use in uses for key in _keys(use, strings)]
    if limits := integer_limits(spec.elem_type):
        keys = [int(key) for key in keys if limits[0] <= key < limits[1]]
    if not keys:
        return None
    if all(use.attribute("zeros", 1) for use in uses):  # else OneHotEncoder refuses unknown ones
        keys.append(WORDS[0] if strings else max(keys) + 1)
    if strings and all(use.node.op_type == "StringNormalizer" for use in uses):
        keys += WORDS  # stop words alone would all be dropped
    return OneOf(tuple(dict.fromkeys(keys)))


def _lookups(name: str, index: UseIndex) -> Iterator[Use]:
    """Yields the uses of a tensor as keys, also behind nodes that split or normalize text."""
    pending, visited = [name], {name}
    while pending:
        for use in index.uses(pending.pop()):
            if use.node.op_type in _TABLES:
                yield use
            if use.node.op_type in _PASS_WORDS_ON and use.output(0) not in visited:
                visited.add(use.output(0))
                pending.append(use.output(0))


def _keys(use: Use, strings: bool) -> list[Any]:
    """The node's keys that are strings, or else those that are numbers."""
    values = _attribute_values(use.node, *_TABLES.get(use.node.op_type, ()))
    if strings:
        texts = [
            value.decode(errors="ignore") if isinstance(value, bytes) else value for value in values
        ]
        return [text for text in texts if isinstance(text, str)]
    if classes := _attribute_values(use.node, "classes_strings"):  # the first LabelEncoder
        return list(range(len(classes)))
    return [value for value in values if isinstance(value, int | float) and math.isfinite(value)]


def _attribute_values(node: onnx.NodeProto, *names: str) -> list[Any]:
    """The elements of the node's list or tensor attributes with these names."""
    values: list[Any] = []
    for each in node.attribute:
        if each.name in names:
            values += [*each.strings, *each.ints, *each.floats]
            if each.HasField("t"):
                values += _tensor_values(each.t)
    return values


def _tensor_values(tensor: onnx.TensorProto) -> list[Any]:
    if tensor.external_data:
        return []
    try:
        return list(np.ravel(onnx.numpy_helper.to_array(tensor)).tolist())
    except (ValueError, TypeError, KeyError):  # it is damaged, or was large and so was cleared
        return []


def _around_thresholds(spec: TensorSpec, index: UseIndex) -> dict[int, Domain]:
    """For each feature that a tree compares, a range with all its thresholds inside."""
    thresholds = defaultdict(list)
    for use in index.uses(spec.name):
        if use.node.op_type.startswith("TreeEnsemble"):
            features = _attribute_values(use.node, "nodes_featureids")
            values = _attribute_values(
                use.node, "nodes_values", "nodes_values_as_tensor", "nodes_splits"
            )
            modes = _attribute_values(use.node, "nodes_modes")
            for feature, value, mode in zip(features, values, modes, strict=False):
                if mode != b"LEAF" and abs(value) < 1e30:
                    thresholds[feature].append(value - use.offset)
    ranges: dict[int, Domain] = {}
    for feature, values in thresholds.items():
        margin = (max(values) - min(values)) / 4 or 1
        low, high = min(values) - margin, max(values) + margin
        if integer_limits(spec.elem_type):
            low, high = math.floor(low), math.ceil(high)
        ranges[feature] = Uniform(low, high)
    return ranges
