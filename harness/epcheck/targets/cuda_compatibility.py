"""Explains an NVIDIA target that can't be opened because the driver or the GPU is too old."""

from epcheck import hardware
from epcheck.processes.worker import START_SECONDS, Worker, request
from epcheck.records.targets import TargetSpec

# From the table of minor version compatibility in the CUDA Toolkit's release notes.
_OLDEST_DRIVERS = {12: "525.60.13 (528.33 on Windows)", 13: "580"}
_TURING = (7, 5)
"""The lowest compute capability that CUDA 13 supports, as does cuDNN from 9.11 on."""
# Releases after 1.26 are built for CUDA 13.
_CUDA_12_WHEEL = "pip install 'onnxruntime-gpu[cuda,cudnn]<1.27'"
_OLD_DRIVER_ERROR = "driver version is insufficient"
_NO_CODE_ERROR = "no kernel image is available"


def explain(spec: TargetSpec, evidence: str) -> tuple[str, str] | None:
    """The cause and the cure, or None if neither is at fault. `evidence` is the error and log."""
    driver = hardware.nvidia_driver()
    if driver is None:
        return None
    # A plugin has a CUDA of its own, whatever the wheel's is.
    is_plugin = spec.library or spec.package
    return mismatch(driver, None if is_plugin else _cuda_of_wheel(spec.python), evidence)


def mismatch(
    driver: hardware.NvidiaDriver, cuda: int | None, evidence: str
) -> tuple[str, str] | None:
    """Like `explain`. `cuda` is the major version that the provider needs, if that is known."""
    capabilities = " and ".join(f"{a}.{b}" for a, b in sorted(set(driver.capabilities)))
    too_old = [capability < _TURING for capability in driver.capabilities]
    lacks_code = _NO_CODE_ERROR in evidence
    # A newer driver wouldn't help an old GPU, so the GPU is looked at first.
    if cuda and cuda >= 13 and any(too_old) and (all(too_old) or lacks_code):
        cause = f"CUDA {cuda} needs compute capability 7.5, and this machine has {capabilities}"
        cure = f"use a wheel for CUDA 12: {_CUDA_12_WHEEL} 'nvidia-cudnn-cu12<9.11'"
        if driver.cuda_major < 12:
            cure += f", and update the driver to {_OLDEST_DRIVERS[12]} or newer"
        return cause, cure
    runs = f"NVIDIA's driver {driver.version} runs CUDA {driver.cuda_major} at most"
    if cuda and cuda > driver.cuda_major:
        cure = "update the driver"
        if cuda in _OLDEST_DRIVERS:
            cure += f" to {_OLDEST_DRIVERS[cuda]} or newer"
        if driver.cuda_major == 12:
            cure += f", or use a wheel for CUDA 12: {_CUDA_12_WHEEL}"
        return f"{runs}, and this onnxruntime needs CUDA {cuda}", cure
    if cuda is None and _OLD_DRIVER_ERROR in evidence:
        cure = f"update the driver, or use a build of the provider for CUDA {driver.cuda_major}"
        return f"{runs}, which is too old for the provider", cure
    if lacks_code:
        cause = f"the provider has no kernels for compute capability {capabilities}"
        return cause, "use a release of it that supports this GPU, or build it for this GPU"
    return None


def _cuda_of_wheel(python: str | None) -> int | None:
    """Asks a new worker, since the target's own may be unable to start."""
    worker = Worker(python)
    try:
        response = worker.ask(request("worker.wheel_cuda.major_version"), "call", START_SECONDS)
    finally:
        worker.stop()
    return None if response.failure else response.value
