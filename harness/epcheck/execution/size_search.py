"""Generates the inputs of each run at sizes that the model takes, by trying them on the CPU.

A graph doesn't declare all that it needs: an input's rank, that two dimensions are equal, or the
length of a position table. Sizes that the user gave are never changed.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from epcheck.errors import InputError
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.inputs import candidates
from epcheck.inputs.candidates import Candidate
from epcheck.inputs.generate import generate
from epcheck.inputs.given import UserInput, apply_user_inputs
from epcheck.inputs.sizes import DimKey
from epcheck.model.graph import stored_bytes
from epcheck.model.types import Model, Step
from epcheck.processes.native_log import without_source_locations
from epcheck.processes.worker import request
from epcheck.records.observations import WorkerFailure

_MAX_CANDIDATES, _MAX_SUGGESTIONS, _MAX_SECONDS = 400, 40, 60.0
_SLOW_RUN_SECONDS = 0.5
_NO_DIGITS = str.maketrans("", "", "0123456789")
_MAX_BYTES = 2**30
"""The limit for the inputs of all steps together, and for any one tensor that is computed."""

_Steps = tuple[Step, ...]
_Dims = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class _Trial:
    """A candidate's steps, and the failure of the first one that the CPU provider didn't run."""

    candidate: Candidate
    steps: _Steps
    failure: WorkerFailure | None = None
    step: int = 0


class SizeSearch:
    """Finds the steps for one model.

    `why_invalid` says why a step's inputs are invalid, if they are. A failure on valid inputs is
    the CPU provider's defect, which other sizes must not hide.
    """

    def __init__(
        self,
        cpu: TargetWorker,
        timeouts: Timeouts,
        why_invalid: Callable[[Model, Sequence[Step], int], str | None],
    ) -> None:
        self._cpu, self._timeouts, self._why_invalid = cpu, timeouts, why_invalid
        self._is_loaded = False

    def steps(self, model: Model, dims: _Dims, given: Mapping[str, UserInput]) -> _Steps:
        """The steps at the default sizes, unless those are refused and others are not."""
        try:
            sized = {*dims, *apply_user_inputs(model, given, dims)[1]}
        except InputError:
            return generate(model, dims, given)  # which raises it with the model's name
        is_decoder_loop = model.decoder and not (sized or model.default_dims)
        if not (is_decoder_loop or candidates.free_axes(model, sized)):
            return generate(model, dims, given)
        first = self._try(Candidate(model), dims, given)
        found = None
        if first is None or _is_run_error(first.failure):
            found = self._search(model, first, dims, given, sized)
        varied = None
        if (best := found or first) and not (best.failure or sized or model.default_dims):
            varied = self._with_varied_last_step(best, given)
        if self._is_loaded:
            self._cpu.ask(request("worker.sessions.unload"), "teardown", self._timeouts.run)
            self._is_loaded = False
        if best is None:
            return generate(model, dims, given)
        if first and found and not self._why_invalid(model, first.steps, first.step):
            return first.steps
        return varied or best.steps

    def _with_varied_last_step(self, trial: _Trial, given: Mapping[str, UserInput]) -> _Steps:
        """Gives the last step another length or image size, wherever the model takes one.

        Only one step changes, so that the run takes about as long as with the batch alone.
        """
        model, steps = trial.candidate.model, trial.steps
        if model.decoder:
            return steps
        taken: dict[DimKey, int] = {}
        for alternatives in candidates.variations(model, steps):
            if alternatives[0].keys() <= taken.keys():
                continue
            # A model that has only two steps is large, so it gets the shorter sizes if it can.
            for sizes in alternatives if len(steps) > 2 else reversed(alternatives):
                candidate = Candidate(model, {**trial.candidate.sizes, **taken, **sizes})
                other = self._try(candidate, {}, given, only_step=len(steps) - 1)
                if other and not other.failure:
                    steps, taken = (*steps[:-1], *other.steps), taken | sizes
                    break
        return steps

    def _search(
        self,
        model: Model,
        first: _Trial | None,
        dims: _Dims,
        given: Mapping[str, UserInput],
        sized: set[str],
    ) -> _Trial | None:
        """Follows up each new error with the sizes that it suggests, and then tries guesses."""
        starts = list(candidates.starting_points(model))
        guesses = [guess for start in starts for guess in candidates.guesses(start, sized)]
        pending, tried = deque([*starts, *guesses]), set[object]()
        errors: set[object] = set()
        deadline = time.monotonic() + _MAX_SECONDS
        while pending and len(tried) < _MAX_CANDIDATES and time.monotonic() < deadline:
            candidate = pending.popleft()
            signature = candidate.model.inputs, repr(candidate.model.decoder)
            if (key := (signature, frozenset(candidate.sizes.items()))) in tried:
                continue
            tried.add(key)
            # The first starting point has the default sizes, which have been tried.
            trial = first if candidate is starts[0] else self._try(candidate, dims, given)
            if trial is None:
                continue
            if trial.failure is None:
                return trial
            if trial.failure.phase != "run" or trial.failure.kind == "timeout":
                # Other sizes won't help. The default steps stay, if they could be generated.
                return trial if first is None else None
            node, _, error = trial.failure.message.rpartition("Status Message:")
            error, refused = without_source_locations(error), trial.steps[trial.step]
            suggested: Iterator[Candidate] = iter(())
            # The same complaint with other numbers is no progress.
            if (
                complaint := (signature, node, trial.step, error.translate(_NO_DIGITS))
            ) not in errors:
                errors.add(complaint)
                suggested = candidates.from_error(candidate, refused, error, sized)
            pending.extendleft(reversed(list(itertools.islice(suggested, _MAX_SUGGESTIONS))))
            if shorter := candidates.shorter_loop(candidate, refused):
                pending.appendleft(shorter)
        return None

    def _try(
        self,
        candidate: Candidate,
        dims: _Dims,
        given: Mapping[str, UserInput],
        only_step: int | None = None,
    ) -> _Trial | None:
        """Runs a candidate's steps. None if they can't be generated within the memory limit."""
        model = candidate.model
        try:
            steps = generate(model, dims, given, chosen=candidate.sizes, max_bytes=_MAX_BYTES)
        except InputError:
            return None
        if only_step is not None:
            steps = steps[only_step : only_step + 1]
        if not steps or any(_largest_tensor_bytes(model, step) > _MAX_BYTES for step in steps):
            return None
        if not self._is_loaded:
            optimize, disabled, idle_model, quiet = False, (), None, True
            settings = self._cpu.stack(), optimize, disabled, idle_model, quiet
            load = request("worker.sessions.load", str(model.path), *settings)
            if failure := self._cpu.ask(load, "load", self._timeouts.build).failure:
                return _Trial(candidate, steps, failure)
            self._is_loaded = True
        for index, step in enumerate(steps):
            run = request("worker.sessions.run", dict(step.feeds))
            limit = min(self._timeouts.run, _MAX_SECONDS)
            response = self._cpu.ask(run, "run", limit)
            if failure := response.failure:
                self._is_loaded = failure.kind == "error"  # else the process has ended
                return _Trial(candidate, steps, failure, index)
            # Skip a slow model's other steps: outside a decoder's loop, they differ little.
            if step.tokens is None and response.value.cpu_seconds > _SLOW_RUN_SECONDS:
                break
        return _Trial(candidate, steps)


def _is_run_error(failure: WorkerFailure | None) -> bool:
    return failure is not None and (failure.kind, failure.phase) == ("error", "run")


def _largest_tensor_bytes(model: Model, step: Step) -> int:
    """The size of the largest inner tensor that depends on the step's named dimensions."""
    largest = 0
    for spec in model.computed:
        if any(dim in step.dims for dim in spec.shape or ()):
            sizes = [
                d if isinstance(d, int) else step.dims.get(d or "", 1) for d in spec.shape or ()
            ]
            largest = max(largest, stored_bytes(spec.elem_type, [math.prod(sizes)]))
    return largest
