"""Records a failure's details in a baseline entry, so that the entry excuses no other failure."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from epcheck.baselines import error_texts
from epcheck.checks.memcpy import identity
from epcheck.checks.verdicts import SEEN_DRY
from epcheck.lines import first_line
from epcheck.records.results import Result
from epcheck.textfiles import CaseName, Strict

NOISE_FACTOR = 4
"""How many times larger an error may be, and on how many times more elements, and still be the
recorded one. Another machine sums in another order."""


# Baselines store what these make of a message, so they must not change.
_PATHS = re.compile(r"\S*[/\\]\S*")
_NUMBERS = re.compile(r"[-+]?[\w.]*\d[\w.+-]*(?:, ?-?\d[\w.]*)*")
_MAX_WORDS = 24
_DECIMAL = re.compile(r"\b(?:\d+\.\d+(?:e[-+]?\d+)?|\d+e[-+]\d+)\b")
_NUMPY_DIFFERENCE = re.compile(r"Max absolute difference[^:]*: (\d+\.?\d*(?:e[-+]\d+)?)")
_Outputs = dict[str, dict[str, int | float]]


class RecordedFailure(Strict):
    """The details of one case's failure. A field that is left out is not compared."""

    case: CaseName
    model: str | None = None
    """A digest of the graph, without the values of its weights."""
    outputs: _Outputs | None = None
    """Each wrong output, with the figures of `metrics.wrong_outputs`."""
    data_sets: list[int] | None = None
    """The stored data sets that had a wrong output, counted from 0."""
    phase: str | None = None
    signal: str | None = None
    error: str | None = None
    """The error's cause, without its numbers and paths."""
    assertion: str | None = None
    """The line of the user's test that failed."""
    largest: float | None = None
    """The largest difference that numpy reports for it, or else its largest decimal number."""
    faults: list[str] | None = None
    """The faults that `outputs` or `state` found, or the declared operators left to the CPU."""
    target: str | None = None
    """The target that had the `copies`."""
    sizes: list[int] | None = None
    """The sizes of the dimensions at which the copies' bytes were worked out."""
    copies: list[identity.CopyGroup] | None = None
    """The copies that were over the budget."""

    @property
    def copy_list(self) -> identity.CopyList | None:
        return identity.CopyList(self.copies, self.sizes or ()) if self.copies else None


def record_of(result: Result) -> RecordedFailure | None:
    """The record of a result, or None if it has no details.

    A budget failure has only its copies: `at_most` bounds its count, also when the model changes.
    """
    if result.kind == "budget":
        return _record_of_copies(result)
    metrics = result.metrics
    values = {"model": metrics.get("graph_digest")}
    if result.status == "fail":
        values["phase"] = metrics.get("phase")
    faults = metrics.get("faults") or metrics.get("declared_ops")
    if result.kind == "mismatch":
        values["outputs"] = metrics.get("wrong_outputs")
        values["data_sets"] = metrics.get("wrong_data_sets")
    if result.kind == "crash":
        values["signal"] = metrics.get("signal") or "none"
    elif result.status == "fail" and faults is not None:
        values["faults"] = faults
    elif result.kind in ("error", "invariant"):
        values["error"] = _without_numbers_and_paths(error_texts.cause_of(result))
    if metrics.get("assertion"):
        values["assertion"] = metrics["assertion"]
        values["largest"] = _largest_number(result.message)
    if not any(values.values()):
        return None
    return RecordedFailure.model_validate({"case": result.case, **values})


def _record_of_copies(result: Result) -> RecordedFailure | None:
    copies = identity.copies_in(result.metrics) if result.check == "memcpy" else None
    if copies is None:
        return None
    sizes, groups = list(copies.sizes) or None, list(copies.groups)
    return RecordedFailure(case=result.case, target=result.target, sizes=sizes, copies=groups)


def replaced_copies(records: Iterable[RecordedFailure], result: Result) -> str | None:
    """Says which of the copies recorded for a budget failure's target gave way to which others."""
    for record in records:
        if record.copies and record.target == result.target and (now := _record_of_copies(result)):
            return identity.replacement(record.copy_list, now.copy_list)
    return None


def _largest_number(message: str) -> float | None:
    numbers = _NUMPY_DIFFERENCE.findall(message) or _DECIMAL.findall(first_line(message))
    return max((min(float(number), sys.float_info.max) for number in numbers), default=None)


def _without_numbers_and_paths(text: str) -> str:
    text = _PATHS.sub("PATH", text.replace(SEEN_DRY, ""))
    return " ".join(_NUMBERS.sub("N", text).split()[-_MAX_WORDS:])


def as_toml(records: Iterable[RecordedFailure]) -> list[dict[str, Any]]:
    """The records as a baseline file has them: sorted by case, without duplicates."""
    unique = {repr(record): record for record in sorted(records, key=lambda r: r.case)}
    return [record.model_dump(exclude_none=True) for record in unique.values()]


def difference(recorded: RecordedFailure, now: RecordedFailure, varies: bool = False) -> str | None:
    """Says how a failure differs from the recorded one, or returns None if it is the same.

    For a failure that `varies`, only the model and the outputs' names count.
    """
    if recorded.model and now.model and recorded.model != now.model:
        return "it was recorded for another model of this name"
    if recorded.outputs and (why := _output_difference(recorded.outputs, now.outputs, varies)):
        return why
    if varies:
        return None
    if recorded.data_sets and (others := set(now.data_sets or ()) - set(recorded.data_sets)):
        return f"data set {min(others)} was not wrong when it was recorded"
    if recorded.faults and (more := set(now.faults or ["another failure"]) - set(recorded.faults)):
        return f"it has {', '.join(sorted(more))} now, which was not recorded"
    if recorded.largest and now.largest and now.largest > NOISE_FACTOR * recorded.largest:
        return f"its assertion had {recorded.largest:g}, and now has {now.largest:g}"
    for field in "phase", "signal", "assertion", "error":
        before, after = getattr(recorded, field), getattr(now, field)
        if before is not None and before != after:
            return f"the recorded {field} is {before!r}, and this one is {after!r}"
    return None


def _output_difference(recorded: _Outputs, now: _Outputs | None, varies: bool) -> str | None:
    if now is None:
        return None if varies else f"the recorded failure is of {', '.join(map(repr, recorded))}"
    for name, figures in now.items():
        if name not in recorded:
            return f"output {name!r} was right when it was recorded"
        if not varies and (growth := _growth(recorded[name], figures)):
            return f"output {name!r} is worse than recorded: {growth}"
    return None


def _growth(recorded: Mapping[str, float], now: Mapping[str, float]) -> str | None:
    """Names the first figure of a wrong output that has grown by more than noise explains."""
    for name, value in now.items():
        before = recorded.get(name, 0)
        # An error that is only too large on average may tip a few elements over.
        least = 1 if name == "elements" else 0
        if value > NOISE_FACTOR * max(before, least):
            return f"{name} {before:g}, now {value:g}"
    return None
