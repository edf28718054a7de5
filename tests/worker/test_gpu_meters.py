"""Finding a meter of device memory, with stand-ins for NVML and for the drivers' files."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from epcheck.checks import device_meter
from epcheck.checks.context import CheckContext
from epcheck.checks.isolation import leaks
from epcheck.checks.outcomes import PendingResult
from epcheck.processes.worker import request
from epcheck.records.gpu import DeviceMeter, GpuState
from epcheck.records.messages import ResourceUsage
from epcheck.worker import gpu_files, gpu_meters, memory
from support import HEADER, NEGATE, needs_dry, open_run_context, provider_table

MIB = 1 << 20
WHOLE = DeviceMeter("NVML for the whole GPU", "GPU-2", shared=True)
ADDRESS = "0000:03:00.0"


@pytest.fixture(scope="module")
def nvml_folder(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("nvml"), Path(__file__).parent / "stand_in/nvml.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True
    )
    return folder


@contextlib.contextmanager
def dry_cuda(tmp_path, nvml_folder, machine):
    env = f'LD_LIBRARY_PATH = {json.dumps(str(nvml_folder))}, STAND_IN_NVML = "{machine}"'
    with contextlib.closing(open_run_context(tmp_path, f"[targets.cuda]\nenv = {{{env}}}")) as run:
        yield run, run.target_pool.workers["cuda-dry"]


@needs_dry
@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ("host", DeviceMeter("NVML", "GPU-2")),
        ("mig", DeviceMeter("NVML", "MIG-3")),
        ("container", WHOLE),
        ("wddm", WHOLE),
    ],
)
def test_the_meter_that_sees_the_buffers_measures_a_timed_session(
    tmp_path, nvml_folder, machine, expected
):
    with dry_cuda(tmp_path, nvml_folder, machine) as (run, worker):
        meter = device_meter._find(worker, 120)
        assert meter == expected
        path, x = str(run.model(HEADER + NEGATE, run.scratch).path), np.ones((2, 4), np.float32)
        arguments = path, worker.stack(), 1, {"x": x}, None, 0.0, meter
        opened = worker.ask(request("worker.timing.open_session", *arguments), "load", 120).value
        batch = worker.ask(request("worker.timing.block", 0.0, 1, False, False), "run", 120).value
    assert 0 <= opened.peak_device_bytes < 1 << 30  # which another process holds
    assert batch.gpu == GpuState(1590, 5001, 71, "P0", ("power cap", "temperature"))


@needs_dry
@pytest.mark.slow
def test_without_a_meter_that_sees_the_buffers_a_leak_check_is_inconclusive(
    tmp_path, nvml_folder, monkeypatch
):
    with dry_cuda(tmp_path, nvml_folder, "blind") as (run, worker):
        meter = device_meter._find(worker, 120)
        monkeypatch.setattr("epcheck.checks.isolation.process.meter_of", lambda context: meter)

        def case(target):
            with target.process() as process:
                process.cycle(run.model(HEADER + NEGATE, run.scratch))

        verdict = run.verdict("cuda-dry", case)
    assert verdict.status == "inconclusive"
    assert "not measured: no meter saw a buffer of 30 MiB (tried NVML," in verdict.message
    assert verdict.metrics["growth_per_cycle"]["device_bytes"] is None


@pytest.mark.slow
def test_webgpu_has_a_meter_and_the_cpu_needs_none(tmp_path):
    provider_table("webgpu")
    with contextlib.closing(open_run_context(tmp_path)) as run:
        run.target_pool.probe(["webgpu", "cpu"])
        assert device_meter.meter_of(CheckContext("cpu", run, PendingResult())) is None
        meter = device_meter.meter_of(CheckContext("webgpu", run, PendingResult()))
    assert meter.name, meter.why_none


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file of a machine without NVML, whose root is a folder."""
    monkeypatch.setattr(gpu_files, "ROOT", tmp_path)
    monkeypatch.setattr(gpu_meters.nvml, "gpus", dict)
    monkeypatch.setattr(gpu_meters, "_gpu_meters", gpu_meters._gpu_meters.__wrapped__)

    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")

    return write


