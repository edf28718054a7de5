"""Prepares one target for the `Timer`, and turns what the timer measured into an observation.

A time counts only if the provider took nodes and no answer was wrong, before or while it was timed.
If the answers are not known to be right either, the time is marked as unverified.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from epcheck import hardware
from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext, Dims
from epcheck.checks.device_meter import meter_of
from epcheck.checks.latency import judge
from epcheck.checks.latency.comparability import split_driver
from epcheck.checks.latency.timer import ShapeKey, TimedShape, TimingJob
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.observe import check_answers, compare_with_oracle
from epcheck.errors import EvaluationBugError, EvaluationError
from epcheck.execution.record_builder import Feeds
from epcheck.execution.target_worker import TargetWorker
from epcheck.lines import first_line
from epcheck.model.types import Model, Step
from epcheck.processes import device_lock
from epcheck.processes.native_log import without_source_locations
from epcheck.records.latency import Conditions, Latency
from epcheck.records.observations import CallRecord, SessionRecord
from epcheck.records.results import Verdict
from epcheck.worker.bit_equality import identical

__tracebackhide__ = True

_NOT_TIMED = "so it was not timed"
_NOT_BOUND = "not timed with tensors on the device"


class TimedTarget:
    """A target with its provider's default options, as its users get it.

    The other checks may use stricter options, such as TF32 turned off. The context then gets a
    worker of its own.
    """

    def __init__(
        self, context: CheckContext, model: Model, feeds: Sequence[Feeds], dims: Dims
    ) -> None:
        self.context, self._model, self._feeds, self._dims = context, model, feeds, dims
        self._spec = context.worker.provider.as_shipped(context.worker.spec)
        self._has_own_worker = self._spec != context.worker.spec
        if self._has_own_worker:
            context.worker = TargetWorker(self._spec)
            context.executor = context.executor.with_worker(context.worker)
            precision = context.worker.provider.precision(self._spec)
            context.info = replace(context.info, precision=precision)
        devices = (context.info.device or "").split(" and ")  # a stack may have several
        on_cpu = all(hardware.cpu_name() in name or name.endswith("CPU") for name in devices)
        self.device = device_lock.device_of(self._spec, on_cpu)
        self._steps: Sequence[Step] = ()
        self._untimed_record = SessionRecord(context.provider, dry=False)
        self._wrong_answer: Verdict | None = None
        self._unverified: str | None = None
        self._remarks: list[str] = []

    def prepare_job(self) -> TimingJob:
        """Checks placement and answers in an untimed session, and ends the test if one is wrong.

        That session is separate because only a verbose one shows where the nodes are placed.
        """
        context = self.context
        model = context.fit(self._model)
        steps = context.steps(model, self._feeds, self._dims)
        model, steps, remark = next(context.variants(model, steps))
        self._model, self._steps, self._remarks = model, steps, [remark] if remark else []
        try:
            cached = context.executor.observe_shared(model, steps, "run")
        finally:
            if self._has_own_worker:
                context.worker.stop()
        self._untimed_record = record = cached.record
        if record.failure:
            verdict = context.verdict_on_failure(model, steps, record)
        else:
            verdict = self._accept_unverified(partial(check_answers, context, model, steps, record))
        if verdict.status != "pass":
            verdict = verdicts.with_remark(verdict, _NOT_TIMED)
            if not self._has_own_worker:  # blame reruns a failure with the other checks' options
                verdict = context.keep_for_blame(cached, "run", verdict)
            stop(verdict)
        shapes = self._shapes_to_time()
        worker = TargetWorker(self._spec)
        worker.may_be_fork = False  # the processes are the independent samples of a time
        return TimingJob(
            worker,
            model,
            shapes,
            self.device,
            record.derived_options,
            lambda key, outputs: self._is_right(key, shapes[key], outputs),
            None if self.device == "cpu" else meter_of(context),
        )

    def outcome(self, job: TimingJob, group: str) -> judge.LatencyObservation | Verdict:
        """The times of a finished job, or the verdict that says why they don't count."""
        if job.failure:
            verdict = verdicts.of_failure(self._untimed_record, job.failure)
            return verdicts.with_remark(verdict, _NOT_TIMED)
        if problem := self._wrong_answer or self._fallback_while_timed(job):
            return verdicts.with_remark(problem, _NOT_TIMED)
        meter = job.meter
        timings = tuple(
            judge.timing_of(key, shape, self._model, group, meter.name if meter else None)
            for key, shape in job.shapes.items()
        )
        remarks = [*self._remarks, *judge.remarks_on(timings)]
        if meter and meter.why_none:
            remarks.append(f"device memory and clocks were not measured: {meter.why_none}")
        elif meter and meter.shared:
            remarks.append(f"device memory is by {meter.name}, which counts other processes too")
        if job.binding_error:
            why = first_line(without_source_locations(job.binding_error))
            remarks.append(f"{_NOT_BOUND}: {why}")
        if self.context.worker.provider.engine_glob:
            remarks.append("creation and first run are with the engine cached")
        latency = Latency(
            timings, self._conditions(), judge.noise_in(timings), tuple(remarks), self._unverified
        )
        samples = [np.concatenate(judge.samples_of(shape)) for shape in job.shapes.values()]
        return judge.LatencyObservation(self._untimed_record, latency, samples)

    def _shapes_to_time(self) -> dict[ShapeKey, TimedShape]:
        """Each shape with its tensors on the host, and then on the device if possible."""
        steps, runs = self._steps, self._untimed_record.runs
        indices = all_indices = judge.distinct_shapes(steps)
        if self._model.stored or self.context.run.logged_shapes_of(steps):
            indices = judge.representative_shapes(all_indices, steps)
        if len(indices) < len(all_indices):
            self._remarks.append(f"{len(indices)} of its {len(all_indices)} shapes were timed")
        indices = judge.decoder_shapes(steps) or indices
        shapes: dict[ShapeKey, TimedShape] = {
            (name, "host"): TimedShape(i, steps[i], runs[i].outputs) for name, i in indices.items()
        }
        if "device_memory" not in self.context.info.offers:
            return shapes
        remark = f"{_NOT_BOUND}: an input or output is empty, or not a tensor of numbers"
        for name, i in indices.items():
            if all(map(_can_be_bound, [*steps[i].feeds.values(), *runs[i].outputs.values()])):
                shapes[name, "device"] = TimedShape(i, steps[i], runs[i].outputs)
            elif remark not in self._remarks:
                self._remarks.append(remark)
        return shapes

    def _is_right(self, key: ShapeKey, shape: TimedShape, outputs: Mapping[str, Any]) -> bool:
        """Judges a timed session's outputs, which its threads or bindings may have changed."""
        if identical(dict(outputs), dict(shape.outputs)):
            return True
        record = self._untimed_record.but(runs=(CallRecord(0.0, outputs=dict(outputs)),))
        ran = slice(shape.step_index, shape.step_index + 1)
        compare = partial(compare_with_oracle, self.context, self._model, self._steps, record, ran)
        verdict = self._accept_unverified(compare)
        if verdict.status != "pass":
            remark = f"in a timed session at {key[0]}, with tensors on the {key[1]}"
            self._wrong_answer = verdicts.with_remark(verdict, remark)
        return verdict.status == "pass"

    def _accept_unverified(self, compare: Callable[[], Verdict]) -> Verdict:
        """Calls a parity comparison. If that can't decide, notes why, and lets the timing go on."""
        try:
            verdict = compare()
        except EvaluationBugError:
            raise
        except EvaluationError as error:
            verdict = Verdict("inconclusive", str(error))
        if verdict.status != "inconclusive":
            return verdict
        self._unverified = self._unverified or first_line(verdict.message)
        return verdicts.unless_provider_ran(self._untimed_record, Verdict("pass"))

    def _fallback_while_timed(self, job: TimingJob) -> Verdict | None:
        """A `fallback` if the provider took no node in a timed session, where that is recorded."""
        provider, placement = self._untimed_record.provider, self._untimed_record.placement
        if not (placement and provider in (placement.taken or ())):
            return None
        for shape in job.shapes.values():
            if any(provider not in (session.taken or ()) for session in shape.sessions):
                return Verdict("fallback", f"{provider} took no node in a timed session")
        return None

    def _conditions(self) -> Conditions:
        device, driver = split_driver(self.context.info.device)
        return Conditions(
            cpu=hardware.cpu_name(),
            cores=hardware.usable_cores(),
            device=device,
            driver=driver or hardware.driver_version(self.context.worker.provider.gpu_vendor),
            software=hardware.is_software(device),
            precision=self.context.info.precision,
            threads=self.context.settings.threads,
            versions=self.context.info.versions,
        )


def _can_be_bound(value: Any) -> bool:
    """True for a tensor of numbers that is not empty."""
    is_tensor = isinstance(value, np.ndarray | np.generic)
    return is_tensor and value.dtype.kind not in "OUS" and value.size > 0
