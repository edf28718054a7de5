"""Reading NVML's memory figures from a mock, and the verdicts on such figures."""

import os
from dataclasses import replace

import pytest

from epcheck.checks.outputs import output_copies
from epcheck.records.bindings import PeakMemory
from epcheck.records.observations import Placement, SessionRecord
from epcheck.worker.nvml import Nvml

RECORD = SessionRecord("Acme", False, placement=Placement({"Acme": 1}))
ON_GPU = PeakMemory("device", 100, False, host=7, device=100, device_meter="NVML")


class FakeNvmlLibrary:
    """An NVML library with one device, which lists the given pairs of process id and bytes."""

    def __init__(self, *processes):
        def listing(device, count, entries):
            count._obj.value = len(processes)
            for entry, process in zip(entries, processes, strict=False):
                entry.pid, entry.used = process
            return 0

        self.nvmlDeviceGetComputeRunningProcesses_v3 = listing
        self.nvmlDeviceGetGraphicsRunningProcesses_v3 = listing
        self.nvmlDeviceGetCount_v2 = lambda count: setattr(count._obj, "value", 1)
        self.nvmlDeviceGetHandleByIndex_v2 = lambda index, handle: 0


def test_nvml_counts_this_process_once_and_no_other():
    own, other = (os.getpid(), 300), (os.getpid() + 1, 5000)
    assert Nvml(FakeNvmlLibrary(other, own)).used_by_this_process() == 300
    assert Nvml(FakeNvmlLibrary(other)).used_by_this_process() is None


@pytest.mark.parametrize(
    ("changes", "status", "ratio"),
    [
        ({}, "pass", 1),
        ({"memory": "host", "in_host_ram": True, "host": 200}, "pass", 2),
        ({"meter_is_shared": True}, "inconclusive", 1),
        ({"device": None, "device_meter": None}, "inconclusive", None),
        ({"memory": "host", "in_host_ram": True, "device": None}, "inconclusive", None),
        ({"error": "no"}, "fail", None),
    ],
)
def test_a_blind_or_shared_meter_passes_nothing(changes, status, ratio):
    verdict = output_copies.judge(RECORD, replace(ON_GPU, **changes))
    assert (verdict.status, verdict.metrics.get("extra_bytes_over_output_bytes")) == (status, ratio)


def test_a_build_is_not_taken_for_a_copy():
    assert output_copies.judge(RECORD, ON_GPU, built=True).status == "inconclusive"
