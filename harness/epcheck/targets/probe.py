"""Probes a target: finds out whether it can be opened, and which features it has.

A target is available only if its provider really runs a node of a tiny model, a probe. A session
can be created without that, because ONNX Runtime falls back to the CPU.
"""

import functools
import importlib.util
from dataclasses import replace

import numpy as np
import onnx.parser

from epcheck import hardware
from epcheck.execution.record_builder import Timeouts
from epcheck.execution.target_worker import TargetWorker
from epcheck.processes import secrets
from epcheck.processes.worker import START_SECONDS
from epcheck.providers.coreml import CoreML
from epcheck.providers.qnn import Qnn
from epcheck.records.messages import CPU, Installation, SetupReply
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.targets import Need, TargetInfo
from epcheck.targets import diagnosis, variables
from epcheck.targets.ignored_options import overridden_options_warning, unknown_options

_ProbeGraph = tuple[type, str]
"""The type of a probe's input and output, and its graph's body in ONNX's text format."""
# A vendor's provider may take only a few operators or types, or refuse a graph of one node. So
# several graphs of a few nodes are tried in turn.
_PROBE_GRAPHS: tuple[_ProbeGraph, ...] = (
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
_NO_RESPONSE = WorkerFailure("error", "start", "the worker did not respond")
_NO_CUDNN = "cuDNN 9 is missing, so convolutions will fail: pip install 'onnxruntime-gpu[cudnn]'"


def probe(worker: TargetWorker, installation: Installation | WorkerFailure) -> TargetInfo:
    """Tries to open the worker's target, and returns its entry for results.json.

    `installation` describes the target's interpreter, or is the failure to start it. A plugin that
    turns out to be a known provider is probed again, with that provider's settings.
    """
    if worker.spec.stack and isinstance(installation, Installation):
        info = _probe_stack(worker, installation)
    else:
        info = _probe_one(worker, installation)
    if worker.adopt_known_provider():
        return probe(worker, installation)
    return info


def _probe_stack(worker: TargetWorker, installation: Installation) -> TargetInfo:
    """Probes each member of a stack alone, and then the stack.

    In the stack, an earlier member may take every node, so a later one would never be seen to run.
    """
    spec = worker.spec
    members = {}
    for member in spec.stack:
        member_worker = TargetWorker(member)
        try:
            members[member.name] = info = probe(member_worker, installation)
        finally:
            member_worker.stop()
        if not info.available:
            python = spec.python or "epcheck's own interpreter"
            cause = f"its member {member.name} can't be opened in {python}: {info.cause}"
            cure = info.cure
            if not info.installed:
                cure = f"a stack's members share one interpreter; for {member.name}, {cure}"
            return replace(info, dry=spec.dry, configured=True, cause=cause, cure=cure)
    info = _probe_one(worker, installation)
    versions = dict(info.versions)
    warnings: list[str] = []
    for name, member_info in members.items():
        warnings += member_info.warnings
        for key, version in member_info.versions.items():
            versions[f"{name} plugin" if key == "plugin" else key] = version
    devices = dict.fromkeys(member.device or "unknown" for member in members.values())
    return replace(
        info,
        stack={name: member.provider or "" for name, member in members.items()},
        device=" and ".join(devices) if info.available else None,
        versions=versions,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _probe_one(worker: TargetWorker, installation: Installation | WorkerFailure) -> TargetInfo:
    """Probes the target as it is configured, without looking at the members of a stack."""
    spec = worker.spec
    info = TargetInfo(
        available=False,
        dry=spec.dry,
        configured=spec.configured,
        provider=spec.provider,
        options=secrets.redacted(spec.options),
        wraps=spec.wraps,
        session_options=secrets.redacted(spec.session_options),
    )
    if isinstance(installation, WorkerFailure):
        cause, cure = diagnosis.explain_interpreter(spec, installation)
        return replace(info, cause=cause, cure=cure)
    conflict = diagnosis.wheel_conflict(installation)
    info = replace(
        info,
        versions={"python": installation.python, "onnxruntime": installation.version},
        warnings=(conflict,) if conflict else (),
    )
    if not (spec.library or spec.package or spec.provider in installation.providers):
        worker.stop()
        cause, cure = diagnosis.explain_absent_provider(worker, installation)
        return replace(info, installed=False, cause=cause, cure=cure)
    if _lacks_its_package(worker, installation):
        worker.stop()
        cause = f"the package {spec.package} is not installed"
        return replace(info, installed=False, cause=cause, cure=worker.provider.install_hint)
    outcome = _first_graph_that_runs(worker)
    setup: SetupReply | None = worker.startup.value
    if setup:
        info = replace(info, provider=setup.provider, versions=info.versions | setup.versions)
    if isinstance(outcome, WorkerFailure) or setup is None:
        worker.stop()
        failure = outcome if isinstance(outcome, WorkerFailure) else _NO_RESPONSE
        cause, cure = diagnosis.explain_failure(worker, installation, setup, failure)
        installed = f"No module named '{spec.package}'" not in failure.message
        return replace(info, installed=installed, cause=cause, cure=cure)
    warnings = (
        conflict,
        _NO_CUDNN if any("cudnn" in name for name in setup.missing_libraries) else None,
        overridden_options_warning(worker),
        *variables.warnings(worker),
        _static_shapes_warning(worker, outcome),
    )
    return replace(
        info,
        available=True,
        device=_device_name(worker, setup),
        precision=None if spec.dry else worker.provider.precision(spec),
        offers=_needs_met(worker, setup),
        warnings=tuple(warning for warning in warnings if warning),
        unknown_options=tuple(unknown_options(worker)),
        variables=variables.inherited(worker),
    )


def _lacks_its_package(worker: TargetWorker, installation: Installation) -> bool:
    """True if a known plugin is not installed, where that shows without starting a worker."""
    spec, package = worker.spec, worker.provider.package
    if spec.python or spec.env or spec.provider in installation.providers:
        return False
    return package is not None and package == spec.package and not importlib.util.find_spec(package)


def _first_graph_that_runs(worker: TargetWorker) -> _ProbeGraph | WorkerFailure:
    """The first probe graph of which the provider runs a node, or else the failure to open it."""
    first_failure: WorkerFailure | None = None
    logged: tuple[str, ...] = ()
    for graph in _PROBE_GRAPHS:
        record = _run_probe(worker, graph)
        logged = logged or record.logged
        if record.failure:
            first_failure = first_failure or record.failure
            # The next graph is tried only after an ordinary error in a run.
            if (record.failure.kind, record.failure.phase) != ("error", "run"):
                break
        elif record.placement is None:
            message = "this onnxruntime doesn't log where it places nodes"
            return WorkerFailure("error", "load", message)
        elif evidence := record.ignored_options.get("backend_type"):
            return WorkerFailure("error", "load", f"the provider ignores backend_type: {evidence}")
        elif not record.fell_back:
            return graph
    message = "the provider opens, but leaves every node of epcheck's probe models to the CPU"
    return first_failure or WorkerFailure("error", "load", message, logged=logged)


def _static_shapes_warning(worker: TargetWorker, graph: _ProbeGraph) -> str | None:
    """A warning if an unknown provider declines `graph` once it has a symbolic dimension.

    Most models have one, and would fall back to the CPU with no explanation.
    """
    spec = worker.spec
    if worker.provider.name or spec.stack or spec.static_shapes:
        return None
    record = _run_probe(worker, graph, batch="N")
    if record.failure or not record.fell_back:
        return None
    return (
        f"{spec.name}: the provider leaves a model to the CPU once it has a symbolic dimension; "
        "to check such models at fixed shapes, set `static_shapes = true` in the target's table"
    )


def _run_probe(
    worker: TargetWorker, graph: _ProbeGraph, batch: int | str = _SHAPE[0]
) -> SessionRecord:
    """Runs a probe graph once. `batch` is the size or symbol of its first dimension."""
    dtype, body = graph
    excluded = worker.provider.options_for_one_model
    return worker.run_session(
        _probe_model(dtype, body, batch),
        [{"x": np.ones(_SHAPE, dtype)}],
        {key: value for key, value in worker.options(None).items() if key not in excluded},
        Timeouts(run=START_SECONDS, build=2 * START_SECONDS),
    )


@functools.cache
def _probe_model(dtype: type, body: str, batch: int | str) -> bytes:
    """The serialized model of a probe graph."""
    shape = ",".join(map(str, (batch, *_SHAPE[1:])))
    tensor = f"{'float16' if dtype is np.float16 else 'float'}[{shape}]"
    text = f'<ir_version: 8, opset_import: ["": 17]> probe ({tensor} x) => ({tensor} y) {body}'
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def _device_name(worker: TargetWorker, setup: SetupReply) -> str | None:
    """The name of the device that the target runs on, for reports. None if it is unknown."""
    spec = worker.spec
    if spec.dry:
        return "none (dry driver)"
    if isinstance(worker.provider, CoreML | Qnn):
        return worker.provider.device(spec, setup.device)
    vendor = worker.provider.gpu_vendor
    if setup.device == f"{vendor} GPU":  # outside Windows, ONNX Runtime knows no model's name
        return hardware.device_name(vendor) or setup.device
    if setup.device:
        # A CPU that has device memory of its own is emulating a GPU.
        is_emulated = setup.device.endswith("CPU") and setup.device_memory
        return f"software adapter on {hardware.cpu_name()}" if is_emulated else setup.device
    device_type = worker.provider.options(spec, None).get("device_type")
    if setup.provider == CPU or device_type == "CPU":
        return hardware.cpu_name()
    return device_type or hardware.device_name(vendor)


def _needs_met(worker: TargetWorker, setup: SetupReply) -> tuple[Need, ...]:
    """The `needs` of the `ep` marker that the target meets."""
    members = (setup, *setup.later_members)
    is_met: dict[Need, bool] = {
        "device_memory": any(m.device_memory for m in members) or worker.provider.device_memory,
        "explicit_profiles": worker.spec.explicit_profiles,
        "real_numbers": not worker.spec.dry,
        "build_evidence": worker.counts_builds,
        "engine_cache": worker.cache_glob is not None,
        "plugin": any(member.plugin for member in members),
    }
    return tuple(need for need, met in is_met.items() if met)
