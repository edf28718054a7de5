"""A target is available once its provider has really run a node."""

import functools
from dataclasses import replace

import numpy as np
import onnx.parser

from epcheck.records.messages import CPU, Installation, Prepared
from epcheck.records.observations import Trial, Trouble
from epcheck.records.targets import Need, TargetInfo
from epcheck.runner import secrets
from epcheck.runner.worker import START_SECONDS
from epcheck.targets import hardware
from epcheck.targets.diagnosis import explain, mix_warning
from epcheck.targets.option_warnings import option_warnings, unknown_options
from epcheck.trials.station import Limits, Station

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


def probe(station: Station, installation: Installation | Trouble) -> TargetInfo:
    if station.spec.stack and isinstance(installation, Installation):
        info = _probe_stack(station, installation)
    else:
        info = _probe_one(station, installation)
    return probe(station, installation) if station.recognise() else info


def _probe_stack(station: Station, installation: Installation) -> TargetInfo:
    """A member that another one shadows would never be seen to run, so each is tried alone."""
    spec, members = station.spec, {}
    for member in spec.stack:
        alone = Station(member)
        try:
            members[member.name] = info = probe(alone, installation)
        finally:
            alone.close()
        if not info.available:
            python = spec.python or "epcheck's own interpreter"
            cause = f"its member {member.name} can't be opened in {python}: {info.cause}"
            shared = f"a stack's members share one interpreter; for {member.name}, {info.cure}"
            cure = info.cure if info.installed else shared
            return replace(info, dry=spec.dry, configured=True, cause=cause, cure=cure)
    info = _probe_one(station, installation)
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


def _probe_one(station: Station, installation: Installation | Trouble) -> TargetInfo:
    spec = station.spec
    info = TargetInfo(
        available=False,
        dry=spec.dry,
        configured=spec.configured,
        provider=spec.provider,
        options=secrets.shown(spec.options),
        wraps=spec.wraps,
        session_options=secrets.shown(spec.session_options),
    )
    if isinstance(installation, Trouble):
        cause, cure = explain(station, None, None, installation)
        return replace(info, cause=cause, cure=cure)
    info = replace(
        info,
        installed=bool(spec.library or spec.package or spec.provider in installation.providers),
        versions={"python": installation.python, "onnxruntime": installation.version},
        warnings=mix_warning(installation),
    )
    taken = _run_a_node(station) if info.installed else Trouble("error", "start", "")
    trouble = taken if isinstance(taken, Trouble) else None
    prepared: Prepared | None = station.worker.startup.value
    if prepared:
        info = replace(info, provider=prepared.provider, versions=info.versions | prepared.versions)
    if isinstance(taken, Trouble) or prepared is None:
        station.close()
        cause, cure = explain(station, installation, prepared, trouble)
        absent = trouble is not None and f"No module named '{spec.package}'" in trouble.message
        return replace(info, installed=info.installed and not absent, cause=cause, cure=cure)
    if "libcudnn.so.9" in prepared.missing_libraries:
        lacks = (
            "cuDNN 9 is missing, so convolutions will fail: pip install 'onnxruntime-gpu[cudnn]'"
        )
        info = replace(info, warnings=(*info.warnings, lacks))
    return replace(
        info,
        available=True,
        device=_device(station, prepared),
        precision=None if spec.dry else station.provider.precision(spec),
        offers=_offers(station, prepared),
        warnings=(*info.warnings, *option_warnings(station), *_shape_warning(station, taken)),
        unknown_options=tuple(unknown_options(station)),
    )


def _run_a_node(station: Station) -> _Probe | Trouble:
    """The first probe of which the provider runs a node."""
    first: Trouble | None = None
    logged: tuple[str, ...] = ()
    for each in _PROBES:
        trial = _try(station, each)
        if trial.trouble is None and trial.placement and not trial.fell_back:
            return each
        first, logged = first or trial.trouble, logged or trial.logged
        if trial.trouble and (trial.trouble.kind != "error" or trial.trouble.phase != "run"):
            break
        if trial.trouble is None and trial.placement is None:
            return Trouble("error", "load", "this onnxruntime doesn't log where it places nodes")
    idle = "the provider opens, but takes no node of any probe"
    return first or Trouble("error", "load", idle, logged=logged)


def _shape_warning(station: Station, taken: _Probe) -> tuple[str, ...]:
    """Most models have a symbolic dimension, and would fall back with no word of why."""
    spec = station.spec
    if station.provider.name or spec.stack or spec.static_shapes:
        return ()
    trial = _try(station, taken, batch="N")
    if trial.trouble or not trial.fell_back:
        return ()
    return (
        f"{spec.name}: the provider leaves a probe to the CPU once it has a symbolic dimension; "
        "to check such models at fixed shapes, set `static_shapes = true` in the target's table",
    )


def _try(station: Station, which: _Probe, batch: int | str = _SHAPE[0]) -> Trial:
    dtype, body = which
    particular = station.provider.options_for_one_model
    return station.trial(
        _probe_model(dtype, body, batch),
        [{"x": np.ones(_SHAPE, dtype)}],
        {key: value for key, value in station.options(None).items() if key not in particular},
        Limits(run=START_SECONDS, build=2 * START_SECONDS),
    )


@functools.cache
def _probe_model(dtype: type, body: str, batch: int | str) -> bytes:
    shape = ",".join(map(str, (batch, *_SHAPE[1:])))
    tensor = f"{'float16' if dtype is np.float16 else 'float'}[{shape}]"
    text = f'<ir_version: 8, opset_import: ["": 17]> probe ({tensor} x) => ({tensor} y) {body}'
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def _device(station: Station, prepared: Prepared) -> str | None:
    spec = station.spec
    if spec.dry:
        return "none (dry driver)"
    if prepared.device:
        on_cpu = prepared.device.endswith("CPU") and prepared.device_memory
        return f"software adapter on {hardware.cpu_name()}" if on_cpu else prepared.device
    kind = station.provider.options(spec, None).get("device_type")
    if prepared.provider == CPU or kind == "CPU":
        return hardware.cpu_name()
    return kind or hardware.device_name(station.provider.gpu_vendor)


def _offers(station: Station, prepared: Prepared) -> tuple[Need, ...]:
    members = (prepared, *prepared.behind)
    offers: dict[Need, bool] = {
        "device_memory": any(m.device_memory for m in members) or station.provider.device_memory,
        "explicit_profiles": station.spec.explicit_profiles,
        "real_numbers": not station.spec.dry,
        "build_evidence": station.counts_builds,
        "engine_cache": station.cache_glob is not None,
        "plugin": any(member.plugin for member in members),
    }
    return tuple(need for need, offered in offers.items() if offered)
