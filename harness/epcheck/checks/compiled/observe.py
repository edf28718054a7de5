"""Saves a model with EPContext nodes in one process, and loads it in another.

A suite's cases share those processes. A user's model gets new ones.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from epcheck.checks import verdicts
from epcheck.checks.compiled import judge, saving
from epcheck.checks.compiled.judge import CompiledObservation
from epcheck.checks.compiled.loading import SECOND, LoadedCall, Loader, loader_name
from epcheck.checks.compiled.saving import COMPILER, FORMS, Form, Saved
from epcheck.checks.compiled.support import is_named, refusal, support_of
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation.session_group import open_group, with_outputs
from epcheck.checks.metrics import SessionMetrics
from epcheck.checks.operator_placement import why_subject_is_untested
from epcheck.checks.outcomes import CheckFailed, NotChecked, PendingResult, stop
from epcheck.checks.parity.observe import compare_with_oracle
from epcheck.checks.registry import CHECKS
from epcheck.checks.state.twins import twin_of
from epcheck.lines import first_line
from epcheck.model import compiled_files
from epcheck.model.types import Model, Step
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict
from epcheck.suites.builder.values import stable_hash
from epcheck.suites.state import probe
from epcheck.worker.bit_equality import identical

__tracebackhide__ = True

# ONNX Runtime raises this as it copies the graph for saving, even if the CPU has that subgraph.
_LOST_OUTER_WEIGHT = re.compile(r'In Node, \("[^"]*", (If|Loop|Scan), .*topologically sorted', re.S)
_NO_CONTEXT_NODE = "Encountered an invalid node while compiling"


def observe(context: CheckContext, model: Model) -> Iterator[CompiledObservation]:
    """Yields one observation, or under `static_shapes` one for each set of input shapes."""
    obstacles = _obstacles(context, model)
    if support_of(context).broken and model.name != probe.CASE_ID:
        context.pending.metrics |= SessionMetrics(failed_in_case=probe.CASE_ID).as_dict()
    if len(obstacles) == len(FORMS):
        stop(Verdict("not_run", obstacles["external"]))
    if model.ort_path:
        stop(Verdict("not_run", "ONNX Runtime saves no compiled model of an .ort file"))
    model, parity = context.fit(model), Verdict("not_run")
    if not (context.dry or _is_declined_case(context, model)):
        parity = _parity_of_source(context, model)
    for variant in context.variants(model, context.steps(model)):
        if cached := context.taken_session("compiled", variant):
            seen = CompiledObservation(cached.record, parity)
            _RoundTrips(context, variant.model, variant.steps, seen).run()
            yield seen


def _obstacles(context: CheckContext, model: Model) -> dict[Form, str]:
    """For each form in which the model is not to be saved, the reason."""
    support = support_of(context)
    broken = () if model.name == probe.CASE_ID else support.broken
    why = f"even a plain model fails when it is compiled: see {probe.CASE_ID}"
    return dict.fromkeys(broken, why) | support.refused


def _is_declined_case(context: CheckContext, model: Model) -> bool:
    """True for a suite's case that the provider left to the CPU. Its answers don't matter."""
    if not model.fixed:
        return False
    executor = context.run.second_workers.executor_for(context.name, model)
    record = executor.observe_shared(model, model.stored, "run", for_parity=True).record
    return not record.failure and bool(record.fell_back or why_subject_is_untested(model, record))


def _parity_of_source(context: CheckContext, model: Model) -> Verdict:
    """The source model's parity, if it is a pass or inconclusive. Anything else ends the test."""
    pending = PendingResult(is_model_check=context.pending.is_model_check)
    try:
        CHECKS["parity"].run(CheckContext(context.name, context.run, pending), model)
        verdict = pending.conclusion()
    except (CheckFailed, NotChecked) as stopped:
        verdict = stopped.verdict
    if verdict.status == "fail":
        text = f"the source model fails: see parity; {first_line(verdict.message)}"
        stop(SessionMetrics(failed_in="parity").added_to(Verdict("not_run", text)))
    if verdict.status not in ("pass", "inconclusive"):
        stop(Verdict(verdict.status, verdict.message))
    return verdict


def _limit_of_the_runtime(model: Model, plain: SessionRecord, error: str) -> str | None:
    """Names the part of a model that no provider could have saved, if the error comes from that."""
    if _LOST_OUTER_WEIGHT.search(error):
        return "a subgraph that reads outer weights"
    # A plugin compiles again once a function is expanded, and only the last call's nodes are kept.
    taken = plain.placement.taken if plain.placement else None
    took_a_body = taken and set(taken.get(plain.provider, ())) - set(model.ops)
    if _NO_CONTEXT_NODE in error and took_a_body:
        return "a plugin's partitions both inside and outside an operator's function body"
    return None


