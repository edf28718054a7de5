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

_WORST_FIRST = ("fail", "unsupported", "fallback", "inconclusive", "pass", "not_run")
Part = tuple[str, Results]
"""A run to merge, with its name for messages."""


def merge(parts: Sequence[Part], expected: Sequence[str] = ()) -> Results:
    """Joins the runs. The outcome is incomplete if a shard or an `expected` runner is missing."""
    _refuse_duplicates(parts)
    shard_sets = _shard_sets(parts)
    _refuse_unlike_shards(shard_sets)
    runs = named_apart([run for _, run in parts])
    targets = join_targets([run.targets for run in runs])
    results = _worst_of_each(
        _with_versions(runners.with_conditions(result, run), run.targets, targets)
        for run in runs
        for result in run.results
    )
    present = [name for run in runs for name in _runners_of(run.environment)]
    gaps = [f"missing runner {name}" for name in dict.fromkeys(expected) if name not in present]
    gaps += _missing_shards(shard_sets)
    for name, run in parts:
        if not run.complete:
            gaps += [f"{name}: {gap}" for gap in run.gaps or ["it was cut short"]]
        if run.asked.get("last_failed"):
            gaps.append(f"{name}: it only reran the last failures")
    environment = dict(runs[0].environment) if runs else {}
    environment.pop("runner", None)
    sources = [{"file": name, "shard": run.shard, **run.environment} for name, run in parts]
    environment |= runners.named() | {"merged": sources}
    asked = _merged_request(runs)
    run = derive(Results(FORMAT, environment, targets, results, not gaps, asked, gaps=tuple(gaps)))
    for_baselines = without_runners(run)
    return run if for_baselines is run else replace(run, stale=stale.audited(for_baselines).stale)


def without_runners(run: Results) -> Results:
    """Drops the runners from the targets' names, and keeps the worst of their results.

    Baselines know a target only by its configured name.
    """
    if not any(runners.AT in name for name in run.targets):
        return run
    targets = join_targets([{runners.base_name(name): info} for name, info in run.targets.items()])
    results = []
    for result in run.results:
        if result.target in run.targets:
            name, info = runners.base_name(result.target), run.targets[result.target]
            result = _with_versions(replace(result, target=name), {name: info}, targets)
        results.append(result)
    return replace(run, targets=targets, results=_worst_of_each(results))


def _worst_of_each(results: Iterable[Result]) -> tuple[Result, ...]:
    """Keeps the worst result of each case, target and check. Of equal ones, it keeps the first."""
    kept: dict[tuple[str, str, str], Result] = {}
    for result in results:
        kept[result.key] = min(kept.get(result.key, result), result, key=_rank)
    return tuple(kept[key] for key in sorted(kept))


def join_targets(machines: Sequence[Mapping[str, TargetInfo]]) -> dict[str, TargetInfo]:
    """Joins the `targets` of several machines.

    A target is described as the first machine that opened it saw it, unless a machine that had to
    open it couldn't.
    """
    joined = {}
    for name in dict.fromkeys(name for infos in machines for name in infos):
        views = [infos[name] for infos in machines if name in infos]
        broken = [info for info in views if info.required and not info.available]
        opened = [info for info in views if info.available]
        info = (broken or opened or views)[0]
        warnings = [warning for view in views for warning in view.warnings]
        if info.available and len(kinds := dict.fromkeys(map(_describe, opened))) > 1:
            warnings.append(f"the results of {name} mix {' and '.join(kinds)}")
        joined[name] = replace(info, warnings=tuple(dict.fromkeys(warnings)))
    return joined


def _with_versions(
    result: Result, original: Mapping[str, TargetInfo], joined: Mapping[str, TargetInfo]
) -> Result:
    """Stores a target's versions in its result, if the `joined` targets have another machine's."""
    name = result.target or ""
    if name not in original or original[name].versions == joined[name].versions:
        return result
    return replace(result, metrics={"versions": original[name].versions} | result.metrics)


def _describe(info: TargetInfo) -> str:
    versions = ", ".join(f"{k} {v}" for k, v in sorted(info.versions.items()) if k != "python")
    return f"{info.device} ({versions})"


def _rank(result: Result) -> tuple[int, bool]:
    return _WORST_FIRST.index(result.status), result.known or result.accepted or result.ort_fault


