"""The `outputs` check catches each fault that is planted in the CPU provider's bound runs."""

import ctypes
import os

import numpy as np
import onnxruntime
import pytest

from epcheck.errors import InputError

RELU = "(float[N,K] x) => (float[N,K] y) { y = Relu(x) }"
KV_CACHE = {"past_key": "present_key", "past_value": "present_value"}


def floats(address, count):
    """A writable view of the float32 values at an address."""
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))


def plant(fault):
    """Makes each bound run in this worker commit the fault after its real work. None undoes it."""
    session = onnxruntime.InferenceSession
    if "run_with_iobinding" in vars(session):
        del session.run_with_iobinding
    if fault is None:
        return
    run, history = session.run_with_iobinding, []

    def faulty(self, binding, options):
        y = binding.get_outputs()[1 if fault == "late_in_the_cache" else 0]
        address, count = y.data_ptr(), int(np.prod(y.shape()))
        before = floats(address, count).copy() if y.data_type() == "tensor(float)" else None
        if fault == "unusable" and "refused" in history:
            raise RuntimeError("out of order")
        try:
            run(self, binding, options)
        except RuntimeError:
            history.append("refused")
            if fault == "writes_then_refuses":
                ctypes.memset(address, 0, 4)
            if fault != "accepts":
                raise
        else:
            corrupt(fault, floats(address - 4, count + 2), before, history)
            history.append(address)

    session.run_with_iobinding = faulty


def corrupt(fault, padded, before, history):
    """Commits a fault on an output's buffer, which `padded` has with one element on each side."""
    y = padded[1:-1]
    if fault in ("before", "after"):
        padded[0 if fault == "before" else -1] = 0
    elif fault == "skips_a_zero":
        y[y == 0] = before[y == 0]
    elif fault == "skips_the_last":
        y[-1] = before[-1]
    elif fault == "adds_nothing_of_the_old":
        y += 0 * before
    elif fault == "slightly_wrong" or (fault == "late_in_the_cache" and y.size > 100):
        y[-1] += 1e-3
    elif fault == "stale" and history:
        floats(history[-1], 1)[0] = 7
    elif fault == "crash":
        os.abort()


def scribble_on_inputs():
    """Makes each bound run in this worker change its last input's buffer."""
    bind = onnxruntime.IOBinding.bind_input
    run = onnxruntime.InferenceSession.run_with_iobinding
    addresses = []

    def recording(self, *args):
        addresses.append(args[-1])
        bind(self, *args)

    def faulty(self, *args):
        run(self, *args)
        floats(addresses[-1], 1)[0] += 1

    onnxruntime.IOBinding.bind_input = recording
    onnxruntime.InferenceSession.run_with_iobinding = faulty


@pytest.fixture
def planted(run_context):
    """A function that plants a fault in the CPU's worker until the test ends."""
    yield lambda fault: run_context.target("cpu").call(plant, fault)
    run_context.target("cpu").call(plant, None)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("before", "invariant", "4 byte(s) before the buffer of output 'y' and 0 after"),
        ("after", "invariant", "0 byte(s) before the buffer of output 'y' and 4 after"),
        ("skips_a_zero", "invariant", "of output 'y' were never written"),
        ("adds_nothing_of_the_old", "mismatch", "got nan"),
        ("slightly_wrong", "mismatch", "is not a plain run's: 1 of 15 elements differ; at [2, 4]"),
        ("stale", "invariant", "when it was no longer bound"),
        ("accepts", "invariant", "float32[3, 4] for float32[3, 5] in host memory: it was accepted"),
        ("writes_then_refuses", "invariant", "was refused only after"),
        ("unusable", "error", "after wrong buffers were refused, in run 0: out of order"),
        ("crash", "crash", "with outputs bound to host memory"),
    ],
)
def test_a_planted_fault_is_named(run_context, planted, fault, kind, words):
    planted(fault)
    verdict = run_context.check("cpu", "check_outputs", RELU, wrong_buffers=True, N=3, K=5)
    assert (verdict.status, verdict.kind) == ("fail", kind)
    assert words in verdict.message


def test_an_overrun_is_not_put_down_to_an_output_being_an_input(run_context, planted):
    planted("after")
    through = "(float[4] x) => (float[4] x, float[4] y) { y = Relu(x) }"
    verdict = run_context.check("cpu", "check_outputs", through)
    assert ("overrun" in verdict.metrics["faults"], verdict.blame) == (True, "unknown")


def test_without_a_fault_it_passes(run_context):
    verdict = run_context.check("cpu", "check_outputs", RELU, wrong_buffers=True, N=3, K=5)
    assert verdict.status == "pass"
    assert verdict.metrics["refused"] == verdict.metrics["wrong_buffers"] == 6


def test_a_changed_input_is_named(run_context):
    run_context.target("cpu").call(scribble_on_inputs)
    verdict = run_context.check("cpu", "check_outputs", RELU, N=3, K=5)
    run_context.executors["cpu"].restart()
    assert verdict.metrics["faults"] == ["input_changed"]


def test_a_fault_shows_even_in_a_random_output(run_context, planted):
    random = "(float[64] x) => (float[64] y) { r = RandomNormalLike(x) y = Relu(r) }"
    assert run_context.check("cpu", "check_outputs", random).status == "inconclusive"
    planted("skips_the_last")
    assert run_context.check("cpu", "check_outputs", random).metrics["faults"] == ["unwritten"]


def test_a_decode_loop_fails_at_the_step_that_goes_wrong(run_context, planted):
    planted("late_in_the_cache")
    verdict = run_context.check(
        "cpu", "check_decode", "decoder_step", KV_CACHE, N=2, past=range(1, 6)
    )
    assert verdict.kind == "mismatch"
    assert verdict.message.startswith("run 2 (N=2, past=3) in host memory: output 'present_key'")


def test_a_cache_in_place_can_be_wrong(run_context):
    """No fault is planted: Transpose reads what it has just overwritten."""
    turn = "(float[64,64] x) => (float[64,64] y) { y = Transpose(x) }"
    assert run_context.check("cpu", "check_decode", turn, {"x": "y"}).status == "pass"
    assert (
        run_context.check("cpu", "check_decode", turn, {"x": "y"}, in_place=True).kind == "mismatch"
    )


@pytest.mark.parametrize(
    ("method", "args", "kwargs", "words"),
    [
        ("check_outputs", (), {"only": "logit"}, "unknown output 'logit'"),
        ("check_outputs", (), {"memory": "gpu"}, "unknown memory 'gpu'"),
        ("check_decode", ({"present_key": "past_key"},), {}, "unknown input 'present_key'"),
        ("check_decode", (KV_CACHE,), {"N": 1, "past": [1, 3]}, "the sizes of run 1 give"),
        ("output_copies", (), {}, "16 MiB or more"),
    ],
)
def test_bad_arguments_are_bad_input(run_context, method, args, kwargs, words):
    with pytest.raises(InputError, match=words):
        run_context.check("cpu", method, "decoder_step", *args, **kwargs)
