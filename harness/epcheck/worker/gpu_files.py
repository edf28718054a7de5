"""Reads the memory use and clocks of GPUs other than NVIDIA's from Linux's /proc and /sys."""

from __future__ import annotations

import os
import re
from pathlib import Path

from epcheck.records.gpu import GpuState

ROOT = Path("/")
_PCI = "sys/bus/pci/devices"
_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}
_DRM_SIZE = re.compile(r"^drm-(memory|total)-(?!cycles-)(\S+):\s*(\d+) ?(KiB|MiB|)$", re.M)
_SHARED_MAPPING = re.compile(r"^(\w+)-(\w+) rw-s ", re.M)
_DRM_CLIENT = re.compile(r"^drm-(?:pdev|client-id):.*", re.M)


def drm_bytes() -> int:
    """The size of this process's buffers, by DRM's usage statistics. It works in a container."""
    sizes = {}
    for path in ROOT.glob("proc/self/fdinfo/*"):
        text = _read(path)
        client = tuple(_DRM_CLIENT.findall(text))  # several descriptors may share a client
        # `total` sorts last, and so replaces `memory`, which is amdgpu's older key.
        for _, region, number, unit in sorted(_DRM_SIZE.findall(text)):
            sizes[client, region] = int(number) * _UNITS[unit]
    return sum(sizes.values())


def kfd_bytes() -> int:
    """The VRAM that ROCm's kernel driver lists for this process's id."""
    files = ROOT.glob(f"sys/class/kfd/kfd/proc/{os.getpid()}/vram_*")
    return sum(_number(path) or 0 for path in files)


def shared_mapping_bytes() -> int:
    """The size of this process's shared mappings, where Mesa's software adapter keeps buffers."""
    ranges = _SHARED_MAPPING.findall(_read(ROOT / "proc/self/maps"))
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


def amd_gpus() -> list[str]:
    """The PCI address of each GPU that amdgpu drives."""
    return sorted(path.parent.name for path in ROOT.glob(f"{_PCI}/*/mem_info_vram_used"))


def amd_used_by_all(address: str) -> int | None:
    return _number(ROOT / _PCI / address / "mem_info_vram_used")


def amd_state(address: str) -> GpuState | None:
    """The GPU's state, or None if it has no sensors."""
    device = ROOT / _PCI / address
    sensors = next(device.glob("hwmon/hwmon*"), None)
    if sensors is None:
        return None
    return GpuState(
        _number(sensors / "freq1_input", 10**6),
        _number(sensors / "freq2_input", 10**6),
        _number(sensors / "temp1_input", 1000) or _number(sensors / "temp2_input", 1000),
        _read(device / "power_dpm_force_performance_level") or None,
    )


def _number(path: Path, unit: int = 1) -> int | None:
    text = _read(path)
    return int(text) // unit if text.isdecimal() else None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:  # the descriptor was closed, or the GPU is suspended
        return ""
