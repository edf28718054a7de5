"""The machine's devices, found without opening them."""

import contextlib
import os
import platform
import re
from pathlib import Path

_NVIDIA_PCI_ID, _DISPLAY_CLASS = "0x10de", "0x03"


def gpu_vendors(root: Path = Path("/")) -> set[str]:
    """Whose GPUs are in this machine, even where their driver is broken."""
    vendors = set()
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden and (_nvidia_on_bus(root) or any(root.glob("dev/nvidia[0-9]*")) or _by_nvml()):
        vendors.add("NVIDIA")
    # Every AMD laptop has /dev/kfd; with ROCm installed it is meant for compute.
    if (root / "dev/kfd").exists() and any(root.glob("opt/rocm*")):
        vendors.add("AMD")
    return vendors


def gpu_count(vendor: str, root: Path = Path("/")) -> int:
    if vendor == "AMD":
        # A container sees every GPU in sysfs, and has a render node only for its own.
        nodes = root.glob("sys/class/kfd/kfd/topology/nodes/*/properties")
        minors = (re.search(r"^drm_render_minor (\d+)", _read(node), re.M) for node in nodes)
        return sum(1 for m in minors if m and (root / f"dev/dri/renderD{m[1]}").exists())
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    return 0


def device_name(vendor: str | None) -> str | None:
    if vendor == "NVIDIA":
        return _by_nvml()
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
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def driver_version(vendor: str | None) -> str | None:
    modules = {"NVIDIA": "nvidia", "AMD": "amdgpu"}
    return _read(Path("/sys/module", modules[vendor], "version")) or None if vendor else None


def _nvidia_on_bus(root: Path) -> bool:
    return any(
        _read(device / "vendor") == _NVIDIA_PCI_ID
        and _read(device / "class").startswith(_DISPLAY_CLASS)
        for device in root.glob("sys/bus/pci/devices/*")
    )


def _by_nvml() -> str | None:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        if names := sorted({pynvml.nvmlDeviceGetName(handle) for handle in handles}):
            return f"{', '.join(names)} (driver {pynvml.nvmlSystemGetDriverVersion()})"
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def is_software(device: str | None) -> bool:
    """True if the device's name is that of a GPU emulated on the CPU."""
    return re.search(r"(?i)software adapter|llvmpipe|swiftshader", device or "") is not None
