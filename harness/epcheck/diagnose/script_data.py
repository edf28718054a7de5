"""The values that a script needs, as Python expressions over one .npz file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from epcheck.model.types import Model

DATA = "data.npz"

_NARROW_IN = """
def narrow(packed, onnx_type):
    '''numpy lacks this type: the array has the tensor's shape, and starts with its bytes.'''
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(packed, onnx_type)

"""
_NARROW_OUT = """
def widened(value, width, table):
    '''numpy lacks this type: `table` has the number for each pattern of `width` bits.'''
    count = int(np.prod(value.shape()))
    raw = np.frombuffer(ctypes.string_at(value.data_ptr(), (count * width + 7) // 8), np.uint8)
    bits = np.unpackbits(raw, bitorder="little")[: count * width].reshape(count, width)
    return table[bits @ (1 << np.arange(width))].reshape(value.shape())

"""


class ScriptData:
    def __init__(self, model: Model) -> None:
        self.arrays: dict[str, Any] = {}
        self._types = {spec.name: spec.elem_type for spec in model.outputs}
        # `session.run` can't return a type that numpy lacks.
        self._wrapped = any(map(_is_narrow_type, self._types.values()))
        self._helpers: dict[str, None] = {}

    def helpers(self) -> list[str]:
        """The functions that the expressions so far call."""
        return list(self._helpers)

    def call(self, feeds: Mapping[str, Any]) -> str:
        texts = {name: self.value(value) for name, value in feeds.items()}
        if self._wrapped:
            wrap = "ort.OrtValue.ortvalue_from_numpy({})".format
            texts = {
                name: text if text.startswith("narrow") else wrap(text)
                for name, text in texts.items()
                if feeds[name] is not None
            }
        items = ", ".join(f"{name!r}: {text}" for name, text in texts.items())
        return f"session.{'run_with_ort_values' if self._wrapped else 'run'}(None, {{{items}}})"

    def result(self, name: str) -> str:
        text = f"outputs[{list(self._types).index(name)}]"
        if not _is_narrow_type(self._types[name]):
            return f"{text}.numpy()" if self._wrapped else text
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self._types[name])
        width = len(numpy_helper.from_array(np.zeros(8, dtype)).raw_data)
        patterns = np.arange(1 << width, dtype=f"u{dtype.itemsize}").view(dtype)
        self._helpers[_NARROW_OUT] = None
        return f"widened({text}, {width}, {self.value(self.widened(patterns))})"

    def value(self, value: Any) -> str:
        if value is None:
            return "None"
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, dict):
            return repr({key: np.asarray(item).item() for key, item in value.items()})
        array = np.asarray(value)
        if array.dtype.kind in "OUS":
            texts = [t.decode() if isinstance(t, bytes) else t for t in array.ravel().tolist()]
            return f"{self._keep(np.array(texts, str).reshape(array.shape))}.astype(object)"
        if not _is_narrow(array.dtype):
            return self._keep(array)
        tensor = numpy_helper.from_array(array)
        packed = np.frombuffer(tensor.raw_data.ljust(array.nbytes, b"\0"), f"u{array.itemsize}")
        self._helpers[_NARROW_IN] = None
        return f"narrow({self._keep(packed.reshape(array.shape))}, {tensor.data_type})"

    @staticmethod
    def widened(value: Any) -> Any:
        """As the script sees an output."""
        if not (isinstance(value, np.ndarray) and _is_narrow(value.dtype)):
            return value
        with np.errstate(invalid="ignore"):
            return value.astype(np.float32)

    def _keep(self, array: np.ndarray[Any, Any]) -> str:
        key = f"a{len(self.arrays)}"
        self.arrays[key] = array
        return f"data[{key!r}]"


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ != "numpy"


def _is_narrow_type(elem_type: int) -> bool:
    return bool(elem_type) and _is_narrow(onnx.helper.tensor_dtype_to_np_dtype(elem_type))
