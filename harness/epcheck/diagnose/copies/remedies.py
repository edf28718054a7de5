"""Tries the model at the opset or in the type that the provider has a kernel for."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import onnx

from epcheck.corpus.graph import type_name
from epcheck.diagnose.copies import variants
from epcheck.diagnose.copies.sessions import Files, RefusedError, Sessions
from epcheck.records.copies import Cause, Remedy
from epcheck.records.messages import CPU

_MOST_TRIES = 3
_Change = Callable[[onnx.ModelProto], tuple[str, onnx.ModelProto]]


def changes_for(causes: Sequence[Cause]) -> list[_Change]:
    """For the worst causes, which come first."""
    changes: dict[object, _Change] = {}
    for cause in causes:
        if cause.other_opset:
            changes.setdefault(cause.other_opset, partial(_to_opset, cause.other_opset))
        if (swap := cause.other_dtype) and variants.stands_in_for(*swap):
            ops = {each.op or "" for each in causes if each.other_dtype == swap}
            changes.setdefault(swap, partial(_to_type, ops, *swap))
    return list(changes.values())[:_MOST_TRIES]


def attempt(changes: Sequence[_Change], files: Files, sessions: Sessions) -> Iterator[Remedy]:
    """Nothing is said of a change that gives no model that loads."""
    for change in changes:
        text, proto = change(files.whole())
        try:
            copies = sessions.copies(files.write(proto))
        except RefusedError:
            continue
        # A model that has gone to the CPU altogether has no copies either.
        if copies and copies.log.placed.keys() - {CPU}:
            yield Remedy(text, copies)


def _to_opset(opset: int, proto: onnx.ModelProto) -> tuple[str, onnx.ModelProto]:
    changed, converted = variants.at_opset(proto, opset)
    return f"opset {opset}" + ("" if converted else " (relabelled, not converted)"), changed


def _to_type(
    ops: set[str], old: int, new: int, proto: onnx.ModelProto
) -> tuple[str, onnx.ModelProto]:
    text = f"{type_name(new)} for {type_name(old)}"
    # Shapes and axes are int64 by definition, and float is what the other nodes need.
    if old in (onnx.TensorProto.INT64, onnx.TensorProto.FLOAT):
        return f"{text} in {', '.join(sorted(ops))}", variants.with_casts(proto, ops, old, new)
    return f"{text} throughout", variants.retyped(proto, old, new)
