"""The edge suite's cases for the operators on maps, and those that scale or encode features."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from epcheck.suites.builder.values import Array, Random
from epcheck.suites.edge.ml import graph
from epcheck.suites.edge.ml.graph import (
    INTEGER_LABELS,
    ROWS,
    WORDS,
    MlCase,
    MlNode,
    examples,
    tensor_type,
    typed,
)

_NUMBERS = ("float32", "float64", "int64", "int32")
_LIST_TYPES = {"string": "string", "int64": "int64", "float32": "float"}
"""The types that an attribute can list, and the word for each in the attribute's name."""
_FEATURES = 5
_KNOWN = 5
"""How many of a type's `_items` a node knows. The others get its default."""


def cases() -> Iterator[MlCase]:
    """Yields the cases of the twelve operators."""
    for dtype in _NUMBERS:
        yield MlCase("Scaler", "each", partial(_scaler, count=_FEATURES), dtype)
        yield MlCase("Binarizer", "threshold", partial(_binarizer, threshold=1.0), dtype)
        yield MlCase("Imputer", "each", partial(_imputer, count=_FEATURES, replaced=1), dtype)
        yield MlCase("FeatureVectorizer", "plain", _feature_vectorizer, dtype)
        for norm in "MAX", "L1", "L2":
            yield MlCase("Normalizer", norm, partial(_normalizer, norm=norm), dtype)
    yield MlCase("Scaler", "shared", partial(_scaler, count=1))
    yield MlCase("Binarizer", "default", partial(_binarizer, threshold=None))
    yield MlCase("Imputer", "nan", partial(_imputer, count=_FEATURES, replaced=np.nan))
    yield MlCase("Imputer", "shared", partial(_imputer, count=1, replaced=None))
    for dtype in *_NUMBERS, "string":
        yield MlCase("OneHotEncoder", "unknown", partial(_one_hot_encoder, zeros=None), dtype)
        yield MlCase("ArrayFeatureExtractor", "plain", _array_feature_extractor, dtype)
    for dtype in "string", "int64":
        yield MlCase("OneHotEncoder", "known", partial(_one_hot_encoder, zeros=0), dtype)
        yield MlCase("CategoryMapper", "plain", _category_mapper, dtype)
        yield MlCase("LabelEncoder", "plain", _first_label_encoder, dtype, version=1)
        yield MlCase("ZipMap", dtype, partial(_zip_map, label_type=dtype))
        yield MlCase("DictVectorizer", dtype, partial(_dict_vectorizer, key_type=dtype))
    yield from _label_encoders()
    for to, form in itertools.product(("FLOAT", "INT64"), ("DENSE", "SPARSE")):
        yield MlCase("CastMap", f"{to}+{form}", partial(_cast_map, to=to, form=form))


def _label_encoders() -> Iterator[MlCase]:
    for version, keys, values in itertools.product((2, 4), _LIST_TYPES, _LIST_TYPES):
        yield MlCase("LabelEncoder", values, partial(_label_encoder, to=values), keys, version)
    for keys, values in ("float64", "int64"), ("int64", "float64"), ("string", "int16"):
        yield MlCase("LabelEncoder", values, partial(_label_encoder, to=values), keys, 4)
    for label, key in ("nan_key", np.nan), ("repeated_key", _items("float32")[0]):
        make = partial(_label_encoder, to="int64", last_key=key)
        yield MlCase("LabelEncoder", label, make, version=4)


def _items(dtype: str) -> Array:
    """Distinct values of a type."""
    if dtype == "string":
        return typed(WORDS, dtype)
    if dtype.startswith("float"):
        return typed([0.1, -2.5, 0, 1e30, 3, -7, 0.1000001, 2.5], dtype)
    return typed(INTEGER_LABELS if dtype == "int64" else [7, -3, 0, 300, 1, 5, 2, 4], dtype)


def _drawn(rng: Random, pool: Array) -> list[Array]:
    """For each run, a matrix of the pool's values."""
    return [rng.choice(pool, (count, _FEATURES)) for count in ROWS]


def _scaler(rng: Random, dtype: str, count: int) -> MlNode:
    attributes = {"offset": rng.standard_normal(count), "scale": rng.standard_normal(count)}
    return MlNode([examples(rng, dtype, _FEATURES)], [tensor_type("float32")], attributes)


def _normalizer(rng: Random, dtype: str, norm: str) -> MlNode:
    x = examples(rng, dtype, 19)
    x[0][0] = 0  # such a row stays as it is
    if norm == "L1":  # the spec's formula has no absolute values, but implementations do
        x = list(map(np.abs, x))
    return MlNode([x], [tensor_type("float32")], {"norm": norm})


def _binarizer(rng: Random, dtype: str, threshold: float | None) -> MlNode:
    x = _drawn(rng, typed([-2, -0.0, 0, 0.5, 1, 1 + 2e-7, 2], dtype))
    return MlNode([x], [tensor_type(dtype)], {"threshold": threshold})


