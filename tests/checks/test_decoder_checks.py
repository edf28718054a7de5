"""The checks run a decoder on its own outputs, and catch faults that are planted in that loop."""

import ctypes
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import small_decoders

from epcheck.checks.outcomes import CheckFailed, PendingResult
from support import open_run_context

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_context(tmp_path_factory):
    with closing(open_run_context(tmp_path_factory.mktemp("decoders"))) as context:
        yield context


def plant(fault):
    """Makes this worker's runs of `FROM_MASK` commit the fault. None undoes it."""
    session = onnxruntime.InferenceSession
    for method in {"run", "run_with_iobinding"} & vars(session).keys():
        delattr(session, method)
    run, run_bound = session.run, session.run_with_iobinding

    def wrong_after_32(self, names, feeds, options):
        y, *caches = run(self, names, feeds, options)
        return [y * 1.01 if feeds["past_key"].shape[2] == 32 else y, *caches]

    def loses_the_first_slot(self, binding, options):
        run_bound(self, binding, options)
        ctypes.memset(binding.get_outputs()[0].data_ptr(), 0, 64)

    if fault == "plain":
        session.run = wrong_after_32
    elif fault == "shared":
        session.run_with_iobinding = loses_the_first_slot


@pytest.fixture
def planting(run_context):
    yield lambda fault: run_context.target("cpu").call(plant, fault)
    run_context.target("cpu").call(plant, None)


@pytest.mark.parametrize("name", ["FROM_MASK", "FIXED_CACHE", "MERGED", "RECURRENT", "SCATTERED"])
def test_each_kind_of_decoder_passes_on_its_own_outputs(run_context, name):
    model, pending = run_context.model(getattr(small_decoders, name)), PendingResult()
    run_context.target("cpu", pending).check_parity(model)
    assert pending.conclusion().status == "pass"
    shares = name in ("FROM_MASK", "FIXED_CACHE")
    assert pending.metrics.get("shared_buffers") == ("host" if shares else None)

    executor, planned = run_context.executors["cpu"], run_context.steps(model, {}, True)
    steps = executor.with_own_past(model, planned, "run")
    runs = executor.observe_shared(model, steps, "run").record.runs
    assert any(step.carried for step in planned)
    for index, step in enumerate(planned):
        for past, (runs_back, present) in step.carried.items():
            # The very same array, which also shows that there was only one session.
            assert steps[index].feeds[past] is runs[index - runs_back].outputs[present]


def test_a_wrong_step_fails_and_is_kept_with_the_past_that_it_got(run_context, planting):
    planting("plain")
    pending = PendingResult()
    with pytest.raises(CheckFailed, match=r"'y' in run 5 .*past=32"):
        run_context.target("cpu", pending).check_parity(run_context.model(small_decoders.FROM_MASK))
    step, before = pending.failure_to_blame.steps[5], pending.failure_to_blame.record.runs[4]
    assert np.array_equal(step.feeds["past_key"], before.outputs["keys"])
    assert not step.carried


def test_a_fault_that_needs_a_shared_buffer_fails(run_context, planting):
    planting("shared")
    verdict = run_context.check("cpu", "check_parity", small_decoders.FROM_MASK)
    assert (verdict.kind, verdict.blame) == ("mismatch", "provider")
    assert verdict.message.startswith("with past and present in one host buffer, output 'keys'")
