"""Computes what a run showed of each operator, by opset and element type. See docs/results.md.

A *cell* is one operator at one opset and type, such as "Add 14 float". A result's `operators`
metric gives each cell's *place*: "provider", "cpu", "split" between the two, "gone" if it was
optimized away, or None if unknown. `by_type` sums up the cells of all opsets in one *outcome*.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from epcheck.records.messages import CPU
from epcheck.records.results import Result

STATES = ("passed", "placed", "partly placed", "fallback", "failed", "unsupported", "untested")
OUTCOMES = ("wrong", "right", "declined", "untested")
"""An operator has, for each type, the first of these that some opset shows."""
TAKEN = frozenset(("wrong", "right"))

# In other checks, a broken budget or invariant is a fault of a kernel: a leak, a changed input.
_CHECKS_OF_WHOLE_MODELS = ("parity", "memcpy", "rebuilds", "latency", "custom")
_STATE_BY_EVIDENCE = {
    "right": "passed",
    "taken": "placed",
    "mixed": "partly placed",
    "refused": "unsupported",
}


def of(results: Iterable[Result]) -> dict[str, Any]:
    """The `coverage` of results.json, by target. It needs only results, so merges have it too."""
    by_target: dict[str, list[Result]] = defaultdict(list)
    for result in _with_places_of_their_cases(list(results)):
        shows_places = _places(result) and (result.check != "custom" or result.dry)
        shows_failure = (_places(result) or result.ops) and _is_the_targets_failure(result)
        if result.target and (shows_places or shows_failure):
            by_target[result.target].append(result)
    return {target: _of_target(placed) for target, placed in sorted(by_target.items())}


def _with_places_of_their_cases(results: Sequence[Result]) -> Iterator[Result]:
    """Yields the results. A failure that knows no place takes those from its case's parity."""
    parity = {(each.case, each.target): each for each in results if each.check == "parity"}
    for result in results:
        if result.status == "fail" and not any(_places(result).values()):
            other = parity.get((result.case, result.target), result)
            if _places(other):
                known = {k: v for k, v in other.metrics.items() if k in ("operators", "subjects")}
                result = replace(result, metrics=result.metrics | known)
        yield result


def _of_target(results: Sequence[Result]) -> dict[str, Any]:
    evidence_by_cell: dict[str, set[str]] = defaultdict(set)
    for result in results:
        places = _places(result)
        cells_by_operator = Counter(map(_operator, places))
        for cell, place in places.items():
            alone = cells_by_operator[_operator(cell)] == 1
            evidence_by_cell[cell].update(_evidence(result, cell, place, alone))
    failed, unattributed = _failed_cells(results, evidence_by_cell)
    table: dict[str, dict[int, dict[str, str]]] = {}
    outcomes: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for cell, evidence in evidence_by_cell.items():
        name, opset, dtype = cell.rsplit(" ", 2)
        if name not in table:
            versions = _defined_cells().get(name, {})
            table[name] = {n: dict.fromkeys(types, "untested") for n, types in versions.items()}
        state = "failed" if cell in failed else _state(evidence)
        table[name].setdefault(int(opset), {})[dtype] = state
        outcomes[name][dtype].add("wrong" if cell in failed else _outcome(evidence))
    counts = Counter(s for rows in table.values() for row in rows.values() for s in row.values())
    unused = sorted(_defined_cells().keys() - table.keys())
    suspects = _suspects(unattributed)
    counts["untested"] += sum(
        len(types) for name in unused for types in _defined_cells()[name].values()
    )
    return {
        "totals": {state: counts[state] for state in STATES},
        **_onnx_rule_totals(results),
        "unattributed_failures": sorted({result.case for result in unattributed}),
        "suspects": suspects,
        "untested_operators": [name for name in unused if name not in suspects],
        "by_type": {name: _by_type(name, seen) for name, seen in sorted(outcomes.items())},
        "operators": {
            name: {str(opset): dict(sorted(row.items())) for opset, row in sorted(rows.items())}
            for name, rows in sorted(table.items())
        },
    }


def _by_type(name: str, seen: Mapping[str, set[str]]) -> dict[str, str]:
    """An operator's outcome for each type that it allows, or that a case used."""
    types = {dtype for types in _defined_cells().get(name, {}).values() for dtype in types}
    return {
        dtype: min(seen.get(dtype) or {"untested"}, key=OUTCOMES.index)
        for dtype in sorted(types | seen.keys())
    }


def _outcome(evidence: set[str]) -> str:
    """The outcome of a cell that has not failed. Taken but never shown right is untested."""
    if "right" in evidence:
        return "right"
    declined = evidence & {"cpu", "refused"} and "taken" not in evidence
    return "declined" if declined else "untested"


def _places(result: Result) -> dict[str, str | None]:
    """The place of each of a result's cells."""
    places = result.metrics.get("operators") or {}
    return {cell: place for cell, place in places.items() if _is_cell(cell)}


@functools.lru_cache(1 << 14)
def _is_cell(text: str) -> bool:
    parts = text.rsplit(" ", 2)
    return len(parts) == 3 and parts[1].isdecimal() and len(parts[1]) < 10


def _operator(cell: str) -> str:
    return cell.rsplit(" ", 2)[0]


def _subjects(result: Result) -> list[str]:
    """The cells that a case is about: its only cell, or those of the operators that it names."""
    cells, named = list(_places(result)), result.metrics.get("subjects") or ()
    return cells if len(cells) == 1 else [cell for cell in cells if _operator(cell) in named]


