"""`outputs`: whether a provider writes into the caller's buffer, or allocates and copies."""

from typing import Any

from epcheck.checks import verdicts
from epcheck.processes.native_log import without_source_locations
from epcheck.records.bindings import PeakMemory
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

RATIO = "extra_bytes_over_output_bytes"

_A_COPY = 0.5
_METER_SEES = 0.9


def judge(record: SessionRecord, peak: PeakMemory, built: bool = False) -> Verdict:
    """A copy is a cost, not a fault: any ratio that could be measured is a pass."""
    if peak.error is not None:
        text = f"buffers that fit were refused: {without_source_locations(peak.error)}"
        return Verdict("fail", text, "error", "unknown")
    meters = _meters(peak, record.dry)
    if not meters:
        text = f"nothing here can measure {peak.memory} memory"
        return verdicts.unless_provider_ran(record, Verdict("inconclusive", text))
    extra = sum(meters.values())
    ratio = round(extra / peak.output_bytes, 2)
    metrics: dict[str, Any] = {
        RATIO: ratio,
        "extra_bytes": extra,
        "output_bytes": peak.output_bytes,
        "measured_in": peak.memory,
        "meters": list(meters),
    }
    how = "written directly" if ratio < _A_COPY else "a copy, or intermediate tensors"
    text = f"{ratio:.2f} extra bytes an output byte in {peak.memory} memory ({how})"
    text += f", by {' and '.join(meters)}"
    verdict = Verdict("pass", text, metrics=metrics)
    if peak.meter_is_shared and peak.device_meter in meters:
        verdict = Verdict(
            "inconclusive", f"{text}, which counts other processes too", metrics=metrics
        )
    elif built and ratio >= _A_COPY:
        verdict = Verdict("inconclusive", f"{text}, but that run built an engine", metrics=metrics)
    return verdicts.unless_provider_ran(record, verdict)


def _meters(peak: PeakMemory, dry: bool) -> dict[str, int]:
    """The extra bytes by each meter that can see where the buffers are."""
    device = {peak.device_meter or "": peak.device} if peak.device is not None else {}
    if dry or not peak.in_host_ram:  # in a dry run, the host's memory is the stand-in's
        return device
    if peak.host is None or peak.host < _METER_SEES * peak.output_bytes:
        return {}
    # Behind a buffer on the host there may be one on a device.
    behind = {} if peak.meter_is_shared else device
    return {"peak resident memory": max(0, peak.host - peak.output_bytes)} | behind