def _imputer(rng: Random, dtype: str, count: int, replaced: float | None) -> MlNode:
    kind, pool = ("float", [0, 1, 1.5, np.nan]) if "float" in dtype else ("int64", [0, 1, -4])
    attributes = {
        f"imputed_value_{kind}s": typed(rng.uniform(5, 99, count), kind),
        f"replaced_value_{kind}": None if replaced is None else typed(replaced, kind),
    }
    return MlNode([_drawn(rng, typed(pool, dtype))], [tensor_type(dtype)], attributes)


def _one_hot_encoder(rng: Random, dtype: str, zeros: int | None) -> MlNode:
    """With `zeros=0`, an element of no category would be an error."""
    name = "cats_strings" if dtype == "string" else "cats_int64s"
    categories = _items("int32" if "float" in dtype else dtype)
    x = _drawn(rng, typed(categories[: _KNOWN if zeros == 0 else None], dtype))
    return MlNode([x], [tensor_type("float32", 3)], {name: categories[:_KNOWN], "zeros": zeros})


def _array_feature_extractor(rng: Random, dtype: str) -> MlNode:
    indices = [rng.randint(0, _FEATURES, count) for count in (3, 1, 8)]
    return MlNode([_drawn(rng, _items(dtype)), indices], [tensor_type(dtype)], {})


def _feature_vectorizer(rng: Random, dtype: str) -> MlNode:
    sizes = [3, 1, 6]
    inputs = [examples(rng, dtype, size) for size in sizes]
    return MlNode(inputs, [tensor_type("float32")], {"inputdimensions": sizes})


def _translator(rng: Random, dtype: str, attributes: dict[str, Any]) -> MlNode:
    """A node that turns strings into integers, or integers into strings."""
    to, default = ("int64", 11) if dtype == "string" else ("string", "none")
    attributes[f"default_{to}"] = default
    return MlNode([_drawn(rng, _items(dtype))], [tensor_type(to)], attributes)


def _category_mapper(rng: Random, dtype: str) -> MlNode:
    categories = {"cats_strings": WORDS[:_KNOWN], "cats_int64s": INTEGER_LABELS[:_KNOWN]}
    return _translator(rng, dtype, categories)


def _first_label_encoder(rng: Random, dtype: str) -> MlNode:
    return _translator(rng, dtype, {"classes_strings": WORDS[:_KNOWN]})


def _label_encoder(rng: Random, dtype: str, to: str, last_key: float | None = None) -> MlNode:
    """Half of the pairs of types keep the default of the spec."""
    pool, values = _items(dtype), rng.permutation(_items(to))
    if last_key is not None:
        pool[_KNOWN - 1] = last_key
    attributes = {}
    for role, name, items in ("keys", dtype, pool), ("values", to, values):
        suffix = f"{_LIST_TYPES[name]}s" if name in _LIST_TYPES else "tensor"
        attributes[f"{role}_{suffix}"] = items[:_KNOWN]
    if to not in _LIST_TYPES:
        attributes["default_tensor"] = values[-1:]
    elif rng.rand() < 0.5:
        attributes[f"default_{_LIST_TYPES[to]}"] = values[-1]
    return MlNode([_drawn(rng, pool)], [tensor_type(to)], attributes)


def _maps(rng: Random, keys: Sequence[Any], dtype: str) -> list[dict[Any, Any]]:
    """For each run, a map of some keys, in any order. ONNX Runtime can be fed only floats."""
    maps = []
    for count in 3, 1, len(keys):
        chosen = rng.permutation(keys)[:count].tolist()
        maps.append(
            dict(zip(chosen, typed(rng.uniform(-9, 9, count), dtype).tolist(), strict=True))
        )
    return maps


def _dict_vectorizer(rng: Random, dtype: str, key_type: str) -> MlNode:
    keys = _items(key_type).tolist()
    return MlNode([_maps(rng, keys, dtype)], [tensor_type(dtype)], {f"{key_type}_vocabulary": keys})


def _cast_map(rng: Random, dtype: str, to: str, form: str) -> MlNode:
    attributes = {"cast_to": f"TO_{to}", "map_form": form, "max_map": 12}
    output = tensor_type("float32" if to == "FLOAT" else to.lower())
    return MlNode([_maps(rng, [0, 2, 3, 7, 10], dtype)], [output], attributes)


def _zip_map(rng: Random, dtype: str, label_type: str) -> MlNode:
    labels = graph.class_labels(label_type, _FEATURES, "classlabels_int64s")
    row = graph.map_type(_items(label_type).tolist()[0], 0.0)
    return MlNode([examples(rng, dtype, _FEATURES)], [helper.make_sequence_type_proto(row)], labels)
