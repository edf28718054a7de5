"""A target's way with buffers that the caller supplies."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from epcheck.api.outcomes import stop
from epcheck.api.target.base import Feeds, Sizes, TargetBase
from epcheck.checks import common, output_copies, outputs
from epcheck.checks.outputs import Evidence
from epcheck.corpus.inputs import generate
from epcheck.corpus.model import Model, Step
from epcheck.errors import InputError
from epcheck.oracle.wanted import Wanted
from epcheck.providers.base import is_on
from epcheck.records.bindings import Memory
from epcheck.records.observations import Trouble
from epcheck.records.results import Verdict
from epcheck.textfiles import unknown_name
from epcheck.trials import output_sizes
from epcheck.trials.bound_runs import BoundRuns, Plan
from epcheck.trials.observer import Shared
from epcheck.trials.station import Station

__tracebackhide__ = True

_CAPTURE_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable", "enableGraphCapture")
_WARM_UP = """<ir_version: 9, opset_import: ["": 17]>
    warm_up (float[4,1] x, float[1,8] w) => (float[4,8] y) { y = Add(x, w) }"""


class Outputs(TargetBase):
    def check_outputs(
        self,
        model: Model,
        /,
        *feeds: Feeds,
        only: str | Sequence[str] | None = None,
        memory: Memory | None = None,
        wrong_buffers: bool = False,
        **dims: Sizes,
    ) -> None:
        """Runs on the caller's buffers equal plain runs, and touch nothing else.

        `only` names the outputs that get a buffer. `memory` defaults to each that the target has.
        `wrong_buffers` adds `check_refusals`, on the same session.
        """
        steps = self._steps(model, feeds, dims)
        names = None if only is None else (only,) if isinstance(only, str) else tuple(only)
        _require("output", names or (), [spec.name for spec in model.outputs], model)
        measurable = names is None and self._why_unmeasurable() is None
        measured = output_sizes.first_large(model, steps) if measurable else None
        plan = Plan(self._memories(memory), names, measured, wrong_buffers)
        evidence = self._bound_runs(model, steps, plan)
        verdict = outputs.judge(evidence)
        if verdict.status != "fail" and (copy := self._copy(evidence)).status == "pass":
            message = f"{verdict.message}; {copy.message}"
            verdict = replace(verdict, message=message, metrics=verdict.metrics | copy.metrics)
        self._notes.add(verdict)

    def check_refusals(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> None:
        """A buffer of a wrong shape or type is refused unwritten, and the session still works."""
        steps = self._steps(model, feeds, dims)[-1:]
        evidence = self._bound_runs(model, steps, Plan(self._memories(None), wrong_buffers=True))
        self._notes.add(outputs.judge_refusals(evidence))

    def check_decode(
        self,
        model: Model,
        cache: Mapping[str, str],
        /,
        *feeds: Feeds,
        in_place: bool = False,
        memory: Memory | None = None,
        **dims: Sizes,
    ) -> None:
        """A loop with its cache in the caller's buffers equals plain runs at every step.

        `cache` maps an input to the output that it takes from the step before. Two buffers take
        turns, or with `in_place` one is both.
        """
        _require("input", cache, model.input_names, model)
        _require("output", cache.values(), [spec.name for spec in model.outputs], model)
        steps = self._steps(model, feeds, dims)
        plan = Plan(self._memories(memory), cache=cache, in_place=in_place)
        self._notes.add(outputs.judge(self._bound_runs(model, steps, plan)))

    def output_copies(
        self, model: Model, /, *feeds: Feeds, memory: Memory | None = None, **dims: Sizes
    ) -> float:
        """Extra bytes at the peak of the last run, over the bytes of its bound outputs.

        0 is a direct write, and 1 a copy. `memory` defaults to the device's, if there is one.
        """
        steps = self._steps(model, feeds, dims)
        if why := self._why_unmeasurable():
            stop(Verdict("not_run", why))
        bench = self._bench
        steps, forms = output_sizes.measurable(model, steps, bench.cpu, bench.settings.limits)
        if self._station.provider.engine_glob and not self.dry:
            self._anew(model, steps, "run")  # a build's workspace would count as a copy
        plan = Plan(self._memories(memory)[-1:], (), (len(steps) - 1, forms))
        verdict = self._copy(self._bound_runs(model, steps, plan))
        if verdict.status != "pass":
            stop(verdict)
        ratio = float(verdict.metrics[output_copies.RATIO])
        if ratio >= self._notes.metrics.get(output_copies.RATIO, 0):  # a result has the largest
            self._notes.metrics |= verdict.metrics
            self._notes.add(verdict)
        return ratio

    def _copy(self, evidence: Evidence) -> Verdict:
        provider, seen = self._station.provider, evidence.seen
        if seen.peak is None:
            return Verdict("not_run", "no output was large enough to measure")
        built = provider.may_compile and not self.dry and provider.builds(seen.measuring_log)
        return output_copies.judge(evidence.trial, seen.peak, bool(built))

    def _memories(self, memory: Memory | None) -> tuple[Memory, ...]:
        own: tuple[Memory, ...] = ("host", "device")
        if memory is not None and memory not in own:
            raise InputError(unknown_name("memory", memory, own))
        if "device_memory" not in self._info.offers:
            own = ("host",)
        if memory is not None and memory not in own:
            stop(Verdict("not_run", "needs a provider with device memory"))
        return own if memory is None else (memory,)

    def _why_unmeasurable(self) -> str | None:
        if self.dry and self._station.provider.dry_family == "migraphx":
            return "the dry MIGraphX takes no output buffers, so the provider's copy is its doing"
        return None

    def _bound_runs(self, model: Model, steps: Sequence[Step], plan: Plan) -> Evidence:
        """Stops the test unless the session got to its end."""
        spec, bench = self._station.spec, self._bench
        for option in (name for name in _CAPTURE_OPTIONS if is_on(spec.options.get(name))):
            stop(Verdict("not_run", f"with {option} a session must keep its first buffers"))
        # A plugin may pool its memory across sessions, and a copy would then allocate nothing.
        own = Station(spec) if plan.measured and "plugin" in self._info.offers else None
        observer = self._observer.on(own, bench.settings.limits) if own else self._observer
        seen = BoundRuns(plan, model, steps)
        try:
            if own and own.provider.builds_last_for_process:
                # Or the start of its shader compiler would be measured too.
                tiny = bench.model(_WARM_UP, bench.scratch)
                observer.observe(tiny, generate(tiny, {})[:1], "run")
            trial = observer.observe(model, steps, "run", script=seen)
        finally:
            if own:
                own.close()
        override = bench.settings.override_for(model.name, self.name)
        evidence = Evidence(model, trial, seen, self._oracle(model, seen), override)
        if trial.trouble:
            stop(outputs.failure_so_far(evidence) or self._stopped(evidence, trial.trouble))
        if limit := common.stand_in_limit(trial, Trouble("error", "run", "")):
            stop(Verdict("not_run", limit))  # it may be the stand-in that refused a buffer
        return evidence

    def _oracle(self, model: Model, seen: BoundRuns) -> Callable[[int], dict[str, Wanted]]:
        precision = self._info.precision or "fp32"
        return functools.cache(
            lambda step: self._bench.oracle.answer(model, [seen.steps[step]], precision)[0]
        )

    def _stopped(self, evidence: Evidence, trouble: Trouble) -> Verdict:
        model, trial, seen = evidence.model, evidence.trial, evidence.seen
        if self.dry and trouble.kind == "timeout" and trouble.phase == "run":
            return Verdict("not_run", "a dry run timed out, as one that loops on junk values may")
        if seen.doing is None or trouble.phase != "run":
            verdict = self._of_trouble(model, seen.steps, trial, trouble)
            return self._kept(
                Shared(model, seen.steps, trial, self._observer.earlier), "run", verdict
            )
        verdict = common.of_trouble(trial, trouble)
        if verdict.kind == "error":
            for spec in model.outputs:
                if evidence.shape_is_random(trouble.step or 0, spec.name):
                    text = f"output {spec.name!r} has a random shape, which no buffer can fit"
                    return Verdict("inconclusive", text)
        return replace(verdict, message=f"{seen.doing}, {verdict.message}")


def _require(what: str, names: Iterable[str], known: Sequence[str], model: Model) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{model.name}: {unknown_name(what, name, known)}")
