"""`--shard I/N`: one part of a run, for a CI matrix."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import pytest

from epcheck.errors import InputError
from epcheck.plugin.result_id import ResultId
from epcheck.plugin.shard_inputs import digest_of_files


class Shard:
    def __init__(self, text: str, identity_of: Callable[[pytest.Item], ResultId | None]) -> None:
        found = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text.strip())
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise InputError(f"--shard needs I/N with I from 1 to N, as in 2/4, not {text!r}")
        self._identity_of = identity_of
        self.record: dict[str, Any] = {"index": int(found[1]), "count": int(found[2]), "plan": ""}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        """Last, so that what `-k` has left is what is balanced."""
        units, keys = [], []
        for item in items:
            who = self._identity_of(item)
            sort = (who.model.suite or "models") if who and who.model else "tests"
            units.append((sort, who.case if who else item.nodeid))
            keys.append(f"{who.case} {who.target} {who.check}" if who else item.nodeid)
        self.record["plan"] = _digest("\n".join(sorted(keys))).hex()[:16]
        self.record["inputs"] = {"test files": digest_of_files(sorted({i.path for i in items}))}
        shards = deal(units, self.record["count"])
        ours = [shards[unit] == self.record["index"] - 1 for unit in units]
        config.hook.pytest_deselected(items=[i for i, o in zip(items, ours, strict=True) if not o])
        items[:] = [item for item, own in zip(items, ours, strict=True) if own]


def deal(cases: Iterable[tuple[str, str]], count: int) -> dict[tuple[str, str], int]:
    """Each (sort, name) goes where its hash says, so that a new case moves few others. What
    overflows evens the shards out to within one case, of each sort and in all."""
    sorts: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for sort, name in cases:
        sorts[sort].add((int.from_bytes(_digest(name)[:8]), name))
    shards, totals = {}, [0] * count
    for sort, names in sorted(sorts.items()):
        loads, overflow = [0] * count, []
        for number, name in sorted(names):
            if loads[shard := number % count] < len(names) // count:
                shards[sort, name] = shard
                loads[shard] += 1
            else:
                overflow.append(name)
        for name in overflow:
            shards[sort, name] = shard = min(zip(loads, totals, range(count), strict=True))[2]
            loads[shard] += 1
        totals = [total + load for total, load in zip(totals, loads, strict=True)]
    return shards


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()
