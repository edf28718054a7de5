"""The type of the caller's evaluator, which stands in for the GPU when an engine runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

Evaluator: TypeAlias = Callable[[dict[str, "NDArray[Any]"]], list["NDArray[Any]"]]
"""From feeds to outputs in graph order."""

CompileModel: TypeAlias = Callable[[bytes], Evaluator]
"""From a serialized ONNX model to its evaluator."""
