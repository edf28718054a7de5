"""A target is available once its provider has really run a node."""

import functools
from dataclasses import replace

import numpy as np
import onnx.parser

from epcheck import hardware
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.processes import secrets
from epcheck.processes.worker import START_SECONDS
from epcheck.records.messages import CPU, Installation, SetupReply
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.targets import Need, TargetInfo
from epcheck.targets.diagnosis import explain, mix_warning
from epcheck.targets.option_warnings import option_warnings, unknown_options

_Probe = tuple[type, str]
"""A graph's type and its nodes."""
# A vendor's provider may take few operators, or only some types, or no lone node.
_PROBES: tuple[_Probe, ...] = (
    (np.float32, "{ a = Add(x, x) b = Mul(a, x) y = Relu(b) }"),
    (np.float32, "{ a = MatMul(x, x) y = Softmax(a) }"),
    (np.float32, "<float[1,1,1,1] w = {2}> { a = Conv(x, w) y = Relu(a) }"),
    (np.float16, "{ a = Add(x, x) b = MatMul(a, x) y = Relu(b) }"),
    (
        np.float32,
        "<float s = {0.1}, uint8 z = {0}> { q = QuantizeLinear(x, s, z) "
        "d = DequantizeLinear(q, s, z) a = Add(d, d) r = QuantizeLinear(a, s, z) "
        "y = DequantizeLinear(r, s, z) }",
    ),
)
_SHAPE = (1, 1, 4, 4)


def probe(worker: TargetWorker, installation: Installation | WorkerFailure) -> TargetInfo:
    if worker.spec.stack and isinstance(installation, Installation):
        info = _probe_stack(worker, installation)
    else:
        info = _probe_one(worker, installation)
    return probe(worker, installation) if worker.recognise_plugin() else info


def _probe_stack(worker: TargetWorker, installation: Installation) -> TargetInfo:
    """A member that another one shadows would never be seen to run, so each is tried alone."""
    spec, members = worker.spec, {}
    for member in spec.stack:
        alone = TargetWorker(member)
        try:
            members[member.name] = info = probe(alone, installation)
        finally:
            alone.stop()
        if not info.available:
            python = spec.python or "epcheck's own interpreter"
            cause = f"its member {member.name} can't be opened in {python}: {info.cause}"
            shared = f"a stack's members share one interpreter; for {member.name}, {info.cure}"
            cure = info.cure if info.installed else shared
            return replace(info, dry=spec.dry, configured=True, cause=cause, cure=cure)
    info = _probe_one(worker, installation)
    devices = dict.fromkeys(member.device or "unknown" for member in members.values())
    versions = {
        f"{name} {key}" if key == "plugin" else key: version
        for name, member in members.items()
        for key, version in member.versions.items()
    }
    return replace(
        info,
        stack={name: member.provider or "" for name, member in members.items()},
        device=" and ".join(devices) if info.available else None,
        versions=info.versions | versions,
        warnings=tuple(dict.fromkeys(w for member in members.values() for w in member.warnings)),
    )


def _probe_one(worker: TargetWorker, installation: Installation | WorkerFailure) -> TargetInfo:
    spec = worker.spec
    info = TargetInfo(
        available=False,
        dry=spec.dry,
        configured=spec.configured,
        provider=spec.provider,
        options=secrets.shown(spec.options),
        wraps=spec.wraps,
        session_options=secrets.shown(spec.session_options),
    )
    if isinstance(installation, WorkerFailure):
        cause, cure = explain(worker, None, None, installation)
        return replace(info, cause=cause, cure=cure)
    info = replace(
        info,
        installed=bool(spec.library or spec.package or spec.provider in installation.providers),
        versions={"python": installation.python, "onnxruntime": installation.version},
        warnings=mix_warning(installation),
    )
    taken = _run_a_node(worker) if info.installed else WorkerFailure("error", "start", "")
    failure = taken if isinstance(taken, WorkerFailure) else None
    prepared: SetupReply | None = worker.startup.value
    if prepared:
        info = replace(info, provider=prepared.provider, versions=info.versions | prepared.versions)
    if isinstance(taken, WorkerFailure) or prepared is None:
        worker.stop()
        cause, cure = explain(worker, installation, prepared, failure)
        absent = failure is not None and f"No module named '{spec.package}'" in failure.message
        return replace(info, installed=info.installed and not absent, cause=cause, cure=cure)
    if "libcudnn.so.9" in prepared.missing_libraries:
        lacks = (
            "cuDNN 9 is missing, so convolutions will fail: pip install 'onnxruntime-gpu[cudnn]'"
        )
        info = replace(info, warnings=(*info.warnings, lacks))
    return replace(
        info,
        available=True,
        device=_device(worker, prepared),
        precision=None if spec.dry else worker.provider.precision(spec),
        offers=_offers(worker, prepared),
        warnings=(*info.warnings, *option_warnings(worker), *_shape_warning(worker, taken)),
        unknown_options=tuple(unknown_options(worker)),
    )


