"""epcheck's parity verdict beside Polygraphy's and ONNX's default rules, on the same outputs.

The peers' reference is the CPU provider with optimizations off.
"""

import argparse
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from polygraphy.comparator import IterationResult, SimpleCompareFunc
from polygraphy.logger import G_LOGGER

import planted_faults
from epcheck.api.settings import read_settings
from epcheck.api.workbench import Workbench
from epcheck.checks import parity
from epcheck.corpus.model import Model, Step
from epcheck.records.observations import Trial

RULES = ("epcheck", "Polygraphy", "ONNX")
SIZES = [10 ** (exponent / 4) for exponent in range(-32, 1)]


class Judges:
    def __init__(self, bench: Workbench, model: Model, steps: Sequence[Step]) -> None:
        self._steps, self._answer = steps, bench.oracle.answer(model, steps, "fp32")
        feeds = [step.feeds for step in steps]
        limits = bench.settings.limits
        self._reference = bench.cpu.trial(str(model.path), feeds, {}, limits, optimize=False)

    def alarms(self, rule: str, trial: Trial) -> int:
        """How many of the trial's runs the rule rejects."""
        return sum(self._rejects(rule, trial, index) for index in range(len(trial.runs)))

    def _rejects(self, rule: str, trial: Trial, index: int) -> bool:
        run, here = trial.runs[index], slice(index, index + 1)
        if rule == "epcheck":
            alone = replace(trial, runs=(run,))
            return (
                parity.judge(alone, self._steps[here], self._answer[here], "fp32").status == "fail"
            )
        wanted = self._reference.runs[index].outputs
        if rule == "Polygraphy":
            matches = SimpleCompareFunc()(IterationResult(run.outputs), IterationResult(wanted))
            return not all(map(bool, matches.values()))
        return not all(
            y.shape == wanted[name].shape and np.allclose(y, wanted[name], rtol=1e-3, atol=1e-7)
            for name, y in run.outputs.items()
        )

    def smallest_caught(self, rule: str, plant: Callable[[float], Trial]) -> float:
        return next((size for size in SIZES if self._rejects(rule, plant(size), 0)), np.inf)


def sensitivity(bench: Workbench, models: Sequence[Model]) -> None:
    caught: Counter[tuple[str, str]] = Counter()
    for model in models:
        steps = bench.steps(model, {}, False)
        judges, healthy = (
            Judges(bench, model, steps),
            planted_faults.on_cpu(bench, str(model.path), steps),
        )
        for fault, trial in planted_faults.faults(bench, model, steps):
            caught.update((fault, rule) for rule in RULES if judges.alarms(rule, trial))
            caught[fault, "planted"] += 1
        for rule in RULES:
            one = statistics.median(_one_element(judges, rule, healthy, seed) for seed in range(9))
            every = _all(judges, rule, healthy)
            print(f"{model.name}, {rule}: one element {one:.1g}, all elements {every:.1g}")
    for fault in dict.fromkeys(fault for fault, _ in caught):
        print(
            f"{fault}:", ", ".join(f"{rule} {caught[fault, rule]}" for rule in ("planted", *RULES))
        )


def _one_element(judges: Judges, rule: str, healthy: Trial, seed: int) -> float:
    return judges.smallest_caught(rule, lambda e: planted_faults.with_one_error(healthy, e, seed))


def _all(judges: Judges, rule: str, healthy: Trial) -> float:
    def scaled(error: float) -> Trial:
        return planted_faults.with_changed_output(healthy, lambda y: y * np.float32(1 + error))

    return judges.smallest_caught(rule, scaled)


def false_alarms(bench: Workbench, models: Sequence[Model], targets: list[str], runs: int) -> None:
    """Each step has other seeded inputs."""
    for model in models:
        sizes = [1 + step % 8 for step in range(runs)]
        steps = bench.steps(model, {model.dims[0]: sizes}, False)
        judges = Judges(bench, model, steps)
        for target in targets:
            trial = bench.observers[target].observe(model, steps, "run")
            counts = ", ".join(f"{rule} {judges.alarms(rule, trial)}" for rule in RULES)
            print(f"{model.name} on {target}: alarms in {len(trial.runs)} healthy runs: {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "extra", nargs="*", type=Path, help="healthy models of your own, run 4 times"
    )
    parser.add_argument("--target", action="append")
    parser.add_argument("--config")
    parser.add_argument("--runs", type=int, default=167, help="healthy runs of each shipped model")
    arguments = parser.parse_args()
    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    with tempfile.TemporaryDirectory() as scratch:
        bench = Workbench(read_settings(vars(arguments), Path.cwd()), Path(scratch))
        try:
            targets = bench.roster.choose(bench.settings.targets or ["cpu"])
            models = [bench.model(name, Path()) for name in planted_faults.MODELS]
            sensitivity(bench, models)
            false_alarms(bench, models, targets, arguments.runs)
            false_alarms(bench, [bench.model(p, Path()) for p in arguments.extra], targets, 4)
        finally:
            bench.close()


if __name__ == "__main__":
    main()