def _evidence(result: Result, cell: str, place: str | None, alone: bool) -> tuple[str, ...]:
    """What one result shows of a cell, which is `alone` if the result has no other of its operator.

    - "right": the provider ran it in a pass on a real driver.
    - "taken": the provider took it, but its outputs were not shown to be right.
    - "shared": the provider took some of its nodes, or a part of its function body.
    - "cpu": the CPU ran it.
    - "mixed": the CPU ran some nodes of its operator, perhaps of another type.
    - "refused": the model could not be loaded because of it.
    - "sound": it was part of a case that didn't fail.
    """
    unjudged = result.metrics.get("unjudged")
    sound = () if result.status == "fail" or unjudged or place is None else ("sound",)
    if place == "cpu":
        return ("cpu", *sound)
    if result.ort_fault:
        return ()
    if result.status == "unsupported" or (place is None and result.blame == "runtime"):
        return ("refused",) if cell in _subjects(result) else ()
    if place not in ("provider", "split") or not (sound or result.dry):
        return sound
    # Placement is known by operator alone, and not for each of its types.
    if place == "split":
        return ("shared", "cpu", *sound) if alone else ("mixed", *sound)
    if cell.endswith(" int64") and not alone:
        return sound  # this is likely arithmetic on shapes, which was folded
    return ("right" if result.status == "pass" and not result.dry else "taken", *sound)


def _state(evidence: set[str]) -> str:
    """The state of a cell that has not failed."""
    if "cpu" in evidence:
        return "partly placed" if evidence & {"right", "taken", "shared"} else "fallback"
    for sign, state in _STATE_BY_EVIDENCE.items():
        if sign in evidence:
            return state
    return "untested"


def _failed_cells(
    results: Sequence[Result], evidence: dict[str, set[str]]
) -> tuple[set[str], list[Result]]:
    """Returns the cells that the failures point at, and the failures that point at none.

    A failure points at the operators that it was traced to, or else at its subjects. Without
    either, it points at all its cells if none is sound, or at the only one that isn't.
    """
    failures = [r for r in results if _is_the_targets_failure(r)]
    failed, unattributed = set(), []
    for result in failures:
        places = _places(result)
        ran = [cell for cell, place in places.items() if place not in ("cpu", "gone")]
        wrong_ops = result.metrics.get("wrong_ops") or ()
        traced = [cell for cell in ran if _operator(cell) in wrong_ops]
        if suspects := traced or [cell for cell in _subjects(result) if cell in ran]:
            failed.update(suspects)
            continue
        unproven = [cell for cell in ran if "sound" not in evidence[cell]]
        singled_out = len(unproven) == 1 and places[unproven[0]] is not None
        if unproven and (unproven == ran or singled_out):
            failed.update(unproven)
        else:
            unattributed.append(result)
    return failed, unattributed


def _suspects(failures: Iterable[Result]) -> dict[str, list[str]]:
    """The cases of `failures`, by each of their operators that the provider may have run."""
    cases: dict[str, set[str]] = defaultdict(set)
    for result in failures:
        if places := _places(result):
            names = [_operator(c) for c, place in places.items() if place not in ("cpu", "gone")]
        else:
            on_cpu = result.metrics.get("cpu_ops") or ()
            names = [_with_domain(op_type) for op_type in result.ops if op_type not in on_cpu]
        for name in names:
            cases[name].add(result.case)
    return {name: sorted(cases[name]) for name in sorted(cases)}


def _with_domain(op_type: str) -> str:
    """An operator's name in the coverage. A result's `ops` have no domains."""
    if op_type in _defined_cells():
        return op_type
    return next((name for name in _defined_cells() if name.endswith(f".{op_type}")), op_type)


def _is_the_targets_failure(result: Result) -> bool:
    if result.status != "fail" or result.ort_fault or result.blame == "model":
        return False
    # `observed` is the status of a fallback that fails only because more was expected.
    about_whole_model = result.check in _CHECKS_OF_WHOLE_MODELS or "observed" in result.metrics
    if result.kind in ("budget", "invariant") and about_whole_model:
        return False
    places = set(_places(result).values())
    if "cpu" in places or result.blame == "runtime":
        return not places.isdisjoint(("provider", "split"))
    return True


def _onnx_rule_totals(results: Sequence[Result]) -> dict[str, Any]:
    """Counts the node tests that pass by ONNX's own tolerances, if the results have any."""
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
    """True if the provider ran a node. Its operators' places don't show that if all were fused."""
    nodes = result.metrics.get("nodes") or {}
    return any(name != CPU for name in nodes) or "provider" in _places(result).values()


@functools.cache
def _defined_cells() -> dict[str, dict[int, tuple[str, ...]]]:
    """The element types of each version of ONNX's operators, and of the known contrib ones."""
    import onnx

    from epcheck.model.contrib_schemas import all_contrib_schemas
    from epcheck.model.operators import qualified, signature_of

    defined: dict[str, dict[int, tuple[str, ...]]] = defaultdict(dict)
    standard = [
        schema
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.deprecated and (schema.domain or "ai.onnx").startswith("ai.onnx")
    ]
    for schema in *standard, *all_contrib_schemas():
        known = signature_of(schema)
        defined[qualified(schema.name, schema.domain)][known.since] = known.allowed[known.main]
    return dict(defined)
