"""What is timed, and what may go wrong meanwhile."""

import contextlib
import os
import signal

import filelock
import numpy as np
import pytest

from epcheck import InputError
from epcheck.api.target import Target
from epcheck.checks.context import CheckContext
from epcheck.checks.latency import judge as latency
from epcheck.checks.latency import timer
from epcheck.checks.latency.fastest_runs import fastest_run
from epcheck.checks.latency.timed_target import TimedTarget
from epcheck.checks.outcomes import PendingResult
from epcheck.execution.engine_cache import EngineCache
from epcheck.model.types import Step
from epcheck.processes import device_lock
from epcheck.processes.worker import request
from epcheck.providers import provider_for
from epcheck.records.gpu import DRY_METER, DeviceMeter
from epcheck.records.timing_samples import SampleBatch
from support import HEADER, NEGATE, needs_dry, open_run_context, provider_table

pytestmark = pytest.mark.slow


@pytest.fixture
def run_context(tmp_path, monkeypatch):
    monkeypatch.setattr(timer, "PROCESSES", 1)
    with contextlib.closing(open_run_context(tmp_path, **{"latency-time": "0.01"})) as run_context:
        yield run_context


def prepared(run_context, name="cpu"):
    run_context.target_pool.probe([name])
    timed_target = TimedTarget(
        CheckContext(name, run_context, PendingResult()),
        run_context.model(HEADER + NEGATE, run_context.scratch),
        (),
        {"N": 2},
    )
    return timed_target, timed_target.prepare_job()


def time(run_context, *jobs):
    timer.Timer(EngineCache(run_context.scratch), run_context.settings.timeouts, 0.01, 0).time(jobs)


def test_device_tensors_are_timed_apart_and_a_software_adapter_is_labelled(run_context):
    provider_table("webgpu")
    run_context.target_pool.probe(["webgpu"])
    pending = PendingResult()
    measured = Target(CheckContext("webgpu", run_context, pending)).check_latency(
        run_context.model(HEADER + NEGATE, run_context.scratch), N=2
    )
    assert [each.key for each in measured.timings] == [("N=2", "host"), ("N=2", "device")]
    software = run_context.target_pool.infos["webgpu"].device.startswith("software")
    assert ("software adapter" in pending.conclusion().message) == software
    assert measured.conditions.software == software


@needs_dry
def test_tensors_at_a_devices_address_are_bound_and_read_back(run_context):
    worker, x = run_context.target_pool.workers["tensorrt-dry"], np.ones((2, 4), np.float32)
    stack = worker.provider.stack(worker.spec, worker.options(None))
    path = str(run_context.model(HEADER + NEGATE, run_context.scratch).path)
    arguments = path, stack, 1, {"x": x}, {"y": x}, 0.0, DeviceMeter(DRY_METER)
    message = request("worker.timing.open_session", *arguments)
    response = worker.ask(message, "load", 120)
    np.testing.assert_array_equal(response.value.outputs["y"], -x)
    assert response.value.peak_device_bytes > 0


@needs_dry
def test_the_processes_of_a_slow_builder_share_three_engines_built_from_cold(
    run_context, monkeypatch
):
    monkeypatch.setattr(timer, "PROCESSES", 4)
    monkeypatch.setattr(timer, "_MAX_EXTRA_ROUNDS_FOR_CALM", 0)
    worker, x = run_context.target_pool.workers["tensorrt-dry"], np.ones((2, 4), np.float32)
    model = run_context.model(HEADER + NEGATE, run_context.scratch)
    shape = timer.TimedShape(0, Step({"x": x}, {"N": 2}), {})
    job = timer.TimingJob(worker, model, {("N=2", "host"): shape}, "cpu", {}, lambda *_: True)
    time(run_context, job)
    assert shape.engines == [0, 1, 2, 0]
    assert len(list(run_context.scratch.glob("*/*.engine"))) == 3
    assert not list(run_context.scratch.rglob("*.timing"))


def test_an_answer_that_is_wrong_only_in_a_timed_session_gets_no_time(run_context):
    timed_target, job = prepared(run_context)
    (shape,) = job.shapes.values()
    judge, answers = job.is_right, iter([0, 1])  # right at first, and wrong after the runs
    job.is_right = lambda key, outputs: judge(key, {"y": outputs["y"] + next(answers)})
    time(run_context, job)
    outcome = timed_target.outcome(job, "group")
    assert shape.batches[0]
    assert outcome.kind == "mismatch"
    assert "in a timed session at N=2" in outcome.message