def _run_a_node(worker: TargetWorker) -> _Probe | WorkerFailure:
    """The first probe of which the provider runs a node."""
    first: WorkerFailure | None = None
    logged: tuple[str, ...] = ()
    for each in _PROBES:
        record = _try(worker, each)
        if record.failure is None and record.placement and not record.fell_back:
            return each
        first, logged = first or record.failure, logged or record.logged
        if record.failure and (record.failure.kind != "error" or record.failure.phase != "run"):
            break
        if record.failure is None and record.placement is None:
            return WorkerFailure(
                "error", "load", "this onnxruntime doesn't log where it places nodes"
            )
    idle = "the provider opens, but takes no node of any probe"
    return first or WorkerFailure("error", "load", idle, logged=logged)


def _shape_warning(worker: TargetWorker, taken: _Probe) -> tuple[str, ...]:
    """Most models have a symbolic dimension, and would fall back with no word of why."""
    spec = worker.spec
    if worker.provider.name or spec.stack or spec.static_shapes:
        return ()
    record = _try(worker, taken, batch="N")
    if record.failure or not record.fell_back:
        return ()
    return (
        f"{spec.name}: the provider leaves a probe to the CPU once it has a symbolic dimension; "
        "to check such models at fixed shapes, set `static_shapes = true` in the target's table",
    )


def _try(worker: TargetWorker, which: _Probe, batch: int | str = _SHAPE[0]) -> SessionRecord:
    dtype, body = which
    particular = worker.provider.options_for_one_model
    return worker.run_session(
        _probe_model(dtype, body, batch),
        [{"x": np.ones(_SHAPE, dtype)}],
        {key: value for key, value in worker.options(None).items() if key not in particular},
        Timeouts(run=START_SECONDS, build=2 * START_SECONDS),
    )


@functools.cache
def _probe_model(dtype: type, body: str, batch: int | str) -> bytes:
    shape = ",".join(map(str, (batch, *_SHAPE[1:])))
    tensor = f"{'float16' if dtype is np.float16 else 'float'}[{shape}]"
    text = f'<ir_version: 8, opset_import: ["": 17]> probe ({tensor} x) => ({tensor} y) {body}'
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def _device(worker: TargetWorker, prepared: SetupReply) -> str | None:
    spec = worker.spec
    if spec.dry:
        return "none (dry driver)"
    if prepared.device:
        on_cpu = prepared.device.endswith("CPU") and prepared.device_memory
        return f"software adapter on {hardware.cpu_name()}" if on_cpu else prepared.device
    kind = worker.provider.options(spec, None).get("device_type")
    if prepared.provider == CPU or kind == "CPU":
        return hardware.cpu_name()
    return kind or hardware.device_name(worker.provider.gpu_vendor)


def _offers(worker: TargetWorker, prepared: SetupReply) -> tuple[Need, ...]:
    members = (prepared, *prepared.behind)
    offers: dict[Need, bool] = {
        "device_memory": any(m.device_memory for m in members) or worker.provider.device_memory,
        "explicit_profiles": worker.spec.explicit_profiles,
        "real_numbers": not worker.spec.dry,
        "build_evidence": worker.counts_builds,
        "engine_cache": worker.cache_glob is not None,
        "plugin": any(member.plugin for member in members),
    }
    return tuple(need for need, offered in offers.items() if offered)
