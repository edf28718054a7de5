"""Joins the results of shards, runners and workers into one run."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from epcheck.baselines import stale
from epcheck.errors import InputError
from epcheck.records.results import FORMAT, Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.results import runners
from epcheck.results.derived import derive
from epcheck.results.split_targets import named_apart
from epcheck.results.status import EVERY_CHECK

_GRAVEST_FIRST = ("fail", "unsupported", "fallback", "inconclusive", "pass", "not_run")
Part = tuple[str, Results]


def merge(parts: Sequence[Part], expected: Sequence[str] = ()) -> Results:
    """Each part comes with its name, for messages. The `expected` runners must be among them."""
    _refuse_duplicates(parts)
    shard_sets = _shard_sets(parts)
    _refuse_unlike_shards(shard_sets)
    runs = named_apart([run for _, run in parts])
    targets = join_targets([run.targets for run in runs])
    results = _gravest(
        with_versions(runners.with_conditions(result, run), run.targets, targets)
        for run in runs
        for result in run.results
    )
    present = [name for run in runs for name in _runners_of(run.environment)]
    gaps = (
        *(f"missing runner {name}" for name in dict.fromkeys(expected) if name not in present),
        *_missing(shard_sets),
        *(
            f"{name}: {gap}"
            for name, run in parts
            if not run.complete
            for gap in run.gaps or ["it was cut short"]
        ),
    )
    sources = [{"file": name, "shard": run.shard, **run.environment} for name, run in parts]
    environment = {k: v for run in runs[:1] for k, v in run.environment.items() if k != "runner"}
    environment |= runners.named() | {"merged": sources}
    run = derive(Results(FORMAT, environment, targets, results, not gaps, _asked(runs), gaps=gaps))
    whole = blended(run)
    return run if whole is run else replace(run, stale=stale.audited(whole).stale)


def blended(run: Results) -> Results:
    """For baselines, which know a target by its own name: the gravest of its runners' results."""
    if not any(runners.AT in name for name in run.targets):
        return run
    targets = join_targets([{runners.base_name(name): info} for name, info in run.targets.items()])
    results = []
    for result in run.results:
        if result.target in run.targets:
            name, info = runners.base_name(result.target), run.targets[result.target]
            result = with_versions(replace(result, target=name), {name: info}, targets)
        results.append(result)
    return replace(run, targets=targets, results=_gravest(results))


def _gravest(results: Iterable[Result]) -> tuple[Result, ...]:
    """Of equals, the first."""
    kept: dict[tuple[str, str, str], Result] = {}
    for result in results:
        kept[result.key] = min(kept.get(result.key, result), result, key=_gravity)
    return tuple(kept[key] for key in sorted(kept))


def join_targets(each: Sequence[Mapping[str, TargetInfo]]) -> dict[str, TargetInfo]:
    """A target is as the machines that opened it saw it, unless one that had to open it didn't."""
    joined = {}
    for name in dict.fromkeys(name for infos in each for name in infos):
        seen = [infos[name] for infos in each if name in infos]
        broken = [info for info in seen if info.required and not info.available]
        opened = [info for info in seen if info.available]
        info = (broken or opened or seen)[0]
        warnings = [warning for one in seen for warning in one.warnings]
        if info.available and len(kinds := dict.fromkeys(map(_described, opened))) > 1:
            warnings.append(f"the results of {name} mix {' and '.join(kinds)}")
        joined[name] = replace(info, warnings=tuple(dict.fromkeys(warnings)))
    return joined


def with_versions(
    result: Result, own: Mapping[str, TargetInfo], joined: Mapping[str, TargetInfo]
) -> Result:
    """A result keeps its versions where `targets` has another machine's."""
    name = result.target or ""
    if name not in own or own[name].versions == joined[name].versions:
        return result
    return replace(result, metrics={"versions": own[name].versions} | result.metrics)


def _described(info: TargetInfo) -> str:
    versions = ", ".join(f"{k} {v}" for k, v in sorted(info.versions.items()) if k != "python")
    return f"{info.device} ({versions})"


def _gravity(result: Result) -> tuple[int, bool]:
    return _GRAVEST_FIRST.index(result.status), result.known or result.accepted


