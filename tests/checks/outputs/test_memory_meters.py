"""The verdicts on a run's peak memory, with meters that are blind, shared or absent."""

from dataclasses import replace

import pytest

from epcheck.checks.outputs import output_copies
from epcheck.records.bindings import PeakMemory
from epcheck.records.observations import Placement, SessionRecord

RECORD = SessionRecord("Acme", False, placement=Placement({"Acme": 1}))
ON_GPU = PeakMemory("device", 100, False, host=7, device=100, device_meter="NVML")


@pytest.mark.parametrize(
    ("changes", "status", "ratio"),
    [
        ({}, "pass", 1),
        ({"memory": "host", "in_host_ram": True, "host": 200}, "pass", 2),
        ({"meter_is_shared": True}, "inconclusive", 1),
        ({"device": None, "device_meter": None}, "inconclusive", None),
        ({"memory": "host", "in_host_ram": True, "device": None}, "inconclusive", None),
        ({"in_host_ram": True, "host": 200, "meter_is_shared": True}, "inconclusive", 2),
        ({"in_host_ram": True, "host": 100, "why_no_meter": "no NVML"}, "inconclusive", None),
        ({"error": "no"}, "fail", None),
    ],
)
def test_a_blind_or_shared_meter_passes_nothing(changes, status, ratio):
    verdict = output_copies.judge(RECORD, replace(ON_GPU, **changes))
    assert (verdict.status, verdict.metrics.get("extra_bytes_over_output_bytes")) == (status, ratio)


def test_a_build_is_not_taken_for_a_copy():
    assert output_copies.judge(RECORD, ON_GPU, built=True).status == "inconclusive"
