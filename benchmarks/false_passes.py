"""Plants faults in the right outputs of a suite's cases, and counts the verdicts that they get."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import planted_outputs

from epcheck.checks.parity import judge as parity
from epcheck.checks.parity import onnx_rule
from epcheck.config.settings import read_settings
from epcheck.model.types import Model
from epcheck.oracle.expected import Answer
from epcheck.records.observations import CallRecord, Placement, SessionRecord
from epcheck.records.results import Verdict
from epcheck.run_context import RunContext

STATUSES = ("fail", "inconclusive", "pass")


def verdicts(run_context: RunContext, model: Model, seed: int = 0) -> Iterator[tuple[str, Verdict]]:
    """Plants each fault in the last run, and yields its kind and the verdict that it gets."""
    answer = run_context.oracle.answer(model, model.stored, "fp32")
    if not model.stored[-1].expected and any(y.doubt for run in answer for y in run.values()):
        return  # there are no right outputs to start from
    *before, last = (
        step.expected or {name: output.value for name, output in outputs.items()}
        for step, outputs in zip(model.stored, answer, strict=True)
    )
    for kind, _, wrong in planted_outputs.faults(last, np.random.default_rng(seed)):
        yield kind, _judge(model, answer, [*before, wrong])


def _judge(model: Model, answer: Answer, runs: Sequence[planted_outputs.Outputs]) -> Verdict:
    """The parity verdict on a provider that gave these outputs."""
    calls = tuple(CallRecord(0, outputs=dict(outputs)) for outputs in runs)
    record = SessionRecord("Planted", False, CallRecord(0), calls, Placement({"Planted": 1}))
    steps = model.stored
    verdict = parity.of_identical(record, model, steps, "fp32")
    verdict = verdict or parity.compare_outputs(record, steps, answer, "fp32")
    if not model.onnx_rule:
        return verdict
    passed = onnx_rule.passes(record, steps, *model.onnx_rule)
    return onnx_rule.where_it_disagrees(record, verdict, passed, model.onnx_rule[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", action="append", required=True, choices=["onnx", "edge"])
    parser.add_argument("--seed", type=int, default=0, help="picks the elements")
    arguments = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        settings = read_settings({"suite": arguments.suite}, Path.cwd())
        run_context = RunContext(settings, Path(scratch))
        try:
            for case in run_context.settings.cases:
                for kind, verdict in verdicts(run_context, run_context.load(case), arguments.seed):
                    counts.update([(kind, verdict.status), ("total", verdict.status)])
                    if verdict.status == "pass":
                        why = verdict.metrics.get("open", "within the tolerance")
                        print(f"passed: {case.id}: {kind} ({why})")
        finally:
            run_context.close()
    print(f"{'':32}", *(f"{status:>12}" for status in STATUSES))
    for kind in sorted({kind for kind, _ in counts}, key=lambda kind: (kind == "total", kind)):
        print(f"{kind:32}", *(f"{counts[kind, status]:12}" for status in STATUSES))


if __name__ == "__main__":
    main()
