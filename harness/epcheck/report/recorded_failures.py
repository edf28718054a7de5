"""What a baseline entry records of a failure, so that it excuses that failure and no other."""

from collections.abc import Iterable, Mapping
from typing import Any

from epcheck.records.results import Result
from epcheck.report import error_texts
from epcheck.textfiles import CaseName, Strict

NOISE_FACTOR = 4
"""How many times larger an error may be, and on how many times more elements, and still be the
recorded one. Another machine sums in another order."""


class Recorded(Strict):
    """One case's failure. What is left out is not compared."""

    case: CaseName
    model: str | None = None
    """A digest of the graph, without the values of its weights."""
    outputs: dict[str, dict[str, int | float]] | None = None
    """Each wrong output, with the figures of `metrics.wrong_outputs`."""
    phase: str | None = None
    signal: str | None = None
    error: str | None = None
    """The last words of the message, without names and numbers."""


def record_of(result: Result) -> Recorded | None:
    """None where nothing is known, and for a count, which `at_most` bounds as the model changes."""
    if result.kind == "budget":
        return None
    metrics = result.metrics
    values = {"model": metrics.get("graph_digest")}
    if result.status == "fail":
        values["phase"] = metrics.get("phase")
    if result.kind == "mismatch":
        values["outputs"] = metrics.get("wrong_outputs")
        if values["outputs"] is None and isinstance(metrics.get("output"), str):
            values["error"] = f"wrong output {metrics['output']}"
    elif result.kind == "crash":
        values["signal"] = metrics.get("signal") or "none"
    elif result.kind in ("error", "invariant"):
        values["error"] = error_texts.gist(result, frozenset())
    if not any(values.values()):
        return None
    return Recorded.model_validate({"case": result.case, **values})


def written(records: Iterable[Recorded]) -> list[dict[str, Any]]:
    """As a baseline file has them: by case, and each once."""
    unique = {repr(each): each for each in sorted(records, key=lambda record: record.case)}
    return [record.model_dump(exclude_none=True) for record in unique.values()]


def difference(recorded: Recorded, now: Recorded, varies: bool = False) -> str | None:
    """How a failure differs from the recorded one, or None if it is the same.

    Of a failure that `varies`, only the model and the outputs' names count.
    """
    if recorded.model and now.model and recorded.model != now.model:
        return "it was recorded for another model of this name"
    if recorded.outputs is not None:
        if now.outputs is None and not varies:
            return f"the recorded failure is of the outputs {', '.join(recorded.outputs)}"
        for name, figures in (now.outputs or {}).items():
            if name not in recorded.outputs:
                return f"output {name!r} was right when it was recorded"
            if not varies and (growth := _growth(recorded.outputs[name], figures)):
                return f"output {name!r} is worse than recorded: {growth}"
    if varies:
        return None
    for field in "phase", "signal", "error":
        before, after = getattr(recorded, field), getattr(now, field)
        if before is not None and before != after:
            return f"the recorded {field} is {before!r}, and this one is {after!r}"
    return None


def _growth(recorded: Mapping[str, float], now: Mapping[str, float]) -> str | None:
    for name, value in now.items():
        before = recorded.get(name, 0)
        # An error that is only too large on average may tip a few elements over.
        least = 1 if name == "elements" else 0
        if value > NOISE_FACTOR * max(before, least):
            return f"{name} {before:g}, now {value:g}"
    return None
