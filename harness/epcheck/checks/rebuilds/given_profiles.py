"""Whether the profiles that a user gave took effect, judged by what the provider did."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.execution.profiles import taken_in
from epcheck.inputs import profile_fit
from epcheck.model.profile_syntax import Profiles, as_options
from epcheck.model.types import Model, Step
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict


def judge(
    verdict: Verdict, given: Profiles, model: Model, steps: Sequence[Step], record: SessionRecord
) -> Verdict:
    """Adds to the verdict on a session that ran to its end."""
    taken = taken_in(record)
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
    options = record.derived_options or as_options(given.ranges)
    metrics = verdict.metrics | {"profile": options, "cautions": cautions}
    if verdict.status == "pass" and (why := _without_effect(given, model, steps, record)):
        text = f"{verdict.message}: the explicit profiles did not take effect: {why}"
        return Verdict("fail", text, "invariant", "provider", metrics)
    return replace(verdict, metrics=metrics)


def _without_effect(
    given: Profiles, model: Model, steps: Sequence[Step], record: SessionRecord
) -> str | None:
    for name, axes in taken_in(record).items():
        for axis, stored in axes.items() if name in given.ranges else ():
            asked = [tuple(s[axis] for s in r) for r in given.ranges[name] if axis < len(r.min)]
            if asked != list(stored):
                return f"axis {axis} of {name!r} was built for {list(stored)}, not for {asked}"
    for at, step in enumerate(steps):
        if out := _outside(given, model, step, record):
            return f"in run {at} {out}, yet it ran"
    return None


def _outside(given: Profiles, model: Model, step: Step, record: SessionRecord) -> str:
    taken = taken_in(record)
    found = profile_fit.outside(given, model, step)
    return "; ".join(text for name, text in found.items() if name in taken)


def _is_fixed_input(name: str, model: Model) -> bool:
    return any(spec.name == name and not spec.is_dynamic for spec in model.inputs)
