"""Turns the values that repro.py needs into Python expressions that read one .npz file.

A *narrow* type is one that numpy lacks, such as bfloat16 or int4. The script handles it as bytes.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from epcheck.model.types import Model

DATA = "data.npz"

# These two functions are copied into the script.
_NARROW_INPUT_SOURCE = """
def narrow(packed, onnx_type):
    '''numpy lacks this type: the array has the tensor's shape, and starts with its bytes.'''
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(packed, onnx_type)

"""
_NARROW_OUTPUT_SOURCE = """
def widened(value, width, table):
    '''numpy lacks this type: `table` has the number for each pattern of `width` bits.'''
    count = int(np.prod(value.shape()))
    raw = np.frombuffer(ctypes.string_at(value.data_ptr(), (count * width + 7) // 8), np.uint8)
    bits = np.unpackbits(raw, bitorder="little")[: count * width].reshape(count, width)
    return table[bits @ (1 << np.arange(width))].reshape(value.shape())

"""


class ScriptData:
    """Writes expressions for a script, and collects the arrays and functions that they need."""

    def __init__(self, model: Model) -> None:
        self.arrays: dict[str, Any] = {}
        self.helpers: dict[str, None] = {}
        """The source of each function that the expressions so far call, as an ordered set."""
        self._types = {spec.name: spec.elem_type for spec in model.outputs}
        # `session.run` can't return a type that numpy lacks.
        self._uses_ort_values = any(map(_is_narrow_type, self._types.values()))

    def run_call(self, feeds: Mapping[str, Any]) -> str:
        """The expression that runs the session on these inputs."""
        texts = {name: self.expression(value) for name, value in feeds.items()}
        if self._uses_ort_values:
            wrap = "ort.OrtValue.ortvalue_from_numpy({})".format
            texts = {
                name: text if text.startswith("narrow") else wrap(text)
                for name, text in texts.items()
                if feeds[name] is not None
            }
        items = ", ".join(f"{name!r}: {text}" for name, text in texts.items())
        method = "run_with_ort_values" if self._uses_ort_values else "run"
        return f"session.{method}(None, {{{items}}})"

    def output(self, name: str) -> str:
        """The expression for one of the last run's outputs, in a type that numpy has."""
        text = f"outputs[{list(self._types).index(name)}]"
        if not _is_narrow_type(self._types[name]):
            return f"{text}.numpy()" if self._uses_ort_values else text
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self._types[name])
        width = len(numpy_helper.from_array(np.zeros(8, dtype)).raw_data)
        patterns = np.arange(1 << width, dtype=f"u{dtype.itemsize}").view(dtype)
        self.helpers[_NARROW_OUTPUT_SOURCE] = None
        table = self.expression(self.as_seen_by_script(patterns))
        return f"widened({text}, {width}, {table})"

    def expression(self, value: Any) -> str:
        """The expression for a tensor, sequence, map or None."""
        if value is None:
            return "None"
        if isinstance(value, list):
            return f"[{', '.join(map(self.expression, value))}]"
        if isinstance(value, dict):
            return repr({key: np.asarray(item).item() for key, item in value.items()})
        array = np.asarray(value)
        if array.dtype.kind in "OUS":
            texts = [t.decode() if isinstance(t, bytes) else t for t in array.ravel().tolist()]
            return f"{self._store(np.array(texts, str).reshape(array.shape))}.astype(object)"
        if not _is_narrow(array.dtype):
            return self._store(array)
        tensor = numpy_helper.from_array(array)
        packed = np.frombuffer(tensor.raw_data.ljust(array.nbytes, b"\0"), f"u{array.itemsize}")
        self.helpers[_NARROW_INPUT_SOURCE] = None
        return f"narrow({self._store(packed.reshape(array.shape))}, {tensor.data_type})"

    @staticmethod
    def as_seen_by_script(value: Any) -> Any:
        """Converts a narrow type to float32, as the script does with an output."""
        if not (isinstance(value, np.ndarray) and _is_narrow(value.dtype)):
            return value
        with np.errstate(invalid="ignore"):
            return value.astype(np.float32)

    def _store(self, array: np.ndarray[Any, Any]) -> str:
        """Adds an array to the .npz file, and returns the expression that reads it."""
        key = f"a{len(self.arrays)}"
        self.arrays[key] = array
        return f"data[{key!r}]"


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ != "numpy"


def _is_narrow_type(elem_type: int) -> bool:
    return bool(elem_type) and _is_narrow(onnx.helper.tensor_dtype_to_np_dtype(elem_type))
