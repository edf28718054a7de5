"""The object that the `target` fixture gives. The work is done in each check's folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar, cast

from epcheck.api.launchers import TargetLauncher, verdict_on_call
from epcheck.api.throwaway import Throwaway, call_request
from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext, Sizes
from epcheck.checks.isolation import options as isolation_options
from epcheck.checks.isolation.process import Process, open_process
from epcheck.checks.memcpy import observe as memcpy
from epcheck.checks.outcomes import stop
from epcheck.checks.outputs import observe as outputs
from epcheck.checks.parity.judge import DRY
from epcheck.checks.rebuilds import observe as rebuilds
from epcheck.checks.rebuilds.cache import Cache
from epcheck.checks.rebuilds.sweep import Sweep
from epcheck.checks.registry import CHECKS
from epcheck.execution import evidence
from epcheck.execution.record_builder import Feeds
from epcheck.model.types import Model
from epcheck.records.bindings import Memory
from epcheck.records.copies import Copies, CopyReport
from epcheck.records.latency import Latency
from epcheck.records.messages import Options
from epcheck.records.observations import Placement, SessionRecord
from epcheck.records.results import Verdict

P = ParamSpec("P")
T = TypeVar("T")

__tracebackhide__ = True


class Target:
    """One provider, for the length of one test.

    A method that takes a model runs it on `feeds`, one mapping for each run, or on generated inputs
    with the given sizes (`N=[4, 8]`). With neither, it takes the model's stored data sets, the
    run's `--dim`, or default sizes.
    """

    def __init__(self, context: CheckContext) -> None:
        self._context = context
        self.name = context.name
        self.provider = context.provider
        self.dry = context.dry

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    def _check(self, name: str, model: Model, **arguments: Any) -> Any:
        """Runs the check with this name, and returns its last observation."""
        return CHECKS[name].run(self._context, model, **arguments)

    def check_parity(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> None:
        """Checks that the outputs equal the stored ones, or an independent reference's."""
        self._check("parity", model, feeds=feeds, dims=dims)

    def check_memcpy(self, model: Model, /, *, budget: int | None = None) -> None:
        """Counts, explains and predicts the inserted copies. `budget` defaults to the run's."""
        self._check("memcpy", model, budget=budget)

    def check_rebuilds(
        self, model: Model, /, *feeds: Feeds, budget: int | None = None, **dims: Sizes
    ) -> None:
        """Counts, times and predicts the builds from cold, and checks the answers after each.

        `budget` defaults to `--max-rebuilds`, then to the configuration's.
        """
        self._check("rebuilds", model, feeds=feeds, dims=dims, budget=budget)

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
        """Checks that runs on the caller's buffers equal plain runs, and touch nothing else.

        `only` names the outputs that get a buffer. `memory` defaults to each kind that the target
        has. `wrong_buffers` adds `check_refusals`, on the same session.
        """
        self._check(
            "outputs",
            model,
            feeds=feeds,
            dims=dims,
            only=[only] if isinstance(only, str) else only,
            memory=memory,
            wrong_buffers=wrong_buffers,
        )

    def check_isolation(self, model: Model, /) -> None:
        """Checks a stack against its members, a wrapper against the providers that it wraps, and
        any other target with several sessions and threads."""
        self._check("isolation", model)

    def check_latency(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> Latency:
        """Times each shape with the provider's default options.

        The test ends here if the provider takes no node, or an answer is wrong. If the answers
        can't be judged, the times are `unverified` and the test is inconclusive.
        """
        return cast("Latency", self._check("latency", model, feeds=feeds, dims=dims).latency)

    def fit(self, model: Model, /) -> Model:
        """Returns a suite's case at an opset that this target loads, if that changes none of its
        operators. Any other model is returned as it is."""
        return self._context.fit(model)

    def run(self, model: Model, feeds: Feeds | None = None, /, **dims: int) -> dict[str, Any]:
        """Returns the outputs, by name, of one run on a new session."""
        context = self._context
        model = context.fit(model)
        steps = context.steps(model, [] if feeds is None else [feeds], dims)
        if self.dry:
            stop(Verdict("not_run", DRY))
        model, steps, _ = next(context.variants(model, steps[:1]))
        return context.new_session(model, steps, "run").runs[0].outputs

    def copies(self, model: Model, /) -> Copies:
        """Counts the Memcpy nodes that are inserted into the model."""
        return memcpy.count_copies(self._context, model)

    def explain_copies(self, model: Model, /, **dims: Sizes) -> CopyReport:
        """Returns each copy with its cause. Fails if the copies break ONNX Runtime's rules."""
        return memcpy.explain_copies(self._context, model, dims)

    def placement(self, model: Model, /) -> Placement:
        """Returns which provider took which nodes."""
        return memcpy.placement_of(self._context, model)

    def sweep(
        self, model: Model, /, *feeds: Feeds, profile: Sequence[str] | None = None, **dims: Sizes
    ) -> Sweep:
        """Runs a sequence of shapes on one new session, from cold.

        `profile` is the minimum, optimum and maximum, such as `("x:1x4", "x:4x4", "x:8x4")`.
        """
        return rebuilds.sweep(self._context, model, feeds, dims, profile)

    def cache(self) -> Cache:
        """Returns a new, empty engine cache for the provider."""
        return Cache(self._context)

    def check_refusals(self, model: Model, /, *feeds: Feeds, **dims: Sizes) -> None:
        """Checks that a buffer of a wrong shape or type is refused without being written to, and
        that the session still works."""
        outputs.check_refusals(self._context, model, feeds, dims)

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
        """Checks that a loop with its cache in the caller's buffers equals plain runs at each step.

        `cache` maps an input to the output that it takes from the step before. Two buffers take
        turns, or with `in_place` one is both.
        """
        steps = self._context.steps(model, feeds, dims)
        outputs.check_decode(self._context, model, steps, cache, in_place, memory)

    def output_copies(
        self, model: Model, /, *feeds: Feeds, memory: Memory | None = None, **dims: Sizes
    ) -> float:
        """Returns the extra bytes at the peak of the last run, over the bytes of its outputs.

        0 is a direct write, and 1 a copy. `memory` defaults to the device's, if there is one.
        """
        steps = self._context.steps(model, feeds, dims)
        return outputs.measure_copies(self._context, model, steps, memory)

    def check_options(self, model: Model, /, *changes: Options) -> None:
        """Checks that a session with changed options and one without behave the same, whichever is
        created first.

        The default changes are the target's `other_options`, else those known for its provider.
        """
        isolation_options.check_options(self._context, model, changes)

    def check_idle(self, model: Model, /) -> None:
        """Checks that the provider changes nothing when the CPU, listed first, takes all nodes."""
        isolation_options.check_idle(self._context, model)

    def process(self, *, fresh: bool = False) -> AbstractContextManager[Process]:
        """Opens a process for several live sessions, apart from the one that the checks use.

        Unless `fresh`, it may have served an earlier block, but none in which anything went wrong,
        threads raced or libraries were unregistered.
        """
        return open_process(self._context, fresh)

    @property
    def throwaway(self) -> Throwaway:
        """Runs functions on this target, in processes that serve nothing else."""
        context = self._context
        launcher = TargetLauncher(context.worker.spec, self.provider, context.pending)
        return Throwaway(self._call_timeout, launcher, context.pending, context.settings.race_seed)

    def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a module-level function in this target's worker, where `open_session` works."""
        context, worker = self._context, self._context.worker
        context.pending.used_target = True
        message = call_request(function, args, kwargs, worker.stack())
        response = worker.ask(message, "call", self._call_timeout)
        if response.failure:
            worker.stop()
            driver = (response.driver,) if response.driver else ()
            record = SessionRecord(self.provider, self.dry, driver=driver)
            if limit := verdicts.stand_in_limit(record, response.failure):
                stop(Verdict("not_run", limit))
        for placement in evidence.placements(response.log):
            context.add_placement(worker.placement_record(placement))
        if response.failure:
            stop(verdict_on_call(response.failure))
        return cast("T", response.value)

    @property
    def _call_timeout(self) -> float:
        """The time limit of a call, which may have to build an engine."""
        timeouts = self._context.settings.timeouts
        return timeouts.build if self._context.worker.provider.may_compile else timeouts.run
