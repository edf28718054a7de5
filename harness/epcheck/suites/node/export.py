"""Generates ONNX's node tests, and writes them to standard output as one message.

It runs in a process of its own: ONNX's generators take seconds, reseed numpy, and keep every case.
"""

import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import astuple
from typing import Any

import numpy as np
import onnx

from epcheck.loading.node_settings import settings_of
from epcheck.model.graph import graph_inputs, op_types, spec_of
from epcheck.model.operators import operators, qualified
from epcheck.model.opsets import stamp_of
from epcheck.model.types import TensorSpec
from epcheck.worker import wire


def main() -> None:
    """Writes a message that maps each test's name to its encoded entry."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as out:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a generator may print
        entries = {case.name: b"".join(wire.encode(_entry(case))) for case in _collect_tests()}
        wire.send(out, wire.encode(entries))


def _collect_tests() -> list[Any]:
    """Runs ONNX's generators, and returns their test cases sorted by name."""
    from onnx.backend.test.case.node import collect_testcases

    warnings.simplefilter("ignore")
    # Some generators return uninitialized memory. ONNX seeds the random ones itself.
    vars(np).update(empty=np.zeros, empty_like=np.zeros_like)
    return sorted(collect_testcases(None), key=lambda case: case.name)


def _entry(case: Any) -> dict[str, Any]:
    """Describes a test case in plain data, from which a `Model` can be made without parsing."""
    proto: onnx.ModelProto = case.model
    inputs, _ = graph_inputs(proto.graph)
    outputs = [spec_of(value) for value in proto.graph.output]
    nodes = proto.graph.node
    subjects = (qualified(nodes[0].op_type, nodes[0].domain),) if len(nodes) == 1 else ()
    data_sets = [
        [_by_name(inputs, feeds), _by_name(outputs, expected)] for feeds, expected in case.data_sets
    ]
    return {
        "model": proto.SerializeToString(deterministic=True),
        "inputs": [astuple(spec) for spec in inputs],
        "outputs": [astuple(spec) for spec in outputs],
        "ops": op_types(proto),
        "operators": operators(proto),
        "subjects": subjects,
        "settings": settings_of(proto, subjects, data_sets[0][0]),
        "stamp": stamp_of(proto),
        "rule": (case.rtol, case.atol),
        "data_sets": data_sets,
    }


def _by_name(specs: Iterable[TensorSpec], values: Iterable[Any]) -> dict[str, Any]:
    return {spec.name: _to_numpy(value) for spec, value in zip(specs, values, strict=True)}


def _to_numpy(value: Any) -> Any:
    """Converts a tensor to an array, and a sequence to a list of arrays. None stays None."""
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_to_numpy(item) for item in value]
    return None if value is None else np.asarray(value)


if __name__ == "__main__":
    main()
