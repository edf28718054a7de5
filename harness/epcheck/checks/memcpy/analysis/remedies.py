"""Tries to remove Memcpy nodes, by changing the model to an opset or a type that has kernels."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import onnx

from epcheck.checks.memcpy.analysis import variants
from epcheck.checks.memcpy.analysis.sessions import NoSessionError, ProbeFiles, ProbeSessions
from epcheck.checks.memcpy.judge import by_cause
from epcheck.model import native
from epcheck.model.graph import type_name
from epcheck.records.copies import Cause, CopyReport, Remedy
from epcheck.records.messages import CPU

_Versions = Iterator[tuple[str, onnx.ModelProto]]
"""The ways to make one change to a model, the simplest first, each with its description."""
_Change = Callable[[onnx.ModelProto], _Versions]

_MAX_CHANGES, _MAX_ERROR_LENGTH = 3, 200
_NEVER_REPLACED_THROUGHOUT = (onnx.TensorProto.INT64, onnx.TensorProto.FLOAT)
"""Shapes and axes are int64 by definition, and float is what the other nodes need."""
_SCRATCH_FILE = re.compile(r"Load model from .*? failed:")


def add_remedies(
    report: CopyReport, files: ProbeFiles, sessions: ProbeSessions, may_build: bool
) -> CopyReport:
    """Adds to the report the copies after each promising change, or why they are not known.

    Nothing is tried if `may_build` says that a new session could build engines.
    """
    changes = _promising_changes([group[0].cause for group in by_cause(report.copies)])
    if changes and (may_build or not files.editable):
        why = "it could build engines" if may_build else "the model is too large to rewrite"
        return replace(report, gaps=(*report.gaps, f"no other opset or type was tried: {why}"))
    outcomes = [_try_change(change, files, sessions) for change in changes]
    remedies = tuple(outcome for outcome in outcomes if isinstance(outcome, Remedy))
    gaps = tuple(outcome for outcome in outcomes if isinstance(outcome, str))
    return replace(report, remedies=remedies, gaps=report.gaps + gaps)


def _promising_changes(causes: Sequence[Cause]) -> list[_Change]:
    """The few changes that address the worst causes, which come first in `causes`."""
    changes: dict[object, _Change] = {}
    for cause in causes:
        if cause.other_opset:
            changes.setdefault(cause.other_opset, partial(_to_opset, cause.other_opset))
        if (swap := cause.other_dtype) and variants.can_replace(*swap):
            ops = {other.op or "" for other in causes if other.other_dtype == swap} - {"Cast"}
            if ops or swap[0] not in _NEVER_REPLACED_THROUGHOUT:
                changes.setdefault(swap, partial(_to_type, ops, *swap))
    return list(changes.values())[:_MAX_CHANGES]


def _try_change(change: _Change, files: ProbeFiles, sessions: ProbeSessions) -> Remedy | str:
    """The copies of the first changed model that loads on the device, or why none did."""
    why_not = ""
    # Neither ONNX's converter nor a change of type reaches into a model's own functions.
    for text, proto in change(native.inline_functions(files.load_with_weights())):
        try:
            copies = sessions.copies(files.write(proto))
        except NoSessionError as error:
            reason = _SCRATCH_FILE.sub("", str(error))[:_MAX_ERROR_LENGTH]
            why_not = f"with {text}, the model doesn't load: {reason}"
            continue
        # A model that has gone to the CPU altogether has no copies either.
        if copies and copies.log.placed.keys() - {CPU}:
            return Remedy(text, copies)
        why_not = f"with {text}, the log shows no node on the device"
    return why_not


def _to_opset(opset: int, proto: onnx.ModelProto) -> _Versions:
    changed, converted = variants.at_opset(proto, opset)
    yield f"opset {opset}" if converted else f"opset {opset} (relabelled, not converted)", changed


def _to_type(ops: set[str], old: int, new: int, proto: onnx.ModelProto) -> _Versions:
    """Replaces the element type in the whole model, and then only around the nodes of `ops`."""
    text = f"{type_name(new)} for {type_name(old)}"
    if old not in _NEVER_REPLACED_THROUGHOUT:
        yield f"{text} throughout", variants.retyped(proto, old, new)
    if ops:
        yield f"{text} in {', '.join(sorted(ops))}", variants.with_casts(proto, ops, old, new)
