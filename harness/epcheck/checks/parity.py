"""`parity`: the provider's outputs are the right ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from epcheck.checks.common import unless_provider_ran
from epcheck.corpus.model import Step
from epcheck.oracle import numbers
from epcheck.oracle.compare import Comparison, as_array, compare
from epcheck.oracle.ordering import in_wanted_order
from epcheck.oracle.wanted import Answer, Wanted
from epcheck.records.messages import CPU
from epcheck.records.observations import Trial
from epcheck.records.overrides import Override
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision

DRY = "a dry run computes no real numbers"

_WIDE = 0.1


@dataclass(frozen=True)
class _Output:
    """One output at one step."""

    name: str
    step: int
    where: str
    got: Any
    wanted: Wanted
    seen: Comparison


def judge(
    trial: Trial,
    steps: Sequence[Step],
    answer: Answer,
    precision: Precision,
    override: Override | None = None,
) -> Verdict:
    if trial.dry:
        return Verdict("not_run", DRY)
    outputs = list(_compared(trial, steps, answer, override))
    metrics: dict[str, Any] = {"precision": precision}
    if override:
        metrics["override"] = override.reason
    for output in outputs:
        if output.seen.difference and not output.wanted.shaky:
            return unless_provider_ran(trial, _mismatch(output, metrics, override))
    metrics["warnings"] = warnings = list(dict.fromkeys(_warnings(outputs)))
    if doubt := _doubt(outputs, trial.provider):
        # Whatever the right answer is, a provider that took no node has not been tested.
        status = "pass" if trial.fell_back else "inconclusive"
        return unless_provider_ran(trial, Verdict(status, doubt, metrics=metrics))  # type: ignore[arg-type]
    used = max(output.seen.used for output in outputs)
    reference = " and ".join(sorted({output.wanted.source for output in outputs}))
    text = f"agrees with {reference}, using {used:.0%} of the {precision} tolerance"
    text += f" (overridden: {override.reason})" if override else ""
    metrics |= {"reference": reference, "tolerance_used": used}
    return unless_provider_ran(
        trial, Verdict("pass", "; ".join([text, *warnings]), metrics=metrics)
    )


def _compared(
    trial: Trial, steps: Sequence[Step], answer: Answer, override: Override | None
) -> Iterator[_Output]:
    for index, (run, step, wanted) in enumerate(zip(trial.runs, steps, answer, strict=True)):
        sizes = ", ".join(f"{name}={size}" for name, size in step.dims.items())
        got = in_wanted_order(run.outputs, wanted)
        for name, each in wanted.items():
            where = f"output {name!r} in run {index}" + (f" ({sizes})" if sizes else "")
            yield _Output(
                name, index, where, got.get(name), each, compare(got.get(name), each, override)
            )


def _mismatch(output: _Output, metrics: dict[str, Any], override: Override | None) -> Verdict:
    wanted = output.wanted
    metrics = metrics | {
        "output": output.name,
        "step": output.step,
        "tolerance_used": output.seen.used or None,
    }
    text = (
        f"{output.where}: {output.seen.difference} (by {wanted.source}, at {metrics['precision']})"
    )
    if wanted.computed and compare(output.got, wanted.computed, override).difference is None:
        metrics["stored_disputed"] = True
        text += "; the float64 evaluation sides with the provider, so check the stored output"
    elif wanted.cpu_only:
        text += f"; only the CPU provider could evaluate {wanted.cpu_only}"
    return Verdict("fail", text, "mismatch", "unknown", metrics)


def _doubt(outputs: list[_Output], provider: str) -> str | None:
    """Why agreement with the answer doesn't make a pass."""
    for output in outputs:
        wanted = output.wanted
        if wanted.doubt or output.seen.difference:
            return f"{output.where}: {wanted.doubt or f'it differs, but {wanted.shaky}'}"
        if wanted.cpu_only and provider == CPU:
            return (
                f"only the CPU provider evaluates {wanted.cpu_only}, and it can't vouch for itself"
            )
    for name in dict.fromkeys(output.name for output in outputs):
        steps = [output.wanted for output in outputs if output.name == name]
        if (breadth := _narrowest(steps)) is not None and breadth >= 1:
            why = steps[0].open_because
            reason = (
                f"the spec leaves it open: {why}"
                if why
                else "rounding alone can change it entirely"
            )
            return f"output {name!r}: {reason}"
    return None if outputs else "there was no output to compare"


def _narrowest(steps: list[Wanted]) -> float | None:
    """The usual allowance over the size of the values, at the step that tests the most."""
    breadths = []
    for wanted in (part for step in steps for part in step.parts or [step]):
        if wanted.allowed is None or wanted.allowed.size == 0:
            breadths += [0.0] if wanted.allowed is None and np.size(wanted.value) else []
            continue
        usual = float(np.quantile(wanted.allowed, 0.5, method="lower"))
        value = as_array(wanted.value)
        checked = np.isfinite(wanted.allowed)
        sizes = (
            numbers.magnitude(value[checked].astype(float))
            if usual and value.dtype.kind != "O"
            else np.zeros(0)
        )
        if usual == np.inf or not sizes.any():
            breadths.append(np.inf if usual == np.inf else 0.0)
        else:
            breadths.append(
                usual / (sizes.max() * float(np.sqrt(np.mean((sizes / sizes.max()) ** 2))))
            )
    return min(breadths, default=None)


def _warnings(outputs: list[_Output]) -> Iterator[str]:
    """Why a pass proves less than it seems to."""
    for name in dict.fromkeys(output.name for output in outputs):
        steps = [output.wanted for output in outputs if output.name == name]
        if any(wanted.random for wanted in steps):
            yield f"{name!r} is random"
        if why := next((wanted.open_because for wanted in steps if wanted.open_because), None):
            yield f"parts of {name!r} are unchecked: {why}"
        tensors = [w.value.ravel() for w in steps if isinstance(w.value, np.ndarray)]
        values = np.concatenate(tensors) if tensors else np.zeros(0)
        if tensors and not values.size:
            yield f"{name!r} is empty"
        elif numbers.is_float(values.dtype) and not np.isfinite(values.astype(float)).all():
            yield f"{name!r} is not finite"
        elif values.size > 1 and (values == values[0]).all():
            yield f"{name!r} is constant"
        if any(
            w.also is not None and w.also[np.isfinite(as_array(w.value).astype(float))].any()
            for w in steps
        ):
            yield f"{name!r} can overflow at this precision"
        if _WIDE <= (breadth := _narrowest(steps) or 0) < 1:
            yield f"rounding can move {name!r} by {breadth:.0%} of its size"
