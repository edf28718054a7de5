"""Finds and describes this machine's GPUs and CPU, without running anything on them."""

import contextlib
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

_NVIDIA_PCI_ID, _DISPLAY_CLASS = "0x10de", "0x03"


@dataclass(frozen=True)
class NvidiaDriver:
    """NVIDIA's installed driver, and the GPUs that it serves."""

    version: str
    cuda_major: int
    """The newest major version of CUDA that the driver can run."""
    capabilities: tuple[tuple[int, int], ...]
    """The compute capability of each GPU."""


def nvidia_driver() -> NvidiaDriver | None:
    """Asks NVIDIA's management library about the driver. None if there is no working driver."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return NvidiaDriver(
            pynvml.nvmlSystemGetDriverVersion(),
            pynvml.nvmlSystemGetCudaDriverVersion() // 1000,
            tuple(map(pynvml.nvmlDeviceGetCudaComputeCapability, handles)),
        )
    return None


def gpu_vendors(root: Path = Path("/")) -> set[str]:
    """The vendors whose GPUs are in this machine, even if their driver is broken."""
    vendors = set()
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden and (_nvidia_on_bus(root) or any(root.glob("dev/nvidia[0-9]*")) or _nvml_name()):
        vendors.add("NVIDIA")
    # Every AMD laptop has /dev/kfd. Only with ROCm installed is the GPU meant for compute.
    if (root / "dev/kfd").exists() and any(root.glob("opt/rocm*")):
        vendors.add("AMD")
    return vendors


def gpu_count(vendor: str, root: Path = Path("/")) -> int:
    """The number of the vendor's GPUs that this machine or container can use."""
    if vendor == "AMD":
        # A container sees every GPU in sysfs, and has a render node only for its own.
        count = 0
        for node in root.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
            minor = re.search(r"^drm_render_minor (\d+)", _read(node), re.M)
            if minor and (root / f"dev/dri/renderD{minor[1]}").exists():
                count += 1
        return count
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    return 0


def device_name(vendor: str | None) -> str | None:
    """The model names of the vendor's GPUs, as one string. None if they are unknown."""
    if vendor == "NVIDIA":
        return _nvml_name()
    if vendor == "AMD":
        names = {_read(p) for p in Path("/sys/class/drm").glob("card*/device/product_name")}
        return ", ".join(sorted(names - {""})) or None
    return None


def cpu_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def usable_cores() -> int:
    """The number of cores that this process is allowed to run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def driver_version(vendor: str | None) -> str | None:
    """The version of the vendor's driver, if it is loaded."""
    if vendor == "NVIDIA":
        driver = nvidia_driver()
        return driver.version if driver else None
    if vendor == "AMD":
        return _read(Path("/sys/module/amdgpu/version")) or None
    return None


def is_software(device: str | None) -> bool:
    """True if the device's name is that of a GPU emulated on the CPU."""
    return re.search(r"(?i)software adapter|llvmpipe|swiftshader", device or "") is not None


def _nvidia_on_bus(root: Path) -> bool:
    return any(
        _read(device / "vendor") == _NVIDIA_PCI_ID
        and _read(device / "class").startswith(_DISPLAY_CLASS)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def _nvml_name() -> str | None:
    """The names of the GPUs and the driver's version, from NVIDIA's management library."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        if names := sorted({pynvml.nvmlDeviceGetName(handle) for handle in handles}):
            return f"{', '.join(names)} (driver {pynvml.nvmlSystemGetDriverVersion()})"
    return None


def _read(path: Path) -> str:
    """A file's stripped text, or the empty string if it can't be read."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
