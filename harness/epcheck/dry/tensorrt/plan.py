"""The dry driver's stand-in for a TensorRT plan, which is the content of a built engine.

It also checks optimization profiles and input shapes as TensorRT would.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from epcheck.dry.engine_file import pack_engine, unpack_engine
from epcheck.dry.errors import RefusalError
from epcheck.dry.graphs import DYNAMIC, GraphPort, Shape
from epcheck.dry.program import Program, ProgramCache


class ProfileRange(NamedTuple):
    """An optimization profile's bounds on an input's dimensions, or on a shape tensor's values.

    The fields are in the order of TensorRT's OptProfileSelector.
    """

    min: Shape
    opt: Shape
    max: Shape

    def contains(self, sizes: Shape) -> bool:
        return len(self.min) == len(sizes) == len(self.max) and all(
            low <= size <= high for low, size, high in zip(self.min, sizes, self.max, strict=True)
        )


@dataclass(frozen=True)
class EnginePlan:
    """What a build fixes: the model, the roles of its tensors, and the ranges that it serves."""

    program: Program
    shape_inputs: list[str]
    """The inputs that are shape tensors: a profile bounds their values, not their dimensions."""
    data_dependent_axes: dict[str, list[int]]
    """By output, the axes whose size is known only after a run."""
    profiles: list[dict[str, ProfileRange]] = field(default_factory=list)

    def check_profiles(self) -> None:
        """Refuses the build unless every profile has a valid range for each dynamic input."""
        for index, profile in enumerate(self.profiles or [{}]):
            for port in self.program.inputs.values():
                if problem := self._profile_problem(port, profile.get(port.name)):
                    raise RefusalError(f"Profile {index} for input {port.name!r} {problem}.")

    def _profile_problem(self, port: GraphPort, bounds: ProfileRange | None) -> str | None:
        """What is wrong with an input's range, as the end of a sentence. None if it is valid."""
        declared, is_shape_tensor = port.shape or (), port.name in self.shape_inputs
        if not is_shape_tensor and DYNAMIC not in declared:
            return None
        if bounds is None:
            return "is missing"
        if not bounds.contains(bounds.opt):
            return f"breaks min <= opt <= max: {bounds}"
        if not is_shape_tensor and not all(_fits(declared, shape) for shape in bounds):
            return f"does not fit the shape {declared}: {bounds}"
        return None

    def check_input(self, name: str, sizes: Shape, profile: int) -> None:
        """Refuses an input whose dimensions, or values for a shape tensor, are out of range."""
        declared = self.program.inputs[name].shape or ()
        if name in self.shape_inputs or DYNAMIC in declared:
            bounds = self.profiles[profile][name]
        else:
            bounds = ProfileRange(declared, declared, declared)
        if not bounds.contains(sizes):
            raise RefusalError(
                f"Input {name!r} is {list(sizes)}, outside profile {profile}: "
                f"{list(bounds.min)} to {list(bounds.max)}."
            )

    def serialize(self) -> tuple[bytes, bytes]:
        """The engine file as two parts, which `deserialize` takes joined in this order."""
        metadata = {
            "shape_inputs": self.shape_inputs,
            "data_dependent_axes": self.data_dependent_axes,
            "profiles": self.profiles,
        }
        return pack_engine(self.program, metadata)

    @classmethod
    def deserialize(cls, data: memoryview, programs: ProgramCache) -> "EnginePlan":
        program, metadata = unpack_engine(data, programs)
        profiles = [
            {name: ProfileRange(*map(tuple, bounds)) for name, bounds in profile.items()}
            for profile in metadata["profiles"]
        ]
        return cls(program, metadata["shape_inputs"], metadata["data_dependent_axes"], profiles)


def _fits(declared: Shape, shape: Shape) -> bool:
    """True if `shape` has the declared rank and each of the declared static dimensions."""
    return len(shape) == len(declared) and all(
        size >= 0 and dim in (DYNAMIC, size) for dim, size in zip(declared, shape, strict=True)
    )
