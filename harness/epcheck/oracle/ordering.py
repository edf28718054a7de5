"""Outputs whose order the spec leaves open are compared sorted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.oracle.expected import ExpectedOutput


def in_wanted_order(
    outputs: Mapping[str, Any], answer: Mapping[str, ExpectedOutput]
) -> dict[str, Any]:
    """Rearrange `outputs` into the order of `answer`. Values stay with their indices."""
    arranged = dict(outputs)
    for name, wanted in answer.items():
        if wanted.unordered is None or wanted.doubt:
            continue
        axis, key = wanted.unordered
        key = key if key in outputs and answer[key].value is not None else name
        if any(np.shape(outputs.get(each, ())) != wanted.value.shape for each in (name, key)):
            continue
        ranks = np.argsort(np.argsort(answer[key].value, axis, kind="stable"), axis)
        order = np.take_along_axis(np.argsort(outputs[key], axis, kind="stable"), ranks, axis)
        arranged[name] = np.take_along_axis(outputs[name], order, axis)
    return arranged


def sorted_by_value_if_unstable(answer: Mapping[str, ExpectedOutput]) -> dict[str, ExpectedOutput]:
    """Where rounding decides which elements are chosen, their indices can't pair them up."""
    settled = dict(answer)
    for name, wanted in answer.items():
        if wanted.unordered:
            allowed = answer[wanted.unordered[1]].allowed
            if allowed is not None and allowed.any() and wanted.unordered[1] != name:
                settled[name] = replace(wanted, unordered=(wanted.unordered[0], name))
    return settled
