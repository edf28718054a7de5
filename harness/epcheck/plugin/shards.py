"""Implements `--shard I/N`, which runs one of N parts of a run, for a CI matrix.

Each shard also records digests of the whole run's tests and inputs, by which `epcheck merge`
verifies that the shards belong together.
"""

import contextlib
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest

from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.loading.external import files_of_case
from epcheck.plugin.result_id import result_id_of

# The other options only say where files are, how the work is divided, or what is printed.
_OPTIONS_THAT_AFFECT_RESULTS = (
    *("dim", "max-memcpy", "max-rebuilds", "min-shapes", "opt-shapes", "max-shapes"),
    *("timeout", "build-timeout", "latency-time", "threads", "race-seed", "all-cases"),
)
_MACHINE_SPECIFIC_KEYS = {"python", "library", "device", "devices"}


class Shard:
    """A pytest plugin that deselects the tests of the other shards."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--shard needs I/N with I from 1 to N, as in 2/4, not {text!r}")
        self.record: dict[str, Any] = {"index": int(match[1]), "count": int(match[2]), "plan": ""}
        """The `shard` field of results.json. `plan` is a digest of the tests of all the shards."""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        """Keeps this shard's tests. It runs last, so that it balances what `-k` has left."""
        cases, test_names = {}, []
        for item in items:
            if result_id := result_id_of(item):
                kind = (result_id.model.suite or "models") if result_id.model else "tests"
                cases[item] = kind, result_id.case
                test_names.append(f"{result_id.case} {result_id.target} {result_id.check}")
            else:
                cases[item] = "tests", item.nodeid
                test_names.append(item.nodeid)
        self.record["plan"] = _sha256("\n".join(sorted(test_names))).hex()[:16]
        self.record["inputs"] = {"test files": _digest_files(sorted({item.path for item in items}))}
        shards = assign_shards(cases.values(), self.record["count"])
        index = self.record["index"] - 1
        config.hook.pytest_deselected(items=[i for i in items if shards[cases[i]] != index])
        items[:] = [item for item in items if shards[cases[item]] == index]


def assign_shards(cases: Iterable[tuple[str, str]], count: int) -> dict[tuple[str, str], int]:
    """Maps each case, given as (kind, name), to the index of its shard.

    A case goes where its hash says, so that a new case moves few others. Those that find that shard
    full go to the emptiest. The shards then differ by at most one case, of each kind and in all.
    """
    by_kind: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for kind, name in cases:
        by_kind[kind].add((int.from_bytes(_sha256(name)[:8]), name))
    shards = {}
    totals = [0] * count
    for kind, hashed_names in sorted(by_kind.items()):
        sizes = [0] * count
        overflow = []
        for hashed, name in sorted(hashed_names):
            shard = hashed % count
            if sizes[shard] < len(hashed_names) // count:
                shards[kind, name] = shard
                sizes[shard] += 1
            else:
                overflow.append(name)
        for name in overflow:
            _, _, emptiest = min(zip(sizes, totals, range(count), strict=True))
            shards[kind, name] = emptiest
            sizes[emptiest] += 1
        totals = [total + size for total, size in zip(totals, sizes, strict=True)]
    return shards


def input_digests(given: Mapping[str, Any], settings: Settings) -> dict[str, str]:
    """Digests of all that the whole run's results depend on. No path goes into them."""
    user_cases = [case for case in settings.cases if not case.shipped]
    models = {case.id: _digest_files(sorted(files_of_case(case.path))) for case in user_cases}
    inputs, logs = list(settings.inputs.items()), [settings.shape_log]
    for table in settings.case_tables:
        logs.append(table.shape_log)
        with contextlib.suppress(InputError):  # reported with the cases that need those inputs
            inputs += table.inputs().items()
    values = [
        (name, _digest_files([value.source]) if isinstance(value.source, Path) else value.source)
        for name, value in inputs
    ]
    targets = settings.config.targets.items()
    cases = [(each.pattern, each.table) for each in settings.case_tables]
    configuration = [
        [(name, table.model_dump(exclude=_MACHINE_SPECIFIC_KEYS)) for name, table in targets],
        [(name, table.model_dump(exclude={"inputs", "shape_log"})) for name, table in cases],
    ]
    libraries = list(settings.config.custom_op_libraries)
    for name in sorted(settings.targets or settings.specs):
        spec = settings.specs[name]
        libraries += [member.library for member in (spec, *spec.stack) if member.library]
    return {
        "models": _digest(sorted(models.items())),
        "inputs": _digest([values, _digest_files(log for log in logs if log)]),
        "configuration": _digest(configuration),
        "options": _digest([given.get(name) for name in _OPTIONS_THAT_AFFECT_RESULTS]),
        "baselines": _digest_files(map(Path, given.get("baseline", ()))),
        "plugin libraries": _digest_files(map(Path, libraries)),
    }


def _digest_files(paths: Iterable[Path]) -> str:
    """A digest of the files' contents. An unreadable file is reported by the code that needs it."""
    digests: list[str | None] = []
    for path in paths:
        try:
            if path.is_file():
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError:
            digests.append(None)
    return _digest(digests)


def _digest(data: object) -> str:
    return _sha256(repr(data)).hex()[:16]


def _sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()
