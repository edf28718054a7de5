"""Decides whether a failed session is the provider's fault, or that of the model or its inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks import verdicts
from epcheck.errors import InputError
from epcheck.inputs import profile_fit
from epcheck.loading import positions
from epcheck.loading.datasets import contradiction
from epcheck.loading.load import checker_complaint
from epcheck.model.profile_syntax import FLAGS, Profiles
from epcheck.model.types import Model, Step
from epcheck.oracle.answers import Oracle
from epcheck.providers.tensorrt import tensors_lacking_profiles
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

__tracebackhide__ = True

_OUT_OF_MEMORY = re.compile(
    r"(?i)out.?of.?memory|of memory|is memory for|bad_alloc|failed to allocate|alloc_failed"
)


def says_out_of_memory(message: str) -> bool:
    """True if an error from ONNX Runtime or a driver is about a lack of memory."""
    return _OUT_OF_MEMORY.search(message) is not None


def verdict_on_failure(
    oracle: Oracle,
    model: Model,
    steps: Sequence[Step],
    record: SessionRecord,
    profiles: Profiles | None,
) -> Verdict:
    """The verdict on the record's failure. Raises `InputError` if the model or inputs are bad."""
    failure = record.failure
    assert failure is not None
    if profiles and (verdict := _refused_because_of_profiles(profiles, model, steps, failure)):
        return verdict
    verdict = verdicts.of_failure(record, failure)
    may_be_misspelt = "No Op registered" in failure.message
    if failure.kind != "error" or (verdict.status == "unsupported" and not may_be_misspelt):
        return verdict
    if failure.step is not None and (why := oracle.refusal(model, steps, failure.step)):
        if model.fixed:  # the user didn't choose these inputs
            return Verdict("inconclusive", f"no reference can run these inputs; {why}")
        raise InputError(f"{model.name}: {_bad_inputs(model, steps, failure.step, why)} ({why})")
    # ONNX Runtime runs many models that ONNX's checker rejects, so both must reject an invalid one.
    # ONNX's own node tests are taken to be valid.
    refused = failure.phase == "load" and not model.onnx_rule and not oracle.loads(model)
    if refused and (complaint := checker_complaint(model)):
        raise InputError(f"{model.name}: not a valid model: {complaint}")
    return verdict


def _bad_inputs(model: Model, steps: Sequence[Step], step: int, why: str) -> str:
    """Says what is wrong with the inputs of a run that the CPU provider refuses too."""
    if says_out_of_memory(why):
        return f"run {step} needs more memory than there is, on the CPU provider too"
    if clash := contradiction(model.inputs, steps[step]):
        return f"the inputs of run {step} don't suit the model: {clash}"
    if steps[step].order_is_doubtful:
        return f"the inputs of run {step} may be in another order; {positions.CURE}"
    cure = "give sizes with --dim, or inputs in a test folder"
    return f"the inputs of run {step} don't suit the model; {cure}"


def _refused_because_of_profiles(
    profiles: Profiles, model: Model, steps: Sequence[Step], failure: WorkerFailure
) -> Verdict | None:
    """The verdict on an error that the user's explicit profiles explain, if they do."""
    # Only an exception is a refusal. A silent switch to another provider raises none.
    if failure.kind != "error" or failure.exception is None:
        return None
    step = None if failure.step is None else steps[failure.step]
    if lacking := tensors_lacking_profiles(failure.message):
        text = (
            f"in load: an engine takes {', '.join(map(repr, lacking))}, for which "
            f"{profiles.origin} give no range\n"
            f"cure: give the inputs' ranges with {'/'.join(FLAGS)} instead, and the inner "
            "tensors' are worked out"
        )
    elif step and (outside := profile_fit.outside(profiles, model, step)):
        text = (
            f"in {verdicts.run_named(failure.step or 0, step.line)}: "
            f"{'; '.join(outside.values())}, so the provider refused it: "
            f"{verdicts.error_text(failure)}\n"
            "cure: widen the profile, and call session.disable_fallback() where you deploy it: "
            "otherwise this error can move the session to CUDA for good"
        )
    else:
        return None
    return replace(verdicts.failed_verdict(failure), message=text, blame="model")
