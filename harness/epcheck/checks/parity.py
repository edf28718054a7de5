"""`parity`: the provider's outputs are the right ones."""

from collections.abc import Sequence

from epcheck.checks.common import unless_provider_ran
from epcheck.corpus.model import Step
from epcheck.oracle.answers import Answer
from epcheck.oracle.compare import compare
from epcheck.records.messages import CPU
from epcheck.records.observations import Trial
from epcheck.records.overrides import Override
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision

DRY = "a dry run computes no real numbers"


def judge(
    trial: Trial,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None = None,
) -> Verdict:
    if trial.dry:
        return Verdict("not_run", DRY)
    doubts, sources, used = [], set(), 0.0
    for index, (run, step, outputs) in enumerate(zip(trial.runs, steps, answer, strict=True)):
        for name, wanted in outputs.items():
            where = f"output {name!r} in run {index}{_dims(step)}"
            seen = compare(run.outputs.get(name), wanted.value, precision)
            if seen.difference and (not wanted.doubt or (seen.structural and wanted.firm_shape)):
                text = f"{where}: {seen.difference} (by {wanted.source})"
                metrics = {"output": name, "step": index, "precision": precision}
                return unless_provider_ran(
                    trial, Verdict("fail", text, "mismatch", "unknown", metrics)
                )
            if wanted.doubt:
                doubts.append(f"{where}: {wanted.doubt}")
            elif wanted.source == "the CPU provider" and trial.provider == CPU:
                doubts.append(
                    "onnx.reference can't run it, and the CPU provider can't vouch for itself"
                )
            sources.add(str(wanted.source))
            used = max(used, seen.used)
    if doubts or not sources:
        text = doubts[0] if doubts else "there was no output to compare"
        return unless_provider_ran(trial, Verdict("inconclusive", text))
    reference = " and ".join(sorted(sources))
    metrics = {"reference": reference, "tolerance_used": used, "precision": precision}
    text = f"agrees with {reference}, using {used:.0%} of the tolerance"
    return unless_provider_ran(trial, Verdict("pass", text, metrics=metrics))


def _dims(step: Step) -> str:
    sizes = ", ".join(f"{name}={size}" for name, size in step.dims.items())
    return f" ({sizes})" if sizes else ""
