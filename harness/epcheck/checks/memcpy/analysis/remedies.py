"""Tries the model at the opset or in the type that the provider has a kernel for."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import onnx

from epcheck.checks.memcpy.analysis import variants
from epcheck.checks.memcpy.analysis.sessions import NoSessionError, ProbeFiles, ProbeSessions
from epcheck.model import native
from epcheck.model.graph import type_name
from epcheck.records.copies import Cause, Remedy
from epcheck.records.messages import CPU

_MOST_TRIES, _MOST_CHARACTERS = 3, 200
_HAS_TO_STAY = (onnx.TensorProto.INT64, onnx.TensorProto.FLOAT)
"""Shapes and axes are int64 by definition, and float is what the other nodes need."""
_Change = Callable[[onnx.ModelProto], Iterator[tuple[str, onnx.ModelProto]]]
"""Gives the ways to make one change, the simplest first, each with its description."""
_FILE = re.compile(r"Load model from .*? failed:")


def changes_for(causes: Sequence[Cause]) -> list[_Change]:
    """For the worst causes, which come first."""
    changes: dict[object, _Change] = {}
    for cause in causes:
        if cause.other_opset:
            changes.setdefault(cause.other_opset, partial(_to_opset, cause.other_opset))
        if (swap := cause.other_dtype) and variants.stands_in_for(*swap):
            ops = {each.op or "" for each in causes if each.other_dtype == swap} - {"Cast"}
            if ops or swap[0] not in _HAS_TO_STAY:
                changes.setdefault(swap, partial(_to_type, ops, *swap))
    return list(changes.values())[:_MOST_TRIES]


def attempt(change: _Change, files: ProbeFiles, sessions: ProbeSessions) -> Remedy | str:
    """The copies of the changed model, or why there is no count."""
    why_not = ""
    # Neither ONNX's converter nor a change of type reaches into a model's own functions.
    for text, proto in change(native.inline_functions(files.whole())):
        try:
            copies = sessions.copies(files.write(proto))
        except NoSessionError as error:
            reason = _FILE.sub("", str(error))[:_MOST_CHARACTERS]
            why_not = f"with {text}, the model doesn't load: {reason}"
            continue
        # A model that has gone to the CPU altogether has no copies either.
        if copies and copies.log.placed.keys() - {CPU}:
            return Remedy(text, copies)
        why_not = f"with {text}, the log shows no node on the device"
    return why_not


def _to_opset(opset: int, proto: onnx.ModelProto) -> Iterator[tuple[str, onnx.ModelProto]]:
    changed, converted = variants.at_opset(proto, opset)
    yield f"opset {opset}" + ("" if converted else " (relabelled, not converted)"), changed


def _to_type(
    ops: set[str], old: int, new: int, proto: onnx.ModelProto
) -> Iterator[tuple[str, onnx.ModelProto]]:
    text = f"{type_name(new)} for {type_name(old)}"
    if old not in _HAS_TO_STAY:
        yield f"{text} throughout", variants.retyped(proto, old, new)
    if ops:
        yield f"{text} in {', '.join(sorted(ops))}", variants.with_casts(proto, ops, old, new)
