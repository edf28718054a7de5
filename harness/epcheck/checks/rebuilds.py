"""`rebuilds`: the engines that a provider builds as shapes change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from epcheck.checks import build_evidence, rebuild_causes
from epcheck.checks.common import unless_provider_ran
from epcheck.corpus.model import Step
from epcheck.records.observations import Stage, Trial
from epcheck.records.results import Verdict

NO_EVIDENCE = "the provider gives no evidence of its builds"

_STALL_RATIO, _STALL_SECONDS = 3.0, 0.05
_STEERED_BY_VALUES = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop")
_UNCOUNTED = {"builds": None, "build_seconds": None, "rebuilds": None}


@dataclass(frozen=True)
class Logged:
    """The shape log that the steps came from."""

    file: str
    rows: int
    lines: list[int]
    """That of each step."""
    ignored_columns: list[str]
    predicted_rebuilds: int | None
    """Over all its rows."""
    lacking_dims: Sequence[str] = ()


@dataclass(frozen=True)
class Outlook:
    """What follows from the provider's rule, where that is known."""

    predicted: list[int] | None = None
    by_range: bool = False
    """It builds only for a size beyond those that it has seen."""
    logged: Logged | None = None


def judge(
    trial: Trial,
    steps: Sequence[Step],
    budget: int | None,
    explicit: bool,
    ops: Sequence[str] = (),
    outlook: Outlook | None = None,
) -> Verdict:
    outlook = outlook or Outlook()
    dims = {name: [step.dims.get(name) for step in steps] for step in steps for name in step.dims}
    metrics: dict[str, Any] = {"dims": dims, "predicted_builds": outlook.predicted}
    if outlook.logged:
        metrics["shape_log"] = vars(outlook.logged)
    verdict = _judge(trial, steps, budget, explicit, ops, outlook)
    verdict = unless_provider_ran(trial, replace(verdict, metrics=verdict.metrics | metrics))
    return build_evidence.unless_options_ignored(trial, verdict)


def count_rebuilds(trial: Trial) -> int:
    """The builds after each engine's first."""
    return sum(rebuild_causes.rebuilds_by_stage(trial))


def build_seconds(trial: Trial) -> list[float] | None:
    return None if trial.dry else [_seconds(stage) for stage in trial.stages]


def timing(trial: Trial) -> dict[str, Any] | None:
    """What a user would wait for."""
    if trial.dry or not trial.runs:
        return None
    quiet = [run.seconds if at and not run.builds else None for at, run in enumerate(trial.runs)]
    return {
        "stalled_seconds": sum(map(_seconds, trial.runs)),
        "worst_step_seconds": max(run.seconds for run in trial.runs),
        "first_answer_seconds": sum(stage.seconds for stage in trial.stages[:2]),
        "steady_seconds": list(trial.steady_seconds or quiet),
    }


def steered_by_values(ops: Iterable[str]) -> str | None:
    return next((op for op in ops if op in _STEERED_BY_VALUES), None)


def doubt_about_count(
    trial: Trial, ops: Sequence[str], predicted: list[int] | None = None
) -> str | None:
    """`ops` are the operators on which the engines' inputs may depend."""
    if not sum(trial.builds or []) and not trial.fell_back:
        return "lost evidence: the provider ran the model, yet its log tells of no build"
    if lost := build_evidence.lost(trial):
        return lost
    if not any(activity.kernel_launches for activity in trial.driver):
        return None
    if steered := steered_by_values(ops):
        return f"{steered} shapes the run by values, and the dry driver's CUDA kernels compute none"
    if predicted not in (None, trial.builds):
        return (
            f"builds {_listed(trial.builds)}, but {_listed(predicted)} predicted: a size may rest "
            "on the dry driver's CUDA kernels, which compute nothing"
        )
    return None


def with_answers(verdict: Verdict, before: Verdict, after: Verdict) -> Verdict:
    """Given the parity of the runs before the first rebuild, and of all the runs."""
    metrics = verdict.metrics | {"parity_after_rebuilds": after.status}
    if after.status != "fail":
        return replace(verdict, metrics=metrics)
    if before.status != "fail":
        text = f"wrong after a rebuild: {after.message}\n{verdict.message}"
        return replace(after, message=text, metrics=after.metrics | metrics)
    if verdict.status == "fail":
        return replace(verdict, metrics=metrics)
    text = f"{verdict.message}, but the answers are wrong even before a rebuild: {before.message}"
    return Verdict("inconclusive", text, metrics=metrics)


def _judge(
    trial: Trial,
    steps: Sequence[Step],
    budget: int | None,
    explicit: bool,
    ops: Sequence[str],
    outlook: Outlook,
) -> Verdict:
    builds, logged = trial.builds, outlook.logged
    if builds is None:
        return Verdict("pass", metrics=dict(_UNCOUNTED)) if trial.fell_back else _stalls(trial)
    if doubt := doubt_about_count(trial, ops, outlook.predicted):
        return Verdict("inconclusive", doubt, metrics=dict(_UNCOUNTED))
    rebuilds, seconds = count_rebuilds(trial), build_seconds(trial)
    causes = rebuild_causes.causes(trial, steps, outlook.by_range)
    metrics: dict[str, Any] = {"builds": builds, "build_seconds": seconds, "rebuilds": rebuilds}
    metrics |= {"causes": causes, "timing": timing(trial)}
    text = _count_in_words(trial, outlook)
    if explicit and any(builds[1:]):
        text += ": the explicit profiles did not take effect"
        return Verdict("fail", text, "invariant", "unknown", metrics)
    if budget is None:
        return Verdict("pass", text, metrics=metrics)
    if max(rebuilds, (logged and logged.predicted_rebuilds) or 0) > budget:
        text = "\n".join([f"{text}: over the budget of {budget}", *rebuild_causes.lines(causes)])
        return Verdict("fail", text, "budget", "model", metrics)
    if logged and logged.lacking_dims:
        names = ", ".join(logged.lacking_dims)
        text += f": the log has no sizes for {names}, so the budget is not known to be kept"
        return Verdict("inconclusive", text, metrics=metrics)
    if logged and logged.predicted_rebuilds is None and logged.rows > len(steps):
        text += ": the others' builds can't be predicted, so the budget is not known to be kept"
        return Verdict("inconclusive", text, metrics=metrics)
    return Verdict("pass", text, metrics=metrics)


def _count_in_words(trial: Trial, outlook: Outlook) -> str:
    text = f"builds {_listed(trial.builds)}, {count_rebuilds(trial)} after the first"
    if (seconds := build_seconds(trial)) is not None:
        text += f", {sum(seconds):.3g} s in all"
    if outlook.predicted == trial.builds:
        text += ", as predicted"
    elif outlook.predicted:
        text += f", but {_listed(outlook.predicted)} predicted"
    if (logged := outlook.logged) and logged.rows > len(logged.lines):
        text += f"; that is in {len(logged.lines)} of the log's {logged.rows:,} rows"
        if logged.predicted_rebuilds is not None:
            text += f", with {logged.predicted_rebuilds:,} predicted for all"
    return text


def _listed(builds: Sequence[int] | None) -> str:
    return f"[{','.join(map(str, builds or ()))}]"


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