def _refuse_duplicates(parts: Sequence[Part]) -> None:
    seen: dict[str, str] = {}
    for name, run in parts:
        machines = {k: _described(info) for k, info in run.targets.items() if info.available}
        where = [run.environment.get(key) for key in ("runner", "cpu", "cores")]
        shard = run.shard and [run.shard[key] for key in ("index", "count", "plan")]
        work = repr((shard or (where, [result.key for result in run.results]), machines))
        if work in seen:
            what = f"shard {run.shard['index']}/{run.shard['count']}" if run.shard else "run"
            raise InputError(f"duplicate {what}: {seen[work]} and {name}; leave one out")
        seen[work] = name


def _runners_of(environment: Mapping[str, Any]) -> Iterator[object]:
    yield environment.get("runner")
    parts = environment.get("merged")
    for part in parts if isinstance(parts, list) else ():
        yield from _runners_of(part) if isinstance(part, dict) else ()


@dataclass
class _ShardSet:
    """Shards that saw the same models, configuration and versions."""

    count: int
    selection: object
    seen: dict[str, object]
    names: dict[int, str] = field(default_factory=dict)
    """By the shard's index."""

    @property
    def absent(self) -> list[int]:
        return [index for index in range(1, self.count + 1) if index not in self.names]

    @property
    def first(self) -> str:
        return self.names[min(self.names)]

    def differences(self, seen: Mapping[str, object]) -> list[str]:
        """A target that didn't open has no versions, and is reported for itself."""
        names = {*self.seen, *seen}
        names -= {n for n in self.seen.keys() ^ seen.keys() if n.startswith("versions on")}
        return sorted(name for name in names if self.seen.get(name) != seen.get(name))


def _shard_sets(parts: Sequence[Part]) -> list[_ShardSet]:
    sets: list[_ShardSet] = []
    for name, run in parts:
        if not run.shard:
            continue
        count, seen = run.shard["count"], _seen_by(run, run.shard)
        own = next((s for s in sets if s.count == count and not s.differences(seen)), None)
        if own is None:
            own = _ShardSet(count, run.asked.get("selection"), seen)
            sets.append(own)
        own.seen |= seen
        own.names[run.shard["index"]] = name
    return sets


def _seen_by(run: Results, shard: Mapping[str, Any]) -> dict[str, object]:
    def libraries(versions: Mapping[str, str]) -> dict[str, str]:
        return {name: version for name, version in versions.items() if name != "python"}

    seen = {"cases or targets": shard["plan"], **shard.get("inputs", {})}
    seen["versions"] = libraries(run.environment.get("versions", {}))
    for name, info in run.targets.items():
        if info.available:
            seen[f"versions on {name}"] = libraries(info.versions)
    return seen


def _refuse_unlike_shards(sets: Sequence[_ShardSet]) -> None:
    """Several whole sets may be merged. Shards that only together make one are from two runs."""
    for one, other in itertools.combinations(sets, 2):
        same_command = (one.count, one.selection) == (other.count, other.selection)
        if same_command and one.absent and other.absent and one.names.keys() != other.names.keys():
            what = " and ".join(one.differences(other.seen))
            raise InputError(
                f"{one.first} and {other.first} are not shards of one run: they saw other {what}; "
                "run every shard again"
            )


def _missing(sets: Sequence[_ShardSet]) -> Iterator[str]:
    for each in sets:
        if each.absent:
            text = "missing shard " + ", ".join(f"{index}/{each.count}" for index in each.absent)
            if len(sets) > 1:
                text += f" of {each.first}'s run (the others had other cases or targets)"
            yield text


def _asked(runs: Sequence[Results]) -> dict[str, Any]:
    asked: dict[str, Any] = {}
    for key, value in (pair for run in runs for pair in run.asked.items()):
        if isinstance(value, list):
            asked[key] = list({repr(v): v for v in (*asked.get(key, ()), *value)}.values())
        else:
            asked.setdefault(key, value)
    asked.pop("history", None)  # that of a part isn't the merge's
    if asked.get("checks") and not all(run.asked.get("checks") for run in runs):
        asked[EVERY_CHECK] = True
    return asked
