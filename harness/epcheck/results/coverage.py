"""What a run showed of each operator, by opset and element type. See docs/results.md."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from epcheck.records.messages import CPU
from epcheck.records.results import Result

STATES = ("passed", "placed", "partly placed", "fallback", "failed", "unsupported", "untested")

_Places = dict[str, str | None]
"""By cell, such as "Add 14 float"."""


def of(results: Iterable[Result]) -> dict[str, Any]:
    """By target. It is drawn from the results alone, so merged runs can have it too."""
    by_target: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.target and (result.check == "parity" or result.dry) and _places(result):
            by_target[result.target].append(result)
    return {target: _of_target(own) for target, own in sorted(by_target.items())}


def _of_target(results: Sequence[Result]) -> dict[str, Any]:
    seen: dict[str, set[str]] = defaultdict(set)
    for result in results:
        for cell, place in _places(result).items():
            seen[cell].update(_evidence(result, cell, place))
    failed, unattributed = _failed_cells(results, seen)
    table: dict[str, dict[int, dict[str, str]]] = {}
    for cell, evidence in seen.items():
        name, opset, dtype = cell.rsplit(" ", 2)
        if name not in table:
            versions = _defined().get(name, {})
            table[name] = {n: dict.fromkeys(types, "untested") for n, types in versions.items()}
        state = "failed" if cell in failed else _state(evidence)
        table[name].setdefault(int(opset), {})[dtype] = state
    counts = Counter(s for rows in table.values() for row in rows.values() for s in row.values())
    unused = sorted(_defined().keys() - table.keys())
    counts["untested"] += sum(len(types) for name in unused for types in _defined()[name].values())
    return {
        "totals": {state: counts[state] for state in STATES},
        **_by_onnx_rule(results),
        "unattributed_failures": unattributed,
        "untested_operators": unused,
        "operators": {
            name: {str(opset): dict(sorted(row.items())) for opset, row in sorted(rows.items())}
            for name, rows in sorted(table.items())
        },
    }


def _places(result: Result) -> _Places:
    """A user's test may record anything under this name."""
    places = result.metrics.get("operators")
    if not isinstance(places, dict):
        return {}
    return {cell: place for cell, place in places.items() if _is_cell(cell)}


@functools.lru_cache(1 << 14)
def _is_cell(text: str) -> bool:
    parts = text.rsplit(" ", 2)
    return len(parts) == 3 and parts[1].isdecimal()


def _name(cell: str) -> str:
    return cell.rsplit(" ", 2)[0]


def _subjects(result: Result) -> list[str]:
    cells, named = list(_places(result)), result.metrics.get("subjects") or ()
    return cells if len(cells) == 1 else [cell for cell in cells if _name(cell) in named]


def _evidence(result: Result, cell: str, place: str | None) -> tuple[str, ...]:
    sound = () if result.status == "fail" or place is None else ("sound",)
    if place == "cpu":
        return ("cpu", *sound)
    if result.status == "unsupported" or (place is None and result.blame == "runtime"):
        return ("refused",) if cell in _subjects(result) else ()
    if place not in ("provider", "split") or not (sound or result.dry):
        return sound
    if place == "split":
        # Placement is known by operator alone, and the CPU's share may be all of another type.
        alone = sum(_name(other) == _name(cell) for other in _places(result)) == 1
        return ("taken", "cpu", *sound) if alone else ("mixed", *sound)
    return ("right" if result.status == "pass" and not result.dry else "taken", *sound)


def _state(evidence: set[str]) -> str:
    if "cpu" in evidence:
        return "partly placed" if evidence & {"right", "taken"} else "fallback"
    states = {
        "right": "passed",
        "taken": "placed",
        "mixed": "partly placed",
        "refused": "unsupported",
    }
    return next((state for sign, state in states.items() if sign in evidence), "untested")


def _failed_cells(
    results: Sequence[Result], seen: dict[str, set[str]]
) -> tuple[set[str], list[str]]:
    """Also the failed cases that point at no cell."""
    failures = [r for r in results if _is_the_targets_failure(r)]
    by_subject = {cell for result in failures for cell in _subjects(result)}
    failed, unattributed = set(by_subject), set()
    for result in (result for result in failures if not _subjects(result)):
        places = _places(result)
        ran = [cell for cell, place in places.items() if place not in ("cpu", "gone")]
        suspects = [cell for cell in ran if "sound" not in seen[cell]]
        singled_out = len(suspects) == 1 and places[suspects[0]] is not None
        if suspects and (suspects == ran or singled_out):
            failed.update(suspects)
        else:
            unattributed.add(result.case)
    return failed, sorted(unattributed)


def _is_the_targets_failure(result: Result) -> bool:
    if result.status != "fail" or result.kind in ("budget", "invariant") or result.blame == "model":
        return False
    places = set(_places(result).values())
    if "cpu" in places or result.blame == "runtime":
        return not places.isdisjoint(("provider", "split"))
    return True


def _by_onnx_rule(results: Sequence[Result]) -> dict[str, Any]:
    judged = [result for result in results if "onnx_rule" in result.metrics]
    passed = [result for result in judged if result.metrics["onnx_rule"]]
    as_written = [result for result in passed if "lowered" not in result.metrics]
    totals = {
        "cases": len(judged),
        "passed_as_written": len(as_written),
        "of_which_fallback": sum(not _took_a_node(result) for result in as_written),
        "lowered": sum("lowered" in result.metrics for result in judged),
        "passed_lowered": len(passed) - len(as_written),
    }
    return {"onnx_rule": totals} if judged else {}


def _took_a_node(result: Result) -> bool:
    """Its operators may all have been fused into others, so their places don't tell."""
    nodes = result.metrics.get("nodes") or {}
    return any(name != CPU for name in nodes) or "provider" in _places(result).values()


@functools.cache
def _defined() -> dict[str, dict[int, tuple[str, ...]]]:
    """The element types of each version of each operator in the installed onnx."""
    import onnx

    from epcheck.model.operators import qualified, signature_of

    defined: dict[str, dict[int, tuple[str, ...]]] = defaultdict(dict)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.deprecated and (schema.domain or "ai.onnx").startswith("ai.onnx"):
            known = signature_of(schema)
            defined[qualified(schema.name, schema.domain)][known.since] = known.allowed[known.main]
    return dict(defined)
