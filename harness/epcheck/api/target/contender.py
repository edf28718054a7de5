"""A target as its users get it, which has to answer right before it is timed, and while it is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.api.outcomes import Notes, stop
from epcheck.api.rivals import Timed
from epcheck.api.target.base import Feeds, Sizes, TargetBase
from epcheck.api.workbench import Workbench
from epcheck.checks import common, latency, parity
from epcheck.checks.likeness import is_software, split_driver
from epcheck.corpus.model import Model, Step
from epcheck.records.latency import Conditions, Latency
from epcheck.records.observations import Stage, Trial
from epcheck.records.results import Verdict
from epcheck.runner.native_log import without_source_locations
from epcheck.targets import hardware
from epcheck.trials import device_lock
from epcheck.trials.station import Station
from epcheck.trials.timing import Entrant, Key, Subject
from epcheck.worker.sameness import identical

__tracebackhide__ = True


class Contender(TargetBase):
    def __init__(
        self,
        name: str,
        bench: Workbench,
        notes: Notes,
        model: Model,
        feeds: Sequence[Feeds],
        dims: Mapping[str, Sizes],
    ) -> None:
        super().__init__(name, bench, notes)
        self.notes, self._model, self._feeds, self._dims = notes, model, feeds, dims
        usual = self._station
        self._spec = usual.provider.as_shipped(usual.spec)
        self._as_checked = self._spec == usual.spec
        if not self._as_checked:
            self._station = Station(self._spec)
            self._observer = self._observer.on(self._station, bench.settings.limits)
            self._info = replace(self._info, precision=self._station.provider.precision(self._spec))
        devices = (self._info.device or "").split(" and ")  # a stack's
        on_cpu = all(hardware.cpu_name() in each or each.endswith("CPU") for each in devices)
        self.device = device_lock.device_of(self._spec, on_cpu)
        self._steps_timed: Sequence[Step] = ()
        self._proof = Trial(self.provider, dry=False)
        self._objection: Verdict | None = None
        self._remarks: list[str] = []

    def qualify(self) -> Entrant:
        """Only a verbose session shows where the nodes are placed, so one of those comes first."""
        model = self.fit(self._model)
        form = next(self._forms(model, self._steps(model, self._feeds, self._dims)))
        self._model, self._steps_timed = model, steps = form.model, form.steps
        self._remarks = [form.remark] if form.remark else []
        try:
            shared = self._observer.share(model, steps, "run")
        finally:
            if not self._as_checked:
                self._station.close()
        self._proof = trial = shared.trial
        if trial.trouble:
            verdict = self._of_trouble(model, steps, trial, trial.trouble)
        else:
            verdict = self._numbers(model, steps, trial)
        if verdict.status != "pass":
            verdict = _untimed(verdict)
            # Blame reruns the target as the other checks have it.
            stop(self._kept(shared, "run", verdict) if self._as_checked else verdict)
        subjects = self._subjects()
        return Entrant(
            Station(self._spec),
            model,
            subjects,
            self.device,
            trial.derived_options,
            lambda key, outputs: self._is_right(key, subjects[key], outputs),
        )

    def outcome(self, entrant: Entrant, group: str) -> Timed:
        if entrant.trouble:
            verdict = _untimed(common.of_trouble(self._proof, entrant.trouble))
            return Timed(verdict, self.notes)
        if objection := self._objection or self._moved(entrant):
            return Timed(_untimed(objection), self.notes)
        on_device = "device_memory" in self._info.offers and self.device != "cpu"
        timings = tuple(
            latency.timing_of(key, subject, self._model, group, on_device)
            for key, subject in entrant.subjects.items()
        )
        remarks = list(self._remarks)
        if entrant.unbound:
            why = without_source_locations(entrant.unbound).partition("\n")[0]
            remarks.append(f"not timed with tensors on the device: {why}")
        if self._station.provider.engine_glob:
            remarks.append("creation and first run are with the engine cached")
        measured = Latency(timings, self._conditions(), latency.noise_in(timings), tuple(remarks))
        verdict = common.unless_provider_ran(
            self._proof, Verdict("pass", latency.message(measured))
        )
        samples = [np.concatenate(latency.samples_of(each)) for each in entrant.subjects.values()]
        return Timed(verdict, self.notes, measured, samples)

    def _subjects(self) -> dict[Key, Subject]:
        steps = self._steps_timed
        shapes = every = latency.shapes_of(steps)
        if self._model.stored or self._bench.traffic_behind(steps):
            shapes = latency.thinned(every, steps)
        if len(shapes) < len(every):
            self._remarks.append(f"{len(shapes)} of its {len(every)} shapes were timed")
        runs = self._proof.runs
        subjects: dict[Key, Subject] = {
            (shape, "host"): Subject(at, steps[at], runs[at].outputs)
            for shape, at in shapes.items()
        }
        for shape, at in shapes.items() if "device_memory" in self._info.offers else ():
            if all(map(_can_be_bound, [*steps[at].feeds.values(), *runs[at].outputs.values()])):
                subjects[shape, "device"] = Subject(at, steps[at], runs[at].outputs)
            else:
                remark = "not timed with tensors on the device: it has one that can't be bound"
                self._remarks = list(dict.fromkeys([*self._remarks, remark]))
        return subjects

    def _is_right(self, key: Key, subject: Subject, outputs: Mapping[str, Any]) -> bool:
        """The timed sessions differ from the first in threads, bindings and the runs before."""
        if identical(dict(outputs), dict(subject.outputs)):
            return True
        precision = self._info.precision or "fp32"
        wanted = self._bench.oracle.answer(self._model, self._steps_timed, precision)[subject.at]
        override = self._bench.settings.override_for(self._model.name, self.name)
        trial = self._proof.but(runs=(Stage(0.0, outputs=dict(outputs)),))
        verdict = parity.judge(trial, [subject.step], (wanted,), precision, override)
        if verdict.status != "pass":
            remark = f"in a timed session at {key[0]}, with tensors on the {key[1]}"
            self._objection = common.with_remark(verdict, remark)
        return verdict.status == "pass"

    def _moved(self, entrant: Entrant) -> Verdict | None:
        """Where the release records it, a timed session's own placement counts too."""
        proof = self._proof
        if not (proof.placement and proof.provider in (proof.placement.taken or ())):
            return None
        opened = (each for subject in entrant.subjects.values() for each in subject.opened)
        if all(proof.provider in (each.taken or ()) for each in opened):
            return None
        return Verdict("fallback", f"{proof.provider} took no node in a timed session")

    def _conditions(self) -> Conditions:
        device, driver = split_driver(self._info.device)
        return Conditions(
            cpu=hardware.cpu_name(),
            cores=hardware.usable_cores(),
            device=device,
            driver=driver or hardware.driver_version(self._station.provider.gpu_vendor),
            software=is_software(device),
            precision=self._info.precision,
            threads=self._bench.settings.threads,
            versions=self._info.versions,
        )


def _untimed(verdict: Verdict) -> Verdict:
    return common.with_remark(verdict, "so it was not timed")


def _can_be_bound(value: Any) -> bool:
    is_tensor = isinstance(value, np.ndarray | np.generic)
    return is_tensor and value.dtype.kind not in "OUS" and value.size > 0
