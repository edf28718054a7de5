"""One file a provider: its options, its evidence and its traps."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.providers.base import Provider
from epcheck.providers.cpu import Cpu
from epcheck.providers.cuda import Cuda
from epcheck.providers.migraphx import MIGraphX
from epcheck.providers.openvino import OpenVino
from epcheck.providers.rocm import Rocm
from epcheck.providers.stacked import Stacked, members_of
from epcheck.providers.tensorrt import TensorRT
from epcheck.providers.webgpu import WebGpu
from epcheck.records.targets import TargetSpec

BUILT_IN: tuple[Provider, ...] = (
    Cpu(),
    Cuda(),
    TensorRT(),
    MIGraphX(),
    Rocm(),
    OpenVino(),
    WebGpu(),
)


def provider_for(spec: TargetSpec) -> Provider:
    if spec.stack:
        return Stacked([(provider_for(member), member) for member in members_of(spec)])
    for provider in BUILT_IN:
        if provider.package and provider.package == spec.package and not spec.provider:
            return provider
        # A plugin that borrows a built-in provider's name has neither its options nor its log.
        if provider.name == spec.provider and (
            provider.package or not (spec.library or spec.package)
        ):
            return provider
    return Provider()


def recognised(spec: TargetSpec, loaded: Sequence[str]) -> TargetSpec:
    """With the provider named, where a plugin has turned out to be one of ours.

    `loaded` has the provider of each member.
    """
    plugins = {provider.name for provider in BUILT_IN if provider.package}
    members = [
        replace(member, provider=name)
        if name in plugins and provider_for(member).name is None
        else member
        for member, name in zip(members_of(spec), loaded, strict=True)
    ]
    return replace(spec, provider=members[0].provider, stack=tuple(members) if spec.stack else ())