def test_drm_counts_each_client_and_region_once(write):
    client = f"pos:\t0\ndrm-pdev:\t{ADDRESS}\ndrm-client-id:\t"
    amd = "7\ndrm-total-vram:\t3 MiB\ndrm-resident-vram:\t2 MiB\ndrm-memory-vram:\t2048 KiB"
    write("proc/self/fdinfo/3", client + amd)
    write("proc/self/fdinfo/4", client + amd)
    write("proc/self/fdinfo/5", client + "8\ndrm-total-gtt:\t512\ndrm-total-cycles-rcs:\t99")
    write("proc/self/fdinfo/6", client + "9\ndrm-memory-gtt: \t1 KiB")
    assert gpu_files.drm_bytes() == 3 * MIB + 512 + 1024


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("sys/class/kfd/kfd/proc/{}/vram_5", "{}", "KFD"),
        ("proc/self/fdinfo/3", "drm-client-id:\t1\ndrm-total-vram:\t{}", "DRM fdinfo"),
        ("sys/class/kfd/kfd/proc/0/vram_5", "{}", "amdgpu for the whole GPU"),
    ],
)
def test_amds_meters_and_clocks(write, file, text, name):
    device, sizes = f"sys/bus/pci/devices/{ADDRESS}", []
    write("sys/bus/pci/devices/0000:01:00.0/mem_info_vram_used", 5)
    write(f"{device}/power_dpm_force_performance_level", "auto")
    for sensor, value in {"freq1": 2100 * 10**6, "freq2": 1300 * 10**6, "temp2": 64500}.items():
        write(f"{device}/hwmon/hwmon4/{sensor}_input", value)

    def allocate(size):
        sizes.append(size)
        write(file.format(os.getpid()), text.format(sum(sizes)))
        write(f"{device}/mem_info_vram_used", 999 * MIB + sum(sizes))

    allocate(0)
    meter = gpu_meters.best_of(list(gpu_meters._gpu_meters()), allocate)
    assert (meter.name, meter.gpu) == (name, ADDRESS)
    assert gpu_meters.read(meter) == (90 + 999 * meter.shared) * MIB
    assert gpu_meters.state_of(meter.gpu) == GpuState(2100, 1300, 64, "auto")


@pytest.mark.parametrize("others", [0, MIB])
def test_a_shared_meter_that_moves_while_the_process_idles_is_disturbed(write, monkeypatch, others):
    file = f"sys/bus/pci/devices/{ADDRESS}/mem_info_vram_used"
    meter = DeviceMeter("amdgpu for the whole GPU", ADDRESS, shared=True)
    monkeypatch.setattr(memory, "_LAST_SHARED", {})
    monkeypatch.setattr(memory.time, "sleep", lambda seconds: write(file, 2 * MIB + others))
    write(file, MIB)
    assert memory.device_bytes_and_disturbance(meter) == (MIB, False)
    write(file, 2 * MIB)
    assert memory.device_bytes_and_disturbance(meter) == (2 * MIB + others, bool(others))


def status_on_a_shared_gpu(random, leak, others):
    """`others` gives what other processes allocate while this one works, or while it idles."""
    readings, used = [], 1 << 30
    while not leaks.has_settled(readings, 512, dry=False):
        working = leak + others(random)
        idling = others(random) if working else 0
        used += working + idling
        readings.append(ResourceUsage(0, used, 1, 1, WHOLE, bool(idling)))
    return leaks.judge(readings, 512, dry=False).status


@pytest.mark.parametrize(
    ("others", "healthy", "leaking"),
    [
        (lambda random: 0, {"pass"}, {"fail"}),
        (lambda random: 2 * MIB, {"inconclusive"}, {"inconclusive"}),
        (lambda random: int(random.integers(-9, 9)) * MIB, {"inconclusive"}, {"inconclusive"}),
        (
            lambda random: 300 * MIB * (random.random() < 0.1),
            {"pass", "inconclusive"},
            {"fail", "inconclusive"},
        ),
    ],
    ids=["quiet", "another leaks", "busy", "others start"],
)
def test_other_processes_cause_no_false_alarm_and_no_false_pass(others, healthy, leaking):
    random = np.random.default_rng(0)
    assert {status_on_a_shared_gpu(random, 0, others) for _ in range(100)} == healthy
    assert {status_on_a_shared_gpu(random, 2 * MIB, others) for _ in range(100)} == leaking


def test_a_missing_meter_is_named_and_hides_no_other_leak():
    on_windows = [ResourceUsage(None, 5, None, None, WHOLE)] * 6
    verdict = leaks.judge(on_windows, 512, dry=False)
    assert (verdict.status, verdict.metrics["device_meter"]) == ("pass", WHOLE.name)
    assert verdict.message.endswith("no meter for threads, file descriptors, heap")
    unmetered = [ResourceUsage(0, None, n, 1, DeviceMeter(why_none="no NVML")) for n in range(6)]
    assert leaks.judge(unmetered, 512, dry=False).status == "fail"
