"""Compares what two results counted: copies, builds, and the nodes left to the CPU."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile

from epcheck.checks.memcpy.identity import copies_in, replacement
from epcheck.lines import counted
from epcheck.records.changes import Change, ChangeKind
from epcheck.records.messages import CPU
from epcheck.records.results import Result
from epcheck.results.compare.pairing import Pair
from epcheck.results.compare.verdicts import between

_RAN = ("pass", "fail")
_OTHER_SHAPES = "Builds were compared only up to the first shape that differs ({n} of the results)."
_UNCOUNTED = "not counted"


def compare(pairs: Iterable[Pair], skipped: Counter[str]) -> Iterator[Change]:
    """Yields the changes in each pair's counts, and counts in `skipped` what was not compared."""
    placed: set[tuple[str, str | None]] = set()
    for old, new in pairs:
        if old.status not in _RAN or new.status not in _RAN:
            continue
        yield from _copies(old, new)
        yield from _builds(old, new, skipped)
        # Each of a model's checks sees the same placement.
        if (new.case, new.target) not in placed and (change := _placement(old, new)):
            placed.add((new.case, new.target))
            yield change


def same_shapes(old: Result, new: Result) -> bool:
    """True if two `rebuilds` results ran the same shapes, or one doesn't give its shapes."""
    before, after = _shapes(old), _shapes(new)
    return before == after or not (before and after)


def _shapes(result: Result) -> list[dict[str, object]]:
    """The size of each symbolic dimension, run by run."""
    dims = result.metrics.get("dims") or {}
    if not all(isinstance(sizes, list) for sizes in dims.values()):
        return []  # `memcpy` has one size for each
    return [dict(zip(dims, sizes, strict=True)) for sizes in zip(*dims.values(), strict=False)]


def _copies(old: Result, new: Result) -> Iterator[Change]:
    before, after = _copy_counts(old), _copy_counts(new)
    words = [counted(sum(counts), "copy", "copies") for counts in (before, after)]
    replaced = None
    if 0 < sum(after) <= sum(before):
        replaced = replacement(copies_in(old.metrics), copies_in(new.metrics))
    if before and not after and new.status == "pass":
        yield between(old, new, "lost_coverage", words[0], _UNCOUNTED)
    elif replaced:
        yield between(old, new, "replaced_copies", words[0], words[1], replaced)
    elif before and after and sum(before) != sum(after):
        kind: ChangeKind = "more_copies" if sum(after) > sum(before) else "fewer_copies"
        detail = f"to the host {before[0]}, then {after[0]}; from it {before[1]}, then {after[1]}"
        yield between(old, new, kind, words[0], words[1], detail)


def _builds(old: Result, new: Result, skipped: Counter[str]) -> Iterator[Change]:
    before, after = old.metrics.get("builds"), new.metrics.get("builds")
    if before and not after and new.status == "pass":
        yield between(old, new, "lost_coverage", counted(sum(before), "build"), _UNCOUNTED)
    if not (before and after):
        return
    if not same_shapes(old, new):
        skipped[_OTHER_SHAPES] += 1
        runs = zip(_shapes(old), _shapes(new), strict=False)
        alike = len(list(takewhile(lambda pair: pair[0] == pair[1], runs)))
        before, after = before[: 1 + alike], after[: 1 + alike]  # the session's creation is first
    if sum(before) != sum(after):
        kind: ChangeKind = "more_builds" if sum(after) > sum(before) else "fewer_builds"
        words = [counted(sum(counts), "build") for counts in (before, after)]
        yield between(old, new, kind, words[0], words[1], f"{before}, then {after}")


def _placement(old: Result, new: Result) -> Change | None:
    """The change in the nodes left to the CPU. A provider's own count also falls by fusing."""
    before, after = _left_to_cpu(old), _left_to_cpu(new)
    if before is None or after is None or before == after:
        return None
    kind: ChangeKind = "lost_coverage" if after > before else "gained_coverage"
    words = [f"{counted(count, 'node')} on the CPU" for count in (before, after)]
    was, now = (Counter[str](result.metrics.get("cpu_ops")) for result in (old, new))
    moved = ", ".join(now - was if after > before else was - now)
    return between(old, new, kind, words[0], words[1], moved)


def _left_to_cpu(result: Result) -> int | None:
    """The number of nodes on the CPU, or None if no other provider had any."""
    nodes: dict[str, int] = result.metrics.get("nodes") or {}
    return nodes.get(CPU, 0) if nodes.keys() - {CPU} else None


def _copy_counts(result: Result) -> list[int]:
    """The copies to the host and from it. Empty unless both were counted."""
    to_host, from_host = result.metrics.get("to_host"), result.metrics.get("from_host")
    return [] if to_host is None or from_host is None else [to_host, from_host]
