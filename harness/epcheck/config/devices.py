"""One device for each pytest-xdist worker of a host."""

import functools
import os
from collections.abc import Mapping
from dataclasses import replace

from epcheck import hardware
from epcheck.config.file import Config
from epcheck.errors import InputError
from epcheck.providers import provider_for
from epcheck.records.targets import DRY_SUFFIX, TargetSpec

# Hiding the others holds every library of the process to the device; `device_id` would not.
_VISIBLE = {"NVIDIA": "CUDA_VISIBLE_DEVICES", "AMD": "HIP_VISIBLE_DEVICES"}


def deal(spec: TargetSpec, config: Config, slot: int | None) -> TargetSpec:
    """The target on its device for this slot. A lone process takes the first of `devices`."""
    listed = _listed(spec, config)
    if spec.library or spec.package:
        if not listed:
            return spec
        device = listed[(slot or 0) % len(listed)]
        return replace(spec, device=device, dealt_device=device)
    vendor = provider_for(spec).gpu_vendor
    if vendor not in _VISIBLE:
        if listed:
            problem = "`devices` is for plugins, and for NVIDIA's and AMD's providers"
            raise InputError(f"{config.path}: targets.{spec.name}: {problem}")
        return spec
    variable = _VISIBLE[vendor]
    env = {**os.environ, **spec.env}
    if listed:
        choices = _among_visible(listed, env.get(variable))
    else:
        choices = [] if slot is None or "device_id" in spec.options else _found(vendor, env)
        if len(choices) < 2:
            return spec
    chosen = choices[(slot or 0) % len(choices)]
    return replace(spec, env=spec.env | {variable: chosen}, dealt_device=chosen)


def most_devices(config: Config) -> int:
    """The number of workers that leaves no device idle."""
    listed = [len(table.devices) for table in config.targets.values() if table.devices]
    return max(listed or [len(_found(vendor, os.environ)) for vendor in _VISIBLE])


def _listed(spec: TargetSpec, config: Config) -> list[int] | None:
    """A dry twin has its real target's."""
    tables = (config.targets.get(n) for n in (spec.name, spec.name.removesuffix(DRY_SUFFIX)))
    return next((table.devices for table in tables if table and table.devices), None)


def _among_visible(listed: list[int], visible: str | None) -> list[str]:
    """A job scheduler may have granted only some devices: those are numbered from 0, and one
    beyond them is none, so that the target doesn't open."""
    if visible is None:
        return [str(device) for device in listed]
    names = _names(visible)
    return [names[device] if device < len(names) else "-1" for device in listed]


def _found(vendor: str, env: Mapping[str, str]) -> list[str]:
    if (visible := env.get(_VISIBLE[vendor])) is not None:
        return _names(visible)
    if vendor == "AMD" and (granted := env.get("ROCR_VISIBLE_DEVICES")) is not None:
        return [str(number) for number in range(len(_names(granted)))]
    return [str(number) for number in range(_count(vendor))]


def _names(visible: str) -> list[str]:
    return [name for name in map(str.strip, visible.split(",")) if name not in ("", "-1")]


_count = functools.cache(hardware.gpu_count)
