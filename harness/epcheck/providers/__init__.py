"""What epcheck knows about each execution provider: its options, its log lines and its pitfalls.

Each built-in provider has a module here with a subclass of `base.Provider`.
"""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.providers.base import Provider
from epcheck.providers.coreml import CoreML
from epcheck.providers.cpu import Cpu
from epcheck.providers.cuda import CUDA, Cuda, CudaPlugin
from epcheck.providers.directml import DirectML
from epcheck.providers.migraphx import MIGraphX
from epcheck.providers.openvino import OpenVino
from epcheck.providers.qnn import Qnn
from epcheck.providers.rocm import Rocm
from epcheck.providers.stacked import StackedProvider, members_of
from epcheck.providers.tensorrt import TensorRT
from epcheck.providers.tensorrt_rtx import TensorRTRTX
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
    CudaPlugin(),
    TensorRTRTX(),
    DirectML(),
    Qnn(),
    CoreML(),
)
_EARLIER_NAMES = {"CudaPluginExecutionProvider": CUDA}


def provider_for(spec: TargetSpec) -> Provider:
    """The description of a target's provider. An unknown provider gets the generic `Provider`."""
    if spec.stack:
        return StackedProvider([(provider_for(member), member) for member in members_of(spec)])
    name = _EARLIER_NAMES.get(spec.provider or "", spec.provider)
    is_plugin = spec.library or spec.package
    for provider in BUILT_IN:
        if provider.package and provider.package == spec.package and not name:
            return provider
        # A plugin that borrows a built-in provider's name has neither its options nor its log.
        if provider.name == name and (provider.package or not is_plugin):
            return provider
    return Provider()


def with_provider_defaults(spec: TargetSpec) -> TargetSpec:
    """The target, with the keys that its provider needs and that the user has left out."""
    if spec.static_shapes is None and isinstance(provider_for(spec), Qnn):
        return replace(spec, static_shapes=True)
    return spec


def recognised(spec: TargetSpec, loaded_names: Sequence[str]) -> TargetSpec:
    """The target, with `provider` set for each plugin that has turned out to be a known one.

    `loaded_names` has the provider name that each member reported once its library was loaded.
    """
    members = []
    for member, name in zip(members_of(spec), loaded_names, strict=True):
        with_name = replace(member, provider=name)
        if provider_for(member).name is None and provider_for(with_name).package:
            member = with_provider_defaults(with_name)
        members.append(member)
    return replace(
        spec,
        provider=members[0].provider,
        stack=tuple(members) if spec.stack else (),
        static_shapes=any(member.static_shapes for member in members) or spec.static_shapes,
    )
