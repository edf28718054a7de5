"""Whether the profiles that a user gave took effect, judged by what the provider did."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks.common import failure
from epcheck.checks.rebuild_causes import run_named
from epcheck.corpus import profile_fit
from epcheck.corpus.model import Model, Step
from epcheck.corpus.profile_syntax import FLAGS, Profiles, as_options
from epcheck.providers.tensorrt import tensors_lacking_profiles
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict
from epcheck.trials.profiles import taken_in


def of_trouble(
    given: Profiles, model: Model, steps: Sequence[Step], trial: Trial
) -> Verdict | None:
    """The verdict on a refusal that the profiles account for."""
    trouble = trial.trouble
    # Only an exception is a refusal. A switch of provider raises none.
    if trouble is None or trouble.kind != "error" or trouble.exception is None:
        return None
    failed = failure(trouble)
    if lacking := tensors_lacking_profiles(trouble.message):
        text = (
            f"in load: an engine takes {', '.join(map(repr, lacking))}, for which {given.origin} "
            f"give no range\ncure: give the inputs' ranges with {'/'.join(FLAGS)} instead, and "
            "the inner tensors' are worked out"
        )
    elif trouble.step is not None and (out := _outside(given, model, steps[trouble.step], trial)):
        text = (
            f"in {run_named(trouble.step, steps[trouble.step].line)}: {out}, so the provider "
            "refused it"
            f"{failed.message.removeprefix(f'in run {trouble.step}')}\n"
            "cure: widen the profile, and call session.disable_fallback() where you deploy it: "
            "otherwise this error can move the session to CUDA for good"
        )
    else:
        return None
    return replace(failed, message=text, blame="model")


def judge(
    verdict: Verdict, given: Profiles, model: Model, steps: Sequence[Step], trial: Trial
) -> Verdict:
    """Adds to the verdict on a session that ran to its end."""
    taken = taken_in(trial)
    cautions = [
        f"{given.origin}: no engine takes {name!r}, and such a name makes the provider rebuild in "
        "every process, even with a cache"
        for name in given.ranges
        if taken and name not in taken and not _is_fixed_input(name, model)
    ]
    if given.count > 1:
        cautions.append(
            f"{given.origin}: {given.count} profiles are built, but ONNX Runtime only ever selects "
            "the first"
        )
    options = trial.derived_options or as_options(given.ranges)
    metrics = verdict.metrics | {"profile": options, "cautions": cautions}
    if verdict.status == "pass" and (why := _without_effect(given, model, steps, trial)):
        text = f"{verdict.message}: the explicit profiles did not take effect: {why}"
        return Verdict("fail", text, "invariant", "provider", metrics)
    return replace(verdict, metrics=metrics)


def _without_effect(
    given: Profiles, model: Model, steps: Sequence[Step], trial: Trial
) -> str | None:
    for name, axes in taken_in(trial).items():
        for axis, stored in axes.items() if name in given.ranges else ():
            asked = [tuple(s[axis] for s in r) for r in given.ranges[name] if axis < len(r.min)]
            if asked != list(stored):
                return f"axis {axis} of {name!r} was built for {list(stored)}, not for {asked}"
    for at, step in enumerate(steps):
        if out := _outside(given, model, step, trial):
            return f"in run {at} {out}, yet it ran"
    return None


def _outside(given: Profiles, model: Model, step: Step, trial: Trial) -> str:
    taken = taken_in(trial)
    found = profile_fit.outside(given, model, step)
    # An input that no engine takes is refused only through the inner tensors that follow from it.
    return "; ".join(text for name, text in found.items() if trial.trouble or name in taken)


def _is_fixed_input(name: str, model: Model) -> bool:
    return any(spec.name == name and not spec.is_dynamic for spec in model.inputs)