def test_a_crash_while_timing_costs_only_that_target(run_context):
    (first, doomed), (second, sound) = prepared(run_context), prepared(run_context)

    def kill(*_):
        os.kill(doomed.worker._process._child.pid, signal.SIGKILL)
        return True

    doomed.is_right = kill
    time(run_context, doomed, sound)
    lost = first.outcome(doomed, "group")
    assert lost.kind == "crash"
    assert second.outcome(sound, "group").latency.timings


@pytest.mark.parametrize(
    ("table", "name", "precision"),
    [
        ("", "cuda", "tf32"),
        ("", "tensorrt", "tf32"),
        ('[targets.cuda]\nprecision = "fp32"', "cuda", "fp32"),
        ("[targets.cuda]\noptions = {use_tf32 = 0}", "cuda", "fp32"),
        ('[targets.tensorrt]\nenv = {NVIDIA_TF32_OVERRIDE = "0"}', "tensorrt", "fp32"),
        ("[targets.tensorrt]\noptions = {trt_fp16_enable = true}", "tensorrt", "fp16"),
        ('[targets.both]\nstack = ["tensorrt", "cuda"]', "both", "tf32"),
        ("", "cpu", "fp32"),
    ],
)
def test_tf32_is_timed_unless_the_user_turns_it_off(tmp_path, table, name, precision):
    with contextlib.closing(open_run_context(tmp_path, table)) as run_context:
        usual = run_context.settings.specs[name]
    spec = provider_for(usual).as_shipped(usual)
    provider = provider_for(spec)
    assert provider.precision(spec) == precision
    stack = dict(provider.stack(spec, provider.quietly(provider.options(spec, None))))
    if cuda := stack.get("CUDAExecutionProvider"):
        assert (cuda["use_tf32"] == "0") == (precision == "fp32")
    if precision == "tf32":
        assert "NVIDIA_TF32_OVERRIDE" not in provider.environment(spec)
    assert stack.get("TensorrtExecutionProvider", {}).get("trt_detailed_build_log") != "True"


def test_providers_on_one_gpu_share_its_lock(tmp_path):
    table = """
        [targets.cuda]
        env = {CUDA_VISIBLE_DEVICES = "2,3"}
        options = {device_id = 1}
        [targets.tensorrt]
        env = {CUDA_VISIBLE_DEVICES = "3"}
    """
    with contextlib.closing(open_run_context(tmp_path, table)) as run_context:
        specs = run_context.settings.specs
    (device,) = {device_lock.device_of(specs[name], False) for name in ("cuda", "tensorrt")}
    other = filelock.FileLock(tmp_path / f"epcheck-{device}.lock", timeout=0)
    with device_lock.holding([device, device]), pytest.raises(filelock.Timeout):
        other.acquire()
    with other:
        assert other.is_locked


@pytest.mark.parametrize("options", [{"latency-time": "inf"}, {"threads": "-1"}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))} needs"):
        open_run_context(tmp_path, **options)


def batch(seconds, busy, waiting=0.0):
    seconds, busy = np.array(seconds), np.array(busy)
    wall = seconds.sum()
    return SampleBatch(seconds, busy, wall, seconds @ busy, waiting * wall, np.ones(3), 2)


def test_a_floor_is_trusted_only_if_its_runs_had_the_cores_they_needed():
    lucky = batch([1.0] * 5 + [2.0] * 10, [2.0] * 5 + [1.0] * 10, waiting=0.8)
    starved = batch([2.0] * 15, [1.0] * 15, waiting=1.0)
    serial = batch([2.0] * 15, [1.0] * 15)
    assert [fastest_run([each]).delay < 0.01 for each in (lucky, starved, serial)] == [1, 0, 1]
    assert fastest_run([lucky]).seconds == 1.0


@pytest.mark.parametrize(
    ("count", "tails"),
    [(99, []), (100, ["p90"]), (999, ["p90", "p95"]), (1000, ["p90", "p95", "p99"])],
)
def test_a_tail_needs_ten_samples_beyond_it(run_context, count, tails):
    opened = timer.TimedSession((), None, 1.0, 1.0, {}, None, None)
    step = Step({"x": np.ones((2, 4))}, {"N": 2})
    shape = timer.TimedShape(0, step, {}, [opened], [[batch([1.0] * count, [1.0] * count)]])
    model = run_context.model(HEADER + NEGATE, run_context.scratch)
    measured = latency.timing_of(("N=2", "host"), shape, model, "group", None)
    assert list(measured.percentile_seconds) == tails
