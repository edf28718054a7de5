"""Advises how to avoid engine rebuilds: with an explicit TensorRT profile, or in another way."""

from collections.abc import Sequence

from epcheck.checks import verdicts
from epcheck.checks.rebuilds import build_counts
from epcheck.checks.rebuilds.metrics import ProfileAdvice
from epcheck.checks.rebuilds.prediction import BuildPredictor
from epcheck.providers.base import is_on
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

CURE_WITH_PROFILE = "give the provider a profile that covers these shapes"


def cure_without_profile(options: Options, unnameable: Sequence[str]) -> str:
    """What to do where no profile can be written, given the target's options.

    `unnameable` are the tensors whose names the syntax of a profile can't hold.
    """
    if unnameable:
        return f"rename the tensor {unnameable[0]!r}, which the provider can't take in a profile"
    if is_on(options.get("disable_dynamic_shapes")):
        return "drop the option disable_dynamic_shapes, or pad the inputs to one shape"
    return "pad the inputs to one shape, or keep a session for each of a few shapes"


def assess_profile(
    options: Options,
    predictor: BuildPredictor,
    record: SessionRecord | None,
    parity: Verdict | None,
) -> ProfileAdvice:
    """The advice to set `options`, which is verified if they were seen to work.

    `record` and `parity` are those of the same steps with the options, if they were tried.
    """
    advice = ProfileAdvice(options=options, verified=False, caveats=_caveats(predictor))
    if predictor.guessed_dims:
        advice.guessed_dims = predictor.guessed_dims
    if predictor.model_limits:
        advice.model_limits = {dim: limit.most for dim, limit in predictor.model_limits.items()}
    if record is None:
        advice.why_not = "--verify-advice is no"
    elif why := _why_profile_failed(record, predictor.ops, parity):
        advice.why_not = why
    else:
        advice.verified = True
        advice.builds, advice.timing = record.builds, build_counts.timing(record)
    return advice


def _why_profile_failed(
    record: SessionRecord, ops: Sequence[str], parity: Verdict | None
) -> str | None:
    if record.failure:
        return verdicts.of_failure(record, record.failure).message
    if why := build_counts.why_count_is_unreliable(record, ops):
        return why
    if record.fell_back or record.builds is None or any(record.builds[1:]):
        return f"with these options, the builds were {record.builds}"
    if parity and parity.status == "fail":
        return f"with these options, {parity.message}"
    return None


def _caveats(predictor: BuildPredictor) -> list[str]:
    """What a user should know before relying on the advised profile."""
    caveats = []
    if dims := predictor.guessed_dims:
        caveats.append(
            f"the range of {', '.join(dims)} is only a guess, and a size outside it fails: "
            "give your real shapes with --shape-log FILE, or with --dim NAME=LEAST,MOST"
        )
        if predictor.max_tokens:
            caveats.append(f"the model takes up to {predictor.max_tokens} tokens in a row")
    for dim, limit in predictor.model_limits.items():
        caveats.append(
            f"{dim} goes up to {limit.most}, the most that the model takes; narrow it if your "
            "inputs are shorter"
        )
    if count := predictor.uncacheable_engines:
        caveats.append(
            f"with these options every process builds {count} engine(s) again, even with a "
            "cache: the provider takes another engine's names for a change of profile"
        )
    if predictor.sizes_depend_on_data:
        caveats.append("intermediate tensors' sizes depend on the data, so widen their ranges")
    elif predictor.may_miss_log_rows:
        caveats.append(
            "intermediate tensors' ranges cover only the rows of the log that ran, so widen them"
        )
    if names := predictor.unmeasured_tensors:
        caveats.append(
            f"{', '.join(map(repr, names))} could not be measured: the ranges are those that "
            "the provider stored, with 1 for each fixed axis, which it doesn't read"
        )
    return caveats
