"""A target as its users get it, which has to answer right before it is timed, and while it is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck import hardware
from epcheck.checks import verdicts
from epcheck.checks.context import CheckContext, Dims
from epcheck.checks.latency import device_lock
from epcheck.checks.latency import judge as latency
from epcheck.checks.latency.comparability import split_driver
from epcheck.checks.latency.timer import Key, TimedShape, TimingJob
from epcheck.checks.outcomes import stop
from epcheck.checks.parity.observe import check_answers, compare_with_oracle
from epcheck.execution.record_builder import Feeds
from epcheck.execution.target_worker import TargetWorker
from epcheck.hardware import is_software
from epcheck.model.types import Model, Step
from epcheck.processes.native_log import without_source_locations
from epcheck.records.latency import Conditions, Latency
from epcheck.records.observations import CallRecord, SessionRecord
from epcheck.records.results import Verdict
from epcheck.worker.bit_equality import identical

__tracebackhide__ = True


class TimedTarget:
    """A target with its default options, whose answers are checked before and during timing."""

    def __init__(
        self, context: CheckContext, model: Model, feeds: Sequence[Feeds], dims: Dims
    ) -> None:
        self.context, self._model, self._feeds, self._dims = context, model, feeds, dims
        usual = context.worker
        self._spec = usual.provider.as_shipped(usual.spec)
        self._as_checked = self._spec == usual.spec
        if not self._as_checked:
            self.context.worker = TargetWorker(self._spec)
            self.context.executor = self.context.executor.with_worker(self.context.worker)
            self.context.info = replace(
                self.context.info, precision=self.context.worker.provider.precision(self._spec)
            )
        devices = (self.context.info.device or "").split(" and ")  # a stack's
        on_cpu = all(hardware.cpu_name() in each or each.endswith("CPU") for each in devices)
        self.device = device_lock.device_of(self._spec, on_cpu)
        self._steps_timed: Sequence[Step] = ()
        self._proof = SessionRecord(self.context.provider, dry=False)
        self._objection: Verdict | None = None
        self._remarks: list[str] = []

    def qualify(self) -> TimingJob:
        """Only a verbose session shows where the nodes are placed, so one of those comes first."""
        model = self.context.fit(self._model)
        form = next(
            self.context.variants(model, self.context.steps(model, self._feeds, self._dims))
        )
        self._model, self._steps_timed = model, steps = form.model, form.steps
        self._remarks = [form.remark] if form.remark else []
        try:
            shared = self.context.executor.observe_shared(model, steps, "run")
        finally:
            if not self._as_checked:
                self.context.worker.stop()
        self._proof = record = shared.record
        if record.failure:
            verdict = self.context.verdict_on_failure(model, steps, record)
        else:
            verdict = check_answers(self.context, model, steps, record)
        if verdict.status != "pass":
            verdict = _untimed(verdict)
            # Blame reruns the target as the other checks have it.
            stop(
                self.context.keep_for_blame(shared, "run", verdict) if self._as_checked else verdict
            )
        subjects = self._subjects()
        return TimingJob(
            TargetWorker(self._spec),
            model,
            subjects,
            self.device,
            record.derived_options,
            lambda key, outputs: self._is_right(key, subjects[key], outputs),
        )

    def outcome(self, job: TimingJob, group: str) -> latency.LatencyObservation | Verdict:
        if job.failure:
            return _untimed(verdicts.of_failure(self._proof, job.failure))
        if objection := self._objection or self._moved(job):
            return _untimed(objection)
        on_device = "device_memory" in self.context.info.offers and self.device != "cpu"
        timings = tuple(
            latency.timing_of(key, subject, self._model, group, on_device)
            for key, subject in job.subjects.items()
        )
        remarks = list(self._remarks)
        if job.unbound:
            why = without_source_locations(job.unbound).partition("\n")[0]
            remarks.append(f"not timed with tensors on the device: {why}")
        if self.context.worker.provider.engine_glob:
            remarks.append("creation and first run are with the engine cached")
        measured = Latency(timings, self._conditions(), latency.noise_in(timings), tuple(remarks))
        samples = [np.concatenate(latency.samples_of(each)) for each in job.subjects.values()]
        return latency.LatencyObservation(self._proof, measured, samples)

    def _subjects(self) -> dict[Key, TimedShape]:
        steps = self._steps_timed
        shapes = every = latency.shapes_of(steps)
        if self._model.stored or self.context.run.logged_shapes_behind(steps):
            shapes = latency.thinned(every, steps)
        if len(shapes) < len(every):
            self._remarks.append(f"{len(shapes)} of its {len(every)} shapes were timed")
        runs = self._proof.runs
        subjects: dict[Key, TimedShape] = {
            (shape, "host"): TimedShape(at, steps[at], runs[at].outputs)
            for shape, at in shapes.items()
        }
        for shape, at in shapes.items() if "device_memory" in self.context.info.offers else ():
            if all(map(_can_be_bound, [*steps[at].feeds.values(), *runs[at].outputs.values()])):
                subjects[shape, "device"] = TimedShape(at, steps[at], runs[at].outputs)
            else:
                remark = "not timed with tensors on the device: it has one that can't be bound"
                self._remarks = list(dict.fromkeys([*self._remarks, remark]))
        return subjects

    def _is_right(self, key: Key, subject: TimedShape, outputs: Mapping[str, Any]) -> bool:
        """The timed sessions differ from the first in threads, bindings and the runs before."""
        if identical(dict(outputs), dict(subject.outputs)):
            return True
        record = self._proof.but(runs=(CallRecord(0.0, outputs=dict(outputs)),))
        ran = slice(subject.at, subject.at + 1)
        verdict = compare_with_oracle(self.context, self._model, self._steps_timed, record, ran)
        if verdict.status != "pass":
            remark = f"in a timed session at {key[0]}, with tensors on the {key[1]}"
            self._objection = verdicts.with_remark(verdict, remark)
        return verdict.status == "pass"

    def _moved(self, job: TimingJob) -> Verdict | None:
        """Where the release records it, a timed session's own placement counts too."""
        proof = self._proof
        if not (proof.placement and proof.provider in (proof.placement.taken or ())):
            return None
        opened = (each for subject in job.subjects.values() for each in subject.opened)
        if all(proof.provider in (each.taken or ()) for each in opened):
            return None
        return Verdict("fallback", f"{proof.provider} took no node in a timed session")

    def _conditions(self) -> Conditions:
        device, driver = split_driver(self.context.info.device)
        return Conditions(
            cpu=hardware.cpu_name(),
            cores=hardware.usable_cores(),
            device=device,
            driver=driver or hardware.driver_version(self.context.worker.provider.gpu_vendor),
            software=is_software(device),
            precision=self.context.info.precision,
            threads=self.context.settings.threads,
            versions=self.context.info.versions,
        )


def _untimed(verdict: Verdict) -> Verdict:
    return verdicts.with_remark(verdict, "so it was not timed")


def _can_be_bound(value: Any) -> bool:
    is_tensor = isinstance(value, np.ndarray | np.generic)
    return is_tensor and value.dtype.kind not in "OUS" and value.size > 0