def _refuse_duplicates(parts: Sequence[Part]) -> None:
    """Raises InputError if the same shard or run was given twice."""
    names: dict[str, str] = {}
    for name, run in parts:
        machines = {k: _describe(info) for k, info in run.targets.items() if info.available}
        where = [run.environment.get(key) for key in ("runner", "cpu", "cores")]
        shard = run.shard and [run.shard[key] for key in ("index", "count", "plan")]
        work = repr((shard or (where, [result.key for result in run.results]), machines))
        if work in names:
            what = f"shard {run.shard['index']}/{run.shard['count']}" if run.shard else "run"
            raise InputError(f"duplicate {what}: {names[work]} and {name}; leave one out")
        names[work] = name


def _runners_of(environment: Mapping[str, Any]) -> Iterator[str | None]:
    """Yields a run's runner, and those of the runs that it was merged from."""
    yield environment.get("runner")
    for part in environment.get("merged", ()):
        yield from _runners_of(part)


@dataclass
class _ShardSet:
    """Shards that saw the same models, configuration and versions."""

    count: int
    selection: object
    inputs: dict[str, object]
    names: dict[int, str] = field(default_factory=dict)
    """The file of each shard, by the shard's index."""

    @property
    def absent(self) -> list[int]:
        return [index for index in range(1, self.count + 1) if index not in self.names]

    @property
    def first(self) -> str:
        return self.names[min(self.names)]

    def differences(self, inputs: Mapping[str, object]) -> list[str]:
        """Names the inputs that differ. A target that didn't open is reported elsewhere."""
        names = {*self.inputs, *inputs}
        # Such a target has no versions.
        names -= {n for n in self.inputs.keys() ^ inputs.keys() if n.startswith("versions on")}
        return sorted(name for name in names if self.inputs.get(name) != inputs.get(name))


def _shard_sets(parts: Sequence[Part]) -> list[_ShardSet]:
    sets: list[_ShardSet] = []
    for name, run in parts:
        if not run.shard:
            continue
        count, inputs = run.shard["count"], _inputs_of(run, run.shard)
        shard_set = next((s for s in sets if s.count == count and not s.differences(inputs)), None)
        if shard_set is None:
            shard_set = _ShardSet(count, run.asked.get("selection"), inputs)
            sets.append(shard_set)
        shard_set.inputs |= inputs
        shard_set.names[run.shard["index"]] = name
    return sets


def _inputs_of(run: Results, shard: Mapping[str, Any]) -> dict[str, object]:
    """What the shards of one run must agree on, under the names that a message gives it."""

    def libraries(versions: Mapping[str, str]) -> dict[str, str]:
        return {name: version for name, version in versions.items() if name != "python"}

    inputs = {"cases or targets": shard["plan"], **shard.get("inputs", {})}
    inputs["versions"] = libraries(run.environment.get("versions", {}))
    for name, info in run.targets.items():
        if info.available:
            inputs[f"versions on {name}"] = libraries(info.versions)
    return inputs


def _refuse_unlike_shards(sets: Sequence[_ShardSet]) -> None:
    """Raises InputError for shards that would only together make a set, but saw other inputs.

    They are from two runs. Several whole sets may be merged.
    """
    for one, other in itertools.combinations(sets, 2):
        same_command = (one.count, one.selection) == (other.count, other.selection)
        if same_command and one.absent and other.absent and one.names.keys() != other.names.keys():
            what = " and ".join(one.differences(other.inputs))
            raise InputError(
                f"{one.first} and {other.first} are not shards of one run: they saw other {what}; "
                "run every shard again"
            )


def _missing_shards(sets: Sequence[_ShardSet]) -> Iterator[str]:
    for shards in sets:
        if shards.absent:
            text = "missing shard " + ", ".join(
                f"{index}/{shards.count}" for index in shards.absent
            )
            if len(sets) > 1:
                text += f" of {shards.first}'s run (the others had other cases or targets)"
            yield text


def _merged_request(runs: Sequence[Results]) -> dict[str, Any]:
    """Joins the runs' `asked`: lists are united, and any other value is the first run's."""
    asked: dict[str, Any] = {}
    for run in runs:
        for key, value in run.asked.items():
            if isinstance(value, list) and isinstance(earlier := asked.get(key) or [], list):
                asked[key] = list({repr(item): item for item in earlier + value}.values())
            else:
                asked.setdefault(key, value)
    asked.pop("history", None)  # a part's history isn't the merge's
    if asked.get("checks") and not all(run.asked.get("checks") for run in runs):
        asked[EVERY_CHECK] = True
    return asked
