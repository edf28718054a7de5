"""Decides whether stored values may be matched to a model by position, against their own names.

Exporters often name test data otherwise than the graph does, as in `data_0`. ONNX's own runner goes
by the files' numbers alone. That is done here too, unless a name speaks for another order.
"""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from epcheck.errors import InputError
from epcheck.model.types import TensorSpec

CURE = "give each tensor the model's name for it"
_LEAST_SIMILARITY = 0.7


class StoredValue(NamedTuple):
    """A file of a data set, and the model's input or output that it is taken for."""

    path: Path
    name: str
    """The name inside the file, which may be empty."""
    spec: TensorSpec
    value: Any

    @property
    def is_renamed(self) -> bool:
        return self.name not in ("", self.spec.name)


def check_order(stored: Sequence[StoredValue], role: str, specs: Sequence[TensorSpec]) -> bool:
    """Refuses renamed values if their order is likely wrong. Returns True if it could be wrong.

    `role` is "input" or "output", and `specs` are the model's, in order.
    """
    named = {each.spec.name for each in stored if each.name == each.spec.name}
    could_be_wrong = False
    for each in stored:
        if not each.is_renamed:
            continue
        problem = f"{each.path}: holds {each.name!r}, which is no {role} of the model"
        for other in stored:
            if other.path.stem != f"{role}_{specs.index(other.spec)}":
                raise InputError(f"{problem}, and {other.path.name} is out of order; {CURE}")
        fitting = [spec.name for spec in specs if spec.name not in named and _fits(each, spec)]
        rivals = [name for name in fitting if name != each.spec.name]
        for rival in rivals:
            similarity = _similarity(each.name, rival)
            if similarity > max(_LEAST_SIMILARITY, _similarity(each.name, each.spec.name)):
                raise InputError(
                    f"{problem}. Its number says {each.spec.name!r}, "
                    f"but its name is like {rival!r}; {CURE}"
                )
        could_be_wrong |= bool(rivals)
    return could_be_wrong


def _fits(stored: StoredValue, spec: TensorSpec) -> bool:
    """True if the value would be accepted for `spec` too."""
    if (spec.elem_type, spec.containers) != (stored.spec.elem_type, stored.spec.containers):
        return False
    return not isinstance(stored.value, np.ndarray) or spec.admits(stored.value.shape)


def _similarity(name: str, model_name: str) -> float:
    # TensorFlow adds the number of a node's output to its name.
    first, second = (each.lower().removesuffix(":0") for each in (name, model_name))
    return difflib.SequenceMatcher(None, first, second).ratio()
