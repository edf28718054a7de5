"""Compares epcheck's parity verdict with Polygraphy's and ONNX's default rules.

All three judge the same outputs, of planted faults and of healthy runs. The reference for the other
two is the CPU provider with optimizations off.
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
from epcheck.checks.parity import judge as parity
from epcheck.config.settings import read_settings
from epcheck.model.types import Model, Step
from epcheck.records.observations import SessionRecord
from epcheck.run_context import RunContext

RULES = ("epcheck", "Polygraphy", "ONNX")
SIZES = [10 ** (exponent / 4) for exponent in range(-32, 1)]


class Rules:
    """Applies any of the three rules to records of one model on the same inputs."""

    def __init__(self, run_context: RunContext, model: Model, steps: Sequence[Step]) -> None:
        self._steps, self._answer = steps, run_context.oracle.answer(model, steps, "fp32")
        feeds = [step.feeds for step in steps]
        timeouts = run_context.settings.timeouts
        self._reference = run_context.cpu.run_session(
            str(model.path), feeds, {}, timeouts, optimize=False
        )

    def alarms(self, rule: str, record: SessionRecord) -> int:
        """How many of the record's runs the rule rejects."""
        return sum(self._rejects(rule, record, index) for index in range(len(record.runs)))

    def _rejects(self, rule: str, record: SessionRecord, index: int) -> bool:
        run, here = record.runs[index], slice(index, index + 1)
        if rule == "epcheck":
            alone = replace(record, runs=(run,))
            verdict = parity.compare_outputs(alone, self._steps[here], self._answer[here], "fp32")
            return verdict.status == "fail"
        expected = self._reference.runs[index].outputs
        if rule == "Polygraphy":
            matches = SimpleCompareFunc()(IterationResult(run.outputs), IterationResult(expected))
            return not all(map(bool, matches.values()))
        return not all(
            y.shape == expected[name].shape and np.allclose(y, expected[name], rtol=1e-3, atol=1e-7)
            for name, y in run.outputs.items()
        )

    def smallest_caught(self, rule: str, plant: Callable[[float], SessionRecord]) -> float:
        """The smallest of `SIZES` at which the rule rejects the error that `plant` makes."""
        return next((size for size in SIZES if self._rejects(rule, plant(size), 0)), np.inf)


def sensitivity(run_context: RunContext, models: Sequence[Model]) -> None:
    """Prints the smallest errors that each rule catches, and how many planted faults it does."""
    caught: Counter[tuple[str, str]] = Counter()
    for model in models:
        steps = run_context.steps(model, {}, False)
        rules = Rules(run_context, model, steps)
        healthy = planted_faults.on_cpu(run_context, str(model.path), steps)
        for fault, record in planted_faults.faults(run_context, model, steps):
            caught.update((fault, rule) for rule in RULES if rules.alarms(rule, record))
            caught[fault, "planted"] += 1
        for rule in RULES:
            by_seed = [_smallest_element_error(rules, rule, healthy, seed) for seed in range(9)]
            one = statistics.median(by_seed)
            every = _smallest_scale_error(rules, rule, healthy)
            print(f"{model.name}, {rule}: one element {one:.1g}, all elements {every:.1g}")
    for fault in dict.fromkeys(fault for fault, _ in caught):
        counts = ", ".join(f"{rule} {caught[fault, rule]}" for rule in ("planted", *RULES))
        print(f"{fault}: {counts}")


def _smallest_element_error(rules: Rules, rule: str, healthy: SessionRecord, seed: int) -> float:
    return rules.smallest_caught(rule, lambda e: planted_faults.with_one_error(healthy, e, seed))


def _smallest_scale_error(rules: Rules, rule: str, healthy: SessionRecord) -> float:
    def scaled(error: float) -> SessionRecord:
        return planted_faults.with_changed_output(healthy, lambda y: y * np.float32(1 + error))

    return rules.smallest_caught(rule, scaled)


def false_alarms(
    run_context: RunContext, models: Sequence[Model], targets: list[str], runs: int
) -> None:
    """Prints how many healthy runs each rule rejects. Each run has different seeded inputs."""
    for model in models:
        sizes = [1 + step % 8 for step in range(runs)]
        steps = run_context.steps(model, {model.dims[0]: sizes}, False)
        rules = Rules(run_context, model, steps)
        for target in targets:
            record = run_context.executors[target].observe(model, steps, "run")
            counts = ", ".join(f"{rule} {rules.alarms(rule, record)}" for rule in RULES)
            print(f"{model.name} on {target}: alarms in {len(record.runs)} healthy runs: {counts}")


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
        run_context = RunContext(read_settings(vars(arguments), Path.cwd()), Path(scratch))
        try:
            targets = run_context.target_pool.choose(run_context.settings.targets or ["cpu"])
            models = [run_context.model(name, Path()) for name in planted_faults.MODELS]
            sensitivity(run_context, models)
            false_alarms(run_context, models, targets, arguments.runs)
            extra = [run_context.model(path, Path()) for path in arguments.extra]
            false_alarms(run_context, extra, targets, 4)
        finally:
            run_context.close()


if __name__ == "__main__":
    main()
