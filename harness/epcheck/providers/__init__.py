"""One file a provider: its options, its evidence and its traps."""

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
        # A plugin that borrows a built-in provider's name has neither its options nor its log.
        if provider.name == spec.provider and (
            provider.package or not (spec.library or spec.package)
        ):
            return provider
    return Provider()
