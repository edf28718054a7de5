"""Decides from a run's peak memory whether a provider writes straight into the caller's buffers.

A provider that allocates each output and then copies it needs about as many bytes again.
"""

from epcheck.checks import verdicts
from epcheck.checks.outputs.metrics import OutputsMetrics
from epcheck.processes.native_log import without_source_locations
from epcheck.records.bindings import PeakMemory
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

_RATIO_OF_A_COPY = 0.5
_LEAST_SHARE_SEEN = 0.9
"""A meter is ignored if it measured less than this share of the output buffers themselves."""


def judge(record: SessionRecord, peak: PeakMemory, built: bool = False) -> Verdict:
    """A pass for any ratio that could be measured, since a copy is a cost and not a fault.

    `built` says that the measured run also built an engine, whose memory would look like a copy.
    """
    if peak.error is not None:
        text = f"buffers that fit were refused: {without_source_locations(peak.error)}"
        return Verdict("fail", text, "error", "unknown")
    by_meter = _extra_bytes_by_meter(peak, record.dry)
    if peak.why_no_meter:
        text = f"device memory was not measured: {peak.why_no_meter}"
        return verdicts.unless_provider_ran(record, Verdict("inconclusive", text))
    if not by_meter:
        text = f"epcheck can't measure {peak.memory} memory on this target"
        return verdicts.unless_provider_ran(record, Verdict("inconclusive", text))
    extra = sum(by_meter.values())
    ratio = round(extra / peak.output_bytes, 2)
    metrics = OutputsMetrics(
        extra_bytes_over_output_bytes=ratio,
        extra_bytes=extra,
        output_bytes=peak.output_bytes,
        measured_in=peak.memory,
        meters=list(by_meter),
    )
    how = "written directly" if ratio < _RATIO_OF_A_COPY else "a copy, or intermediate tensors"
    text = f"{ratio:.2f} extra bytes per output byte in {peak.memory} memory ({how})"
    text += f", by {' and '.join(by_meter)}"
    if peak.meter_is_shared and peak.device_meter in by_meter:
        verdict = Verdict("inconclusive", f"{text}, which counts other processes too")
    elif built and ratio >= _RATIO_OF_A_COPY:
        verdict = Verdict("inconclusive", f"{text}, but that run built an engine")
    else:
        verdict = Verdict("pass", text)
    return verdicts.unless_provider_ran(record, metrics.added_to(verdict))


def _extra_bytes_by_meter(peak: PeakMemory, dry: bool) -> dict[str, int]:
    """The bytes beyond the buffers, for each meter that can see the memory that they are in."""
    on_device = {peak.device_meter or "": peak.device} if peak.device is not None else {}
    if dry or not peak.in_host_ram:  # a dry run's host memory includes the dry driver's
        return on_device
    if peak.host is None or peak.host < _LEAST_SHARE_SEEN * peak.output_bytes:
        return {}
    on_host = {"peak resident memory": max(0, peak.host - peak.output_bytes)}
    # An output in host memory may have been computed in a buffer on the device.
    return on_host | on_device
