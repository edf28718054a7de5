"""Keeps apart the results that unlike runners give under one target's name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from epcheck.records.results import Results
from epcheck.results.runners import AT, device_of


class _Machine(NamedTuple):
    runner: str | None
    device: str | None
    cpu: str | None
    cores: str | None


def named_apart(runs: Sequence[Results]) -> list[Results]:
    """`cuda` becomes `cuda@A100` and `cuda@H100`, where both runners have the same result.

    Shards share no result, so they keep their names on whatever machines a pool deals them.
    """
    names: list[dict[str, str]] = [{} for _ in runs]
    for target in dict.fromkeys(name for run in runs for name in run.targets if AT not in name):
        machines = {
            at: _machine(run, target)
            for at, run in enumerate(runs)
            if (info := run.targets.get(target)) and info.available and not info.dry
        }
        if len(set(machines.values())) < 2:
            continue
        work = {
            (m, r.key) for at, m in machines.items() for r in runs[at].results if r.target == target
        }
        if len({key for _, key in work}) < len(work):
            labels = _labels(set(machines.values()))
            for at, machine in machines.items():
                names[at][target] = f"{target}{AT}{labels[machine]}"
    return [_renamed(run, each) for run, each in zip(runs, names, strict=True)]


def _machine(run: Results, target: str) -> _Machine:
    runner, cpu, cores = (run.environment.get(key) for key in ("runner", "cpu", "cores"))
    device = device_of(run, target)
    return _Machine(runner and str(runner), device, cpu and str(cpu), cores and f"{cores} cores")


def _labels(machines: set[_Machine]) -> dict[_Machine, str]:
    """For each, the fewest facts that no other has."""
    facts = {m: [fact for fact in dict.fromkeys(m) if fact] or ["unknown"] for m in machines}
    labels: dict[_Machine, str] = {}
    for length in range(len(_Machine._fields), 0, -1):
        texts = {machine: ", ".join(each[:length]) for machine, each in facts.items()}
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
