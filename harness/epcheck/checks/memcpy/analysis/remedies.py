"""Tries to remove Memcpy nodes, by changing the model's opset, types, pads or input shapes."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import onnx

from epcheck.checks.memcpy.analysis import variants
from epcheck.checks.memcpy.analysis.even_pads import with_even_pads
from epcheck.checks.memcpy.analysis.sessions import NoSessionError, ProbeFiles, ProbeSessions
from epcheck.checks.memcpy.judge import by_cause
from epcheck.model import native
from epcheck.model.fixed_shapes import input_shapes, with_fixed_shapes
from epcheck.model.graph import type_name
from epcheck.model.types import Model, Step
from epcheck.records.copies import Cause, Copies, CopyReport, Remedy
from epcheck.records.messages import CPU

_Versions = Iterator[tuple[str, onnx.ModelProto]]
"""The ways to make one change to a model, the simplest first, each with its description."""

_MAX_CHANGES, _MAX_ERROR_LENGTH = 3, 200
_NEVER_REPLACED_THROUGHOUT = onnx.TensorProto.INT64
"""Shapes and axes are int64 by definition."""
_SCRATCH_FILE = re.compile(r"Load model from .*? failed:")


class _Change(NamedTuple):
    """A change to the model, and the causes that it is meant to remove."""

    versions: Callable[[onnx.ModelProto], _Versions]
    causes: Sequence[Cause]


def add_remedies(
    report: CopyReport,
    files: ProbeFiles,
    sessions: ProbeSessions,
    step: Step | None,
    may_build: bool,
) -> CopyReport:
    """Adds to the report the copies after each promising change, or why they are not known.

    Nothing is tried if `may_build` says that a new session could build engines.
    """
    causes = [group[0].cause for group in by_cause(report.copies)]
    changes = _promising_changes(causes, files.model, step)
    if changes and (may_build or not files.editable):
        why = "it could build engines" if may_build else "the model is too large to rewrite"
        return replace(report, gaps=(*report.gaps, f"no change to the model was tried: {why}"))
    outcomes = [_try_change(change, len(report.copies), files, sessions) for change in changes]
    remedies = tuple(outcome for outcome in outcomes if isinstance(outcome, Remedy))
    gaps = tuple(outcome for outcome in outcomes if isinstance(outcome, str))
    return replace(report, remedies=remedies, gaps=report.gaps + gaps)


def _promising_changes(causes: Sequence[Cause], model: Model, step: Step | None) -> list[_Change]:
    """The few changes that address the worst causes, which come first in `causes`."""
    changes: dict[object, _Change] = {}
    for cause in causes:
        if opset := cause.other_opset:
            alike = [other for other in causes if other.other_opset == opset]
            changes[opset] = _Change(partial(_to_opset, opset), alike)
        if (swap := cause.other_dtype) and variants.can_replace(*swap):
            alike = [other for other in causes if other.other_dtype == swap]
            ops = {other.op or "" for other in alike} - {"Cast"}
            if ops or swap[0] != _NEVER_REPLACED_THROUGHOUT:
                changes[swap] = _Change(partial(_to_type, ops, *swap), alike)
        if cause.op == "ConvTranspose" and {"pads", "auto_pad"} & set(cause.obstacles):
            changes["pads"] = _Change(_to_even_pads, [cause])
        if cause.reason == "shape_arithmetic" and step and input_shapes(model, step):
            alike = [other for other in causes if other.reason == cause.reason]
            changes["shapes"] = _Change(partial(_to_fixed_shapes, model, step), alike)
    return list(changes.values())[:_MAX_CHANGES]


def _try_change(
    change: _Change, total: int, files: ProbeFiles, sessions: ProbeSessions
) -> Remedy | str:
    """The copies of the first version of the model that has fewer than `total`, or why none did.

    A version with no fewer counts only if it moved the nodes that it was meant for to the device.
    Otherwise the rewrite fell short, which says nothing about a model that is exported that way.
    """
    why_not, useless = "", None
    # No rewrite reaches into a model's own functions.
    for text, proto in change.versions(native.inline_functions(files.load_with_weights())):
        try:
            copies = sessions.copies(files.write(proto))
        except NoSessionError as error:
            reason = _SCRATCH_FILE.sub("", str(error))[:_MAX_ERROR_LENGTH]
            why_not = f"with {text}, the model doesn't load: {reason}"
            continue
        # A model that has gone to the CPU altogether has no copies either.
        if not (copies and copies.log.placed.keys() - {CPU}):
            why_not = f"with {text}, the log shows no node on the device"
        elif copies.total < total:
            return Remedy(text, copies)
        elif ops := _still_on_cpu(change.causes, copies):
            why_not = (
                f"{text} could not be tried: after epcheck's rewrite, {', '.join(ops)} still ran "
                "on the CPU; export the model that way, and check it"
            )
        else:
            useless = useless or Remedy(text, copies)
    return useless or why_not


def _still_on_cpu(causes: Sequence[Cause], copies: Copies) -> list[str]:
    """The causes' operators that still have a node on the CPU."""
    ops = set()
    for cause in causes:
        # Shape arithmetic may use the same operator, and stays there whatever its opset or type.
        others = () if cause.reason == "shape_arithmetic" else copies.log.kept_on_cpu
        on_cpu = copies.log.placed.get(CPU, ())
        ops |= {op for op, name in on_cpu if op == cause.op and name not in others}
    return sorted(ops)


def _to_opset(opset: int, proto: onnx.ModelProto) -> _Versions:
    changed, converted = variants.at_opset(proto, opset)
    yield f"opset {opset}" if converted else f"opset {opset} (relabelled, not converted)", changed


def _to_type(ops: set[str], old: int, new: int, proto: onnx.ModelProto) -> _Versions:
    """Replaces the element type in the whole model, and then only around the nodes of `ops`."""
    text = f"{type_name(new)} for {type_name(old)}"
    if old != _NEVER_REPLACED_THROUGHOUT:
        yield f"{text} throughout", variants.retyped(proto, old, new)
    if ops:
        yield f"{text} in {', '.join(sorted(ops))}", variants.with_casts(proto, ops, old, new)


def _to_even_pads(proto: onnx.ModelProto) -> _Versions:
    yield "even pads and a Slice in ConvTranspose", with_even_pads(proto)


def _to_fixed_shapes(model: Model, step: Step, proto: onnx.ModelProto) -> _Versions:
    yield "fixed input shapes", with_fixed_shapes(proto, input_shapes(model, step), step.dims)
