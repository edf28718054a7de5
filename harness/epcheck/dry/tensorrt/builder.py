"""The dry driver's stand-in for TensorRT's IBuilder, and the objects that configure a build.

A build checks the optimization profiles and serializes them with the model. Precision flags and
tactics change nothing. `@slot` gives a method's index in the real interface's vtable.
"""

import ctypes
import dataclasses
from typing import ClassVar

from epcheck.dry import memory
from epcheck.dry.callbacks import Int32
from epcheck.dry.errors import LimitError, RefusalError
from epcheck.dry.graphs import Shape
from epcheck.dry.tensorrt.network import NetworkDefinition
from epcheck.dry.tensorrt.objects import Dims, TensorRTLibrary, TensorRTObject, slot
from epcheck.dry.tensorrt.plan import ProfileRange


class HostMemory(TensorRTObject):
    """An IHostMemory: a native buffer that holds `parts`, one after another."""

    def __init__(self, library: TensorRTLibrary, *parts: bytes) -> None:
        self._size = sum(map(len, parts))
        self._data = position = memory.allocate(self._size)
        if not self._data:
            raise LimitError(f"The dry driver ran out of memory for {self._size} bytes.")
        for part in parts:
            ctypes.memmove(position, part, len(part))
            position += len(part)
        super().__init__(library)

    def destroy(self) -> None:
        memory.free(self._data)
        super().destroy()

    @slot(2)
    def data(self) -> int:
        return self._data

    @slot(3)
    def size(self) -> int:
        return self._size


class OptimizationProfile(TensorRTObject):
    """An IOptimizationProfile: the min, opt and max sizes of each dynamic input."""

    def __init__(self, builder: "EngineBuilder") -> None:
        super().__init__(builder.library, owner=builder)
        self._bounds: dict[str, dict[int, Shape]] = {}

    def ranges(self) -> dict[str, ProfileRange]:
        """The range of each input for which all three sizes have been set."""
        return {
            name: ProfileRange(*(bounds[selector] for selector in sorted(bounds)))
            for name, bounds in self._bounds.items()
            if len(bounds) == len(ProfileRange._fields)
        }

    @slot(2)
    def set_dimensions(self, name: str, selector: Int32, dims: int) -> bool:
        return self._set(name, selector, Dims.read(dims))

    @slot(4)
    def set_shape_values(self, name: str, selector: Int32, values: int, count: Int32) -> bool:
        return self._set(name, selector, memory.read_int32s(values, count))

    @slot(10)
    def set_shape_values_v2(self, name: str, selector: Int32, values: int, count: Int32) -> bool:
        return self._set(name, selector, memory.read_int64s(values, count))

    def _set(self, name: str, selector: int, sizes: Shape) -> bool:
        """Stores an input's min, opt or max sizes. `selector` is an OptProfileSelector."""
        self._bounds.setdefault(name, {})[selector] = sizes
        return True


class TimingCache(TensorRTObject):
    """An ITimingCache. It holds no timings, but the provider can save and load it."""

    @slot(2)
    def serialize(self) -> int:
        return HostMemory(self.library, b"epcheck dry timing cache\n").address


class BuilderConfig(TensorRTObject):
    """An IBuilderConfig, which keeps only the optimization profiles and the timing cache."""

    def __init__(self, library: TensorRTLibrary) -> None:
        super().__init__(library)
        self.profiles: list[OptimizationProfile] = []
        self._timing_cache = 0

    def call_unlisted_slot(self, number: int) -> None:
        """Does nothing: the provider's other calls are all setters that tune a real build."""

    @slot(25)
    def add_optimization_profile(self, profile: int) -> int:
        self.profiles.append(self.library.get(profile, OptimizationProfile))
        return len(self.profiles) - 1

    @slot(40)
    def create_timing_cache(self) -> int:
        return TimingCache(self.library).address

    @slot(41)
    def set_timing_cache(self, cache: int) -> bool:
        self._timing_cache = cache
        return True

    @slot(42)
    def get_timing_cache(self) -> int:
        return self._timing_cache


class EngineBuilder(TensorRTObject):
    """An IBuilder: creates networks and configurations, and builds serialized engines from them."""

    ignored_slots: ClassVar = {5: "getNbDLACores"}

    @slot(2)
    def platform_has_fast_fp16(self) -> bool:
        return True

    @slot(3)
    def platform_has_fast_int8(self) -> bool:
        return True

    @slot(7)
    def create_builder_config(self) -> int:
        return BuilderConfig(self.library).address

    @slot(8)
    def create_network_v2(self) -> int:
        return NetworkDefinition(self.library).address

    @slot(9)
    def create_optimization_profile(self) -> int:
        return OptimizationProfile(self).address

    @slot(14)
    def build_serialized_network(self, network: int, config: int) -> int:
        with self.library.builds.attempt():
            plan = self.library.get(network, NetworkDefinition).plan
            if plan is None:
                raise RefusalError("The network is empty, because its model was not parsed.")
            profiles = [
                profile.ranges() for profile in self.library.get(config, BuilderConfig).profiles
            ]
            plan = dataclasses.replace(plan, profiles=profiles)
            plan.check_profiles()
            return HostMemory(self.library, *plan.serialize()).address
