"""Finds out once for each target whether it saves compiled models, and in which forms."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from epcheck.checks import verdicts
from epcheck.checks.compiled import saving
from epcheck.checks.compiled.loading import Loader, loader_name
from epcheck.checks.compiled.saving import COMPILER, FORMS, Form, Saved
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation.session_group import open_group
from epcheck.execution.target_worker import TargetWorker
from epcheck.providers.base import is_on
from epcheck.records.messages import CPU
from epcheck.records.observations import NOT_SUPPORTED
from epcheck.suites.state import probe

NO_CONTEXT = "the provider writes no EPContext node"
_REFUSES = "the provider refuses to save a compiled model"
_NULL_CONTEXT = "returned a NULL EPContext node"
"""ONNX Runtime's error for a plugin that compiles, but ignores `ep.context_enable`."""
_NEED_THE_SOURCE = ("ep.enable_weightless", "trt_weight_stripped_engine_enable")


@dataclass
class ContextSupport:
    """What a target has shown of saving compiled models."""

    refused: dict[Form, str] = field(default_factory=dict)
    """For each form that it doesn't save, the reason."""
    saves: set[Form] = field(default_factory=set)
    """The forms in which it saved the probe. A refusal of another model is then a failure."""
    broken: set[Form] = field(default_factory=set)
    """The forms in which even the probe fails. Only the probe's own case then reports that."""
    shows_builds: bool = False
    """True once a compiling session has shown a build. Only then does a count of 0 mean none."""


_SUPPORT: WeakKeyDictionary[TargetWorker, ContextSupport] = WeakKeyDictionary()


def support_of(context: CheckContext) -> ContextSupport:
    """What the target saves. The first call for a target compiles a small model."""
    if context.worker not in _SUPPORT:
        _SUPPORT[context.worker] = _probe(context)
    return _SUPPORT[context.worker]


def is_named(context: CheckContext) -> bool:
    """True if `--check` names this check, so that every case gets all of it."""
    return "compiled" in (*context.settings.checks, *context.settings.extra_checks)


def refusal(saved: Saved) -> str | None:
    """A message, if a model wasn't saved for no fault: the provider can't, or says it can't."""
    failure = saved.record.failure
    if failure is None:
        return None if saved.partitions else NO_CONTEXT
    if failure.kind != "error":
        return None
    if _NULL_CONTEXT in failure.message:
        return NO_CONTEXT
    if NOT_SUPPORTED.search(failure.message) or "NOT_IMPLEMENTED" in failure.message:
        return f"{_REFUSES}: {verdicts.error_text(failure)}"
    return None


def _refusal_at_creation(context: CheckContext, saved: Saved) -> str | None:
    """A message, if the provider can't be created for saving, in whatever words it says so."""
    if saved.record.failure is None or saved.record.failure.kind != "error":
        return None
    idle = saving.save(context, saved.source, [], {}, saved.form, cpu_first=True)
    saving.discard(idle)
    failure = idle.record.failure
    if failure is None or failure.kind != "error":
        return None
    return f"{_REFUSES}: {verdicts.error_text(failure)}"


def _probe(context: CheckContext) -> ContextSupport:
    """Tries each form. If the probe is declined or fails, the later models show what works."""
    spec = context.worker.spec
    if context.provider == CPU and not spec.stack:
        return ContextSupport(dict.fromkeys(FORMS, NO_CONTEXT))
    for key in _NEED_THE_SOURCE:
        if is_on((spec.options | spec.session_options).get(key)):
            text = f"with {key}, a compiled model needs its source model"
            return ContextSupport(dict.fromkeys(FORMS, text))
    support, model = ContextSupport(), probe.make_model(context.run.scratch)
    feeds = [step.feeds for step in model.stored]
    for form in FORMS:
        saved = saving.save(context, model, feeds, {}, form)
        support.shows_builds |= bool(saved.builds)
        if saved.partitions:
            support.saves.add(form)
        why = refusal(saved) or _refusal_at_creation(context, saved)
        if why and not saved.record.fell_back:
            support.refused[form] = why
        elif not is_named(context) and _fails(context, saved):
            support.broken.add(form)
        saving.discard(saved)
    if len({*support.refused, *support.broken}) == len(FORMS):
        context.run.target_pool.spare(context.name, COMPILER).stop()
    return support


def _fails(context: CheckContext, saved: Saved) -> bool:
    """True if saving or loading the probe ends in an error, a crash or a timeout."""
    if not saved.partitions:
        return saved.record.failure is not None and not saved.record.fell_back
    feeds = [step.feeds for step in saved.source.stored]
    with open_group(context, use=loader_name(saved.form)) as group:
        return Loader(group, feeds, {}).calls(saved, None)[-1].record.failure is not None
