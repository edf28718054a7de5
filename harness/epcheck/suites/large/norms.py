"""The large suite's norms and Softmax, at the sizes of language and vision models.

The values have a few outliers, as real activations do. They lie where `reductions` puts its heavy
terms, so that a statistic which leaves one out is far off.
"""

from collections.abc import Iterator

import numpy as np

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import Array, RandomOperand, Shape, positive
from epcheck.suites.large.calls import call_case
from epcheck.suites.large.reductions import heavy_positions, terms_with_heavy_ones

_TOKENS_BY_LABEL: dict[str, list[Shape]] = {
    "hidden": [(1, 5, 384), (2, 3, 768), (1, 3, 896), (3, 2048), (1, 2, 2880), (1, 1, 4096)],
    "wide": [(1, 2, 5120), (1, 7168), (2, 8192), (1, 1, 16384)],
    "rows": [(1, 1031, 64), (65543, 4)],
}
_SCORES_BY_LABEL: dict[str, list[Shape]] = {
    "vocabulary": [(2, 32000), (1, 1, 50257), (1, 128256), (1, 1, 151936), (1, 262144)],
    "scores": [(1, 3, 197, 197), (1, 4, 1, 2048), (1, 2, 1, 32768), (2, 1000)],
    "rows": [(4099, 17), (65543, 3)],
}
_IMAGES_BY_LABEL: dict[str, list[Shape]] = {
    "channels": [(1, 320, 16, 16), (2, 1280, 4, 4), (1, 4128, 2, 3)],
    "pixels": [(1, 2, 259, 263), (1, 4, 64, 64)],
}
_OUTLIER = 20


def case_specs() -> Iterator[CaseSpec]:
    """Yields the cases of the family `layers`."""
    for dtype in "float32", "float16":
        for op in "LayerNormalization", "RMSNormalization":
            for label, shapes in _TOKENS_BY_LABEL.items():
                calls = [_layer_norm(op, shape) for shape in shapes]
                yield call_case("layers", op, dtype, label, calls, mode="weights")
        for label, shapes in _SCORES_BY_LABEL.items():
            calls = [Call(RandomOperand(shape, _logits), axis=-1) for shape in shapes]
            yield call_case("layers", "Softmax", dtype, label, calls)
        for op in "InstanceNormalization", "GroupNormalization", "BatchNormalization":
            opset = 21 if op == "GroupNormalization" else 0
            for label, shapes in _IMAGES_BY_LABEL.items():
                calls = [_image_norm(op, shape) for shape in shapes]
                yield call_case("layers", op, dtype, label, calls, mode="weights", opset=opset)


def _with_outliers(values: Array, axis: int) -> Array:
    """Makes outliers in each row that starts at `axis`, unless the rows are short."""
    rows = values.reshape(*values.shape[:axis], -1) + 0.5
    if rows.shape[-1] > 64:
        rows[..., heavy_positions(rows.shape[-1])] += _OUTLIER
    return np.asarray(rows.reshape(values.shape))


def _logits(values: Array) -> Array:
    return np.asarray(np.log(terms_with_heavy_ones(values, -1)))


def _layer_norm(op: str, shape: Shape) -> Call:
    weights = [RandomOperand(shape[-1:])] * (2 if op == "LayerNormalization" else 1)
    return Call(RandomOperand(shape, lambda x: _with_outliers(x, -1)), *weights, axis=-1)


def _image_norm(op: str, shape: Shape) -> Call:
    weights = [RandomOperand(shape[1:2])] * 2
    if op == "BatchNormalization":
        weights += [RandomOperand(shape[1:2]), RandomOperand(shape[1:2], positive)]
    data = RandomOperand(shape, lambda x: _with_outliers(x, 2))
    return Call(data, *weights, num_groups=32 if shape[1] % 32 == 0 else 2, outputs=1)