class _RoundTrips:
    """Saves and loads one model in each form, and adds what that shows to `seen`."""

    def __init__(
        self, context: CheckContext, model: Model, steps: Sequence[Step], seen: CompiledObservation
    ) -> None:
        self._context, self._model, self._steps, self._seen = context, model, steps, seen
        self._feeds = [step.feeds for step in steps]
        self._options = context.worker.options(None) | seen.record.derived_options
        self._support = support_of(context)
        self._twin = None if context.dry else twin_of(model, context.run.scratch)

    def run(self) -> None:
        seen, obstacles = self._seen, _obstacles(self._context, self._model)
        for form in self._forms():
            if why := obstacles.get(form):
                seen.untested.append(f"the {form} form, since {why}")
            elif form == "embedded" and saving.is_large(self._model):
                seen.untested.append("the embedded form, since the model is too large for it")
            else:
                self._save_and_load(form)
            if seen.problems or (seen.forms and self._one_form_is_enough()):
                return

    def _forms(self) -> Sequence[Form]:
        """The forms in the order in which they are tried. A suite's cases take turns."""
        return FORMS[::-1] if self._model.fixed and stable_hash(self._model.name) % 2 else FORMS

    def _one_form_is_enough(self) -> bool:
        """True for a suite's case of one partition, but for the probe or with `--check compiled`.

        Each form costs two builds, and a fault of one form would show in other cases too.
        """
        if is_named(self._context) or self._model.name == probe.CASE_ID:
            return False
        return self._model.fixed and self._seen.partitions == 1

    def _save_and_load(self, form: Form) -> None:
        context, seen = self._context, self._seen
        saved = saving.save(context, self._model, self._feeds, self._options, form)
        self._support.shows_builds |= bool(saved.builds)
        why, failure = refusal(saved), saved.record.failure
        if failure and (limit := _limit_of_the_runtime(self._model, seen.record, failure.message)):
            seen.untested.append(f"ONNX Runtime can't save {limit}")
        elif why and not (failure and form in self._support.saves):
            seen.untested.append(f"{why} for this model ({form})")
        elif failure:
            seen.problems.append(judge.of_failure(judge.NOT_SAVED, form, saved.record, failure))
        else:
            seen.forms.append(form)
            seen.partitions = saved.partitions
            signatures = (
                compiled_files.signature(self._model.path),
                compiled_files.signature(saved.path),
            )
            if renamed := judge.of_signature(form, *signatures):
                seen.problems.append(renamed)
            else:
                self._load_beside_twin(saved)
        saving.discard(saved)
        if not self._model.fixed:
            context.run.target_pool.spare(context.name, COMPILER).stop()

    def _load_beside_twin(self, saved: Saved) -> None:
        """Loads the model, and its twin too if there is one and it can be saved."""
        twin = None
        if self._twin and self._twin.digest != self._model.digest:
            twin = saving.save(
                self._context, self._twin, self._feeds[:1], self._options, saved.form
            )
        if twin and (failure := twin.record.failure):
            how = f"{saved.form}, as a model with the same names and other weights"
            if failure.kind == "error":  # other weights may make a model invalid
                self._seen.untested.append(f"other weights ({saved.form}), which can't be saved")
            else:
                self._seen.problems.append(
                    judge.of_failure(judge.NOT_SAVED, how, twin.record, failure)
                )
        self._seen.problems += self._load(saved, twin if twin and twin.partitions else None)
        if twin:
            saving.discard(twin)
        has_files = twin and twin.partitions and not saved.self_contained
        if twin and has_files and not (self._seen.problems or self._one_form_is_enough()):
            self._save_into_same_folder(saved, twin.source)

    def _save_into_same_folder(self, saved: Saved, twin: Model) -> None:
        """Saves the twin under another name beside the model. Each must keep its own payload."""
        feeds, form = self._feeds[:1], saved.form
        second = saving.save(self._context, twin, feeds, self._options, form, beside=saved)
        if failure := second.record.failure:
            how = f"{form}, {SECOND}"
            self._seen.problems.append(
                judge.of_failure(judge.NOT_SAVED, how, second.record, failure)
            )
        else:
            self._seen.problems += self._load(saved, second)

    def _load(self, saved: Saved, twin: Saved | None) -> list[Verdict]:
        """The problems of loading. A failure in a used process is tried again in a new one."""
        use = loader_name(saved.form)
        worker = self._context.run.target_pool.spare(self._context.name, use)
        was_used = worker.is_started
        with open_group(self._context, use=use) as group:
            calls = Loader(group, self._feeds, self._options).calls(saved, twin)
            self._count_builds(calls)
            problems = [problem for call in calls if (problem := self._judge_call(call))]
            failures = [problem for problem in problems if problem.status == "fail"]
            group.tainted |= bool(failures) or not self._model.fixed
        if not (failures and was_used):
            return problems
        alone = self._load(saved, twin)
        if any(problem.status == "fail" for problem in alone):
            return alone
        remark = "it fails only in a process that has loaded the compiled models of earlier cases"
        failure = verdicts.with_remark(failures[0], remark)
        return [replace(failure, metrics=failure.metrics | {"needs": "earlier_case"})]

    def _count_builds(self, calls: Sequence[LoadedCall]) -> None:
        seen, counts = self._seen, [call.builds for call in calls]
        if seen.builds is None or None in counts or not (self._support.shows_builds or any(counts)):
            seen.builds = None
        else:
            seen.builds += sum(count or 0 for count in counts)

    def _judge_call(self, call: LoadedCall) -> Verdict | None:
        how, record, step = f"{call.saved.form}, {call.how}", call.record, call.step
        if record.failure:
            return judge.of_failure(
                judge.NOT_LOADED, how, record, replace(record.failure, step=step)
            )
        if call.builds:
            return judge.of_builds(how, step, call.builds, record.dry)
        if step is None or record.dry:
            return None
        source = call.saved.source
        is_twin = source is not self._model
        before = call.saved.outputs[step] if is_twin else self._seen.record.runs[step].outputs
        after = record.runs[0].outputs
        if identical(before, after):
            return None
        loaded, unsaved = (self._parity(source, step, outputs) for outputs in (after, before))
        return judge.of_other_bits(how, step, loaded, unsaved)

    def _parity(self, source: Model, step: int, outputs: dict[str, Any]) -> Verdict:
        """Holds the outputs of one run to the right answer for the model or its twin."""
        record: SessionRecord = with_outputs(self._seen.record, outputs).but(stack=())
        steps = self._steps if source is self._model else [replace(self._steps[0], expected=None)]
        ran, name = slice(step, step + 1), f"run {step}"
        return compare_with_oracle(self._context, source, steps, record, ran, first_run=name)
