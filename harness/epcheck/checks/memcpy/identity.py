"""Tells whether copies were replaced by others, which their count doesn't show.

A copy is known by its direction, operator, reason and size. An export gives tensors and nodes new
names, so those don't count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from epcheck.checks.memcpy.metrics import MemcpyMetrics
from epcheck.textfiles import Strict

_VAGUE_REASONS = ("unknown", "no_kernel", "declined")
"""Another release, or another export, may give a more exact reason for the same copy."""
_MAX_NAMED = 4


class CopyGroup(Strict):
    """Copies that are alike, as a baseline records them. A field that is None isn't known."""

    direction: str
    op: str | None = None
    reason: str | None = None
    bytes: int | None = None
    count: int = 1


class _Copy(NamedTuple):
    direction: str
    op: str | None
    reason: str | None
    bytes: int | None


class CopyList(NamedTuple):
    """A result's copies, and the sizes of the dimensions at which their bytes were worked out."""

    groups: Sequence[CopyGroup]
    sizes: Sequence[int]
    """Sorted, since an export may rename the dimensions too."""


def copies_in(metrics: Mapping[str, Any]) -> CopyList | None:
    """The copies in a result's metrics. None unless it has some, and lists them all."""
    memcpy = MemcpyMetrics.read(metrics)
    if not memcpy.copies or len(memcpy.copies) != memcpy.total:
        return None
    counts = Counter(_Copy(c.direction, c.op, c.reason, c.bytes) for c in memcpy.copies)
    groups = [CopyGroup(**copy._asdict(), count=counts[copy]) for copy in sorted(counts, key=repr)]
    return CopyList(groups, sorted((memcpy.dims or {}).values()))


def replacement(before: CopyList | None, after: CopyList | None) -> str | None:
    """Says which copies went and which came, if there are both. Otherwise the count tells."""
    if before is None or after is None:
        return None
    with_bytes = list(before.sizes) == list(after.sizes)
    old, new = _counted(before, with_bytes), _counted(after, with_bytes)
    went, came = old - new, new - old
    # The best known copies are paired first, since the others fit more.
    for gone in sorted(went, key=_unknown_fields):
        for other in sorted(came, key=_unknown_fields):
            if _may_be_same(gone, other):
                pairs = min(went[gone], came[other])
                went[gone] -= pairs
                came[other] -= pairs
    if not (went.total() and came.total()):
        return None
    return f"gone: {_in_words(+went)}; new: {_in_words(+came)}"


def _counted(copies: CopyList, with_bytes: bool) -> Counter[_Copy]:
    counts: Counter[_Copy] = Counter()
    for group in copies.groups:
        reason = None if group.reason in _VAGUE_REASONS else group.reason
        size = group.bytes if with_bytes else None
        counts[_Copy(group.direction, group.op, reason, size)] += group.count
    return counts


def _unknown_fields(copy: _Copy) -> int:
    return sum(value is None for value in copy)


def _may_be_same(one: _Copy, other: _Copy) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(one, other, strict=True))


def _in_words(copies: Counter[_Copy]) -> str:
    """The largest copies, as in `2 to the host for Det (operator, 64 B)`."""
    largest_first = sorted(copies, key=lambda copy: -(copy.bytes or 0))
    texts = []
    for copy in largest_first[:_MAX_NAMED]:
        text = f"{copies[copy]} {'to' if copy.direction == 'to_host' else 'from'} the host"
        if copy.op:
            text += f" for {copy.op}"
        size = None if copy.bytes is None else f"{copy.bytes:,} B"
        if details := ", ".join(filter(None, (copy.reason, size))):
            text += f" ({details})"
        texts.append(text)
    if more := sum(copies[copy] for copy in largest_first[_MAX_NAMED:]):
        texts.append(f"and {more} more")
    return ", ".join(texts)
