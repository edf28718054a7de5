"""`rebuilds`: the engines that a provider builds as shapes change."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from epcheck.checks.common import unless_provider_ran
from epcheck.corpus.model import Step
from epcheck.records.observations import Stage, Trial
from epcheck.records.results import Verdict

NO_EVIDENCE = "the provider gives no evidence of its builds"

_STALL_RATIO, _STALL_SECONDS = 3.0, 0.05
_STEERED_BY_VALUES = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop")
_UNCOUNTED = {"builds": None, "build_seconds": None, "rebuilds": None}


def judge(
    trial: Trial, steps: Sequence[Step], budget: int | None, explicit: bool, ops: Sequence[str] = ()
) -> Verdict:
    dims = {name: [step.dims.get(name) for step in steps] for step in steps for name in step.dims}
    verdict = _judge(trial, budget, explicit, ops)
    return unless_provider_ran(trial, replace(verdict, metrics=verdict.metrics | {"dims": dims}))


def count_rebuilds(trial: Trial) -> int:
    """The builds after each engine's first."""
    builds = [build for stage in trial.stages for build in stage.builds or ()]
    if all(build.engine for build in builds):
        return len(builds) - len({build.engine for build in builds})
    # Where the log names no engine, all of them are built together when the first one is.
    return len(builds) - next(len(stage.builds) for stage in trial.stages if stage.builds)


def build_seconds(trial: Trial) -> list[float] | None:
    return None if trial.dry else [_seconds(stage) for stage in trial.stages]


def doubt_about_count(trial: Trial, ops: Sequence[str]) -> str | None:
    builds = trial.builds or []
    if not sum(builds) and not trial.fell_back:
        return "lost evidence: the provider ran the model, yet its log tells of no build"
    written = [stage.engines_written for stage in trial.stages]
    if None not in written and written != builds:
        return f"lost evidence: the log tells of builds {builds}, the engine cache of {written}"
    steered = next((op for op in ops if op in _STEERED_BY_VALUES), None)
    if steered and any(activity.kernel_launches for activity in trial.driver):
        return f"{steered} shapes the run by values, and the dry driver's CUDA kernels compute none"
    return None


def _judge(trial: Trial, budget: int | None, explicit: bool, ops: Sequence[str]) -> Verdict:
    builds = trial.builds
    if builds is None:
        return Verdict("pass", metrics=dict(_UNCOUNTED)) if trial.fell_back else _stalls(trial)
    if doubt := doubt_about_count(trial, ops):
        return Verdict("inconclusive", doubt, metrics=dict(_UNCOUNTED))
    rebuilds, seconds = count_rebuilds(trial), build_seconds(trial)
    metrics: dict[str, Any] = {"builds": builds, "build_seconds": seconds, "rebuilds": rebuilds}
    text = f"builds [{','.join(map(str, builds))}], {rebuilds} after the first"
    if seconds is not None:
        text += f", {sum(seconds):.3g} s in all"
    if explicit and any(builds[1:]):
        text += ": the explicit profiles did not take effect"
        return Verdict("fail", text, "invariant", "unknown", metrics)
    if budget is not None and rebuilds > budget:
        return Verdict("fail", f"{text}: over the budget of {budget}", "budget", "model", metrics)
    return Verdict("pass", text, metrics=metrics)


def _seconds(stage: Stage) -> float:
    times = [build.seconds for build in stage.builds or ()]
    # A build whose start wasn't logged took at most the whole stage.
    return stage.seconds if None in times else float(sum(filter(None, times)))


def _stalls(trial: Trial) -> Verdict:
    stalls = [
        {"step": step, "seconds": run.seconds, "steady_seconds": steady}
        for step, (run, steady) in enumerate(
            zip(trial.runs, trial.steady_seconds or (), strict=True)
        )
        if run.seconds > _STALL_RATIO * steady and run.seconds - steady > _STALL_SECONDS
    ]
    seen = ", ".join(f"run {stall['step']} ({stall['seconds']:.2g} s)" for stall in stalls)
    text = f"suspected builds in {seen}" if stalls else "no run stalled"
    return Verdict(
        "inconclusive",
        f"{NO_EVIDENCE}; {text}",
        metrics=_UNCOUNTED | {"suspected_stalls": stalls},
    )
