"""Lines up outputs whose order the spec leaves open, such as those of an unsorted TopK."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from epcheck.oracle.expected import ExpectedOutput


def in_wanted_order(
    outputs: Mapping[str, Any], answer: Mapping[str, ExpectedOutput]
) -> dict[str, Any]:
    """Rearranges each unordered output into the order that it has in `answer`.

    TopK's values are sorted by its indices where possible, so a wrong pairing still shows.
    """
    arranged = dict(outputs)
    for name, expected in answer.items():
        if expected.unordered is None or expected.doubt:
            continue
        axis, key = expected.unordered
        if key not in outputs or answer[key].value is None:
            key = name
        if any(np.shape(outputs.get(n, ())) != expected.value.shape for n in (name, key)):
            continue
        ranks = np.argsort(np.argsort(answer[key].value, axis, kind="stable"), axis)
        order = np.take_along_axis(np.argsort(outputs[key], axis, kind="stable"), ranks, axis)
        arranged[name] = np.take_along_axis(outputs[name], order, axis)
    return arranged
