"""Renames a target in the runs of a merge, where different runners ran the same cases on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from epcheck.records.results import Results
from epcheck.results.runners import AT, device_of


class _Machine(NamedTuple):
    """What tells the runners of a target apart, in the order in which a label uses it."""

    runner: str | None
    device: str | None
    cpu: str | None
    cores: str | None


def named_apart(runs: Sequence[Results]) -> list[Results]:
    """Renames `cuda` to `cuda@A100` and `cuda@H100` if both runners ran one case and check on it.

    Shards share no result, so they keep their names even if they ran on different machines.
    """
    renames: list[dict[str, str]] = [{} for _ in runs]
    for target in dict.fromkeys(name for run in runs for name in run.targets if AT not in name):
        machines = {
            index: _machine(run, target)
            for index, run in enumerate(runs)
            if (info := run.targets.get(target)) and info.available and not info.dry
        }
        if len(set(machines.values())) < 2:
            continue
        work: set[tuple[_Machine, object]] = set()
        for index, machine in machines.items():
            work |= {(machine, r.key) for r in runs[index].results if r.target == target}
        if len({key for _, key in work}) < len(work):
            labels = _labels(set(machines.values()))
            for index, machine in machines.items():
                renames[index][target] = f"{target}{AT}{labels[machine]}"
    return [_renamed(run, names) for run, names in zip(runs, renames, strict=True)]


def _machine(run: Results, target: str) -> _Machine:
    runner, cpu, cores = (run.environment.get(key) for key in ("runner", "cpu", "cores"))
    return _Machine(runner, device_of(run, target), cpu, f"{cores} cores" if cores else None)


def _labels(machines: set[_Machine]) -> dict[_Machine, str]:
    """Labels each machine with the fewest of its facts that set it apart from the others."""
    facts = {m: [fact for fact in dict.fromkeys(m) if fact] or ["unknown"] for m in machines}
    labels: dict[_Machine, str] = {}
    for length in range(len(_Machine._fields), 0, -1):
        texts = {machine: ", ".join(known[:length]) for machine, known in facts.items()}
        uses = Counter(texts.values())
        labels |= {m: text for m, text in texts.items() if uses[text] == 1 or m not in labels}
    return labels


def _renamed(run: Results, names: dict[str, str]) -> Results:
    if not names:
        return run
    return replace(
        run,
        targets={names.get(name, name): info for name, info in run.targets.items()},
        results=tuple(
            replace(result, target=names[result.target]) if result.target in names else result
            for result in run.results
        ),
    )
