"""Finds the variables of epcheck's own environment that could change a target's results.

Each is either withheld from the target's workers, which its provider decides, or recorded.
"""

import os

from epcheck.execution.target_worker import TargetWorker
from epcheck.processes import secrets
from epcheck.providers import BUILT_IN, provider_for
from epcheck.providers.base import Provider
from epcheck.providers.stacked import members_of

# Each entry is the start of a variable's name. Those of a provider are listed under its GPU's
# vendor, or else under its target's name.
_CHANGE_ANY_RESULTS = ("ORT_", "MLAS_", "ALLOW_RELEASED_ONNX_OPSET_ONLY")
_CHANGE_RESULTS = {
    "NVIDIA": (
        *("NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "CUDA_FORCE_", "CUDA_DISABLE_"),
        *("CUBLAS_EMULAT", "CUBLAS_FIXEDPOINT_", "CUBLAS_WORKSPACE_", "CUBLASLT_WORKSPACE_"),
        *("CUDNN_CONV_WSCAP_DBG", "CUDNN_ERRATA_JSON_FILE", "TRT_INTERNAL_OPTIONS"),
    ),
    "AMD": ("HSA_OVERRIDE_GFX_VERSION", "MIGRAPHX_", "MIOPEN_"),
    "openvino": ("ONEDNN_", "DNNL_", "OV_CPU_", "OV_GPU_", "OV_NPU_"),
    "qnn": ("LIBNATIVE_CONFIG",),
}
_SET_UP_DEVICES = {
    "NVIDIA": (
        *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_", "CUDA_MPS_"),
        *("CUDA_CACHE_", "CUDA_MODULE_"),
    ),
    "AMD": ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "openvino": ("ZE_AFFINITY_MASK",),
    "webgpu": ("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "VK_DRIVER_FILES", "VK_ICD_FILENAMES"),
    "qnn": ("ADSP_LIBRARY_PATH",),
}
"""These are part of a machine's usual set-up, so they are recorded without a warning."""
_ANY_DEVICE_SET_UP = tuple(prefix for each in _SET_UP_DEVICES.values() for prefix in each)


def inherited(worker: TargetWorker) -> dict[str, str]:
    """The variables that the target's workers inherit and may read, with secrets hidden."""
    withheld = _withheld(worker)
    providers = [provider_for(member) for member in members_of(worker.spec)]
    variables = {}
    for name, value in sorted(os.environ.items()):
        if name in worker.spec.env or name in withheld:
            continue
        if any(_may_read(provider, name) for provider in providers):
            variables[name] = value
    # An unknown variable may hold anything, so it is hidden by the same rule as a target's `env`.
    unknown = [pair for pair in variables.items() if not pair[0].startswith(_ANY_DEVICE_SET_UP)]
    hidden: dict[str, str] = secrets.Secrets(unknown).hide_in(secrets.redacted(variables))
    return hidden


def warnings(worker: TargetWorker) -> list[str]:
    """A warning for each variable. It names no target, so that a run shows it only once."""
    texts = [
        f"epcheck ignores the variable {name}, which would override a target's settings; "
        "to test with it, set it in the target's `env`"
        for name in _withheld(worker)
    ]
    for name, value in inherited(worker).items():
        if not name.startswith(_ANY_DEVICE_SET_UP):
            texts.append(f"the inherited variable {name}={value} may change the results")
    return texts


def _withheld(worker: TargetWorker) -> list[str]:
    """The variables that the target's provider removes or overwrites."""
    return [
        name
        for name, value in sorted(worker.provider.environment(worker.spec).items())
        if os.environ.get(name, value) != value and name not in worker.spec.env
    ]


def _may_read(provider: Provider, name: str) -> bool:
    """True if the variable may matter to the provider. An unknown one may be built on any other."""
    if name == "ORT_DISABLE_TELEMETRY":  # every worker has it
        return False
    if provider.name is None:
        return any(_may_read(known, name) for known in BUILT_IN)
    key = provider.gpu_vendor or provider.target_name
    own = (
        *provider.variable_prefixes,
        *_CHANGE_RESULTS.get(key, ()),
        *_SET_UP_DEVICES.get(key, ()),
    )
    others = [prefix for known in BUILT_IN for prefix in known.variable_prefixes]
    if name.startswith((*own, *others, *_ANY_DEVICE_SET_UP)):
        return name.startswith(own)
    return name.startswith(_CHANGE_ANY_RESULTS)
