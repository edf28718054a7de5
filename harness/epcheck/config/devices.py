"""Assigns a device to each pytest-xdist worker of a host, so that workers don't share one.

A worker's *slot* is its number on its host, or None for a run in one process.
"""

import functools
import os
from collections.abc import Mapping
from dataclasses import replace

from epcheck import hardware
from epcheck.config.file import Config
from epcheck.errors import InputError
from epcheck.providers import provider_for
from epcheck.records.targets import DRY_SUFFIX, TargetSpec

# Hiding the other devices binds every library in the process, which `device_id` would not.
_VISIBILITY_VARIABLES = {"NVIDIA": "CUDA_VISIBLE_DEVICES", "AMD": "HIP_VISIBLE_DEVICES"}


def assign_device(spec: TargetSpec, config: Config, slot: int | None) -> TargetSpec:
    """Returns the target on this slot's device. A lone process takes the first of `devices`."""
    configured = _configured_devices(spec, config)
    if spec.library or spec.package:
        if not configured:
            return spec
        device = configured[(slot or 0) % len(configured)]
        return replace(spec, device=device, dealt_device=device)
    vendor = provider_for(spec).gpu_vendor
    if vendor not in _VISIBILITY_VARIABLES:
        if configured:
            problem = "`devices` is for plugins, and for NVIDIA's and AMD's providers"
            raise InputError(f"{config.path}: targets.{spec.name}: {problem}")
        return spec
    variable = _VISIBILITY_VARIABLES[vendor]
    env = {**os.environ, **spec.env}
    if configured:
        choices = _among_visible(configured, env.get(variable))
    elif slot is None or "device_id" in spec.options:
        return spec
    else:
        choices = _available_devices(vendor, env)
        if len(choices) < 2:
            return spec
    chosen = choices[(slot or 0) % len(choices)]
    return replace(spec, env=spec.env | {variable: chosen}, dealt_device=chosen)


def most_devices(config: Config) -> int:
    """The number of workers that leaves no device idle."""
    configured = [len(table.devices) for table in config.targets.values() if table.devices]
    if configured:
        return max(configured)
    return max(len(_available_devices(vendor, os.environ)) for vendor in _VISIBILITY_VARIABLES)


def _configured_devices(spec: TargetSpec, config: Config) -> list[int] | None:
    """The target's `devices` key. A dry twin falls back on its real target's."""
    tables = (config.targets.get(n) for n in (spec.name, spec.name.removesuffix(DRY_SUFFIX)))
    return next((table.devices for table in tables if table and table.devices), None)


def _among_visible(configured: list[int], visible: str | None) -> list[str]:
    """Translates device numbers to entries of the visibility variable, if that is set.

    A job scheduler may have granted only some devices, which are then numbered from 0. A number
    beyond them becomes -1, no device, so that the target doesn't open.
    """
    if visible is None:
        return [str(device) for device in configured]
    names = _parse_visible(visible)
    return [names[device] if device < len(names) else "-1" for device in configured]


def _available_devices(vendor: str, env: Mapping[str, str]) -> list[str]:
    """The vendor's devices that this environment may use, as the visibility variable has them."""
    if (visible := env.get(_VISIBILITY_VARIABLES[vendor])) is not None:
        return _parse_visible(visible)
    if vendor == "AMD" and (granted := env.get("ROCR_VISIBLE_DEVICES")) is not None:
        return [str(number) for number in range(len(_parse_visible(granted)))]
    return [str(number) for number in range(_gpu_count(vendor))]


def _parse_visible(visible: str) -> list[str]:
    return [name for name in map(str.strip, visible.split(",")) if name not in ("", "-1")]


_gpu_count = functools.cache(hardware.gpu_count)
