"""What a build fixes: the model, the roles of its tensors, and the ranges that it serves."""

from dataclasses import dataclass, field
from typing import NamedTuple

from epcheck.dry.engine_file import pack_engine, unpack_engine
from epcheck.dry.errors import RefusalError
from epcheck.dry.graphs import DYNAMIC, GraphPort, Shape
from epcheck.dry.program import Program, Programs


class ProfileRange(NamedTuple):
    """Of an input's dimensions or a shape tensor's values, in the order of OptProfileSelector."""

    min: Shape
    opt: Shape
    max: Shape

    def holds(self, sizes: Shape) -> bool:
        return len(self.min) == len(sizes) == len(self.max) and all(
            low <= size <= high for low, size, high in zip(self.min, sizes, self.max, strict=True)
        )


@dataclass(frozen=True)
class EnginePlan:
    program: Program
    shape_inputs: list[str]
    data_dependent_axes: dict[str, list[int]]
    profiles: list[dict[str, ProfileRange]] = field(default_factory=list)

    def check_profiles(self) -> None:
        for index, profile in enumerate(self.profiles or [{}]):
            for port in self.program.inputs.values():
                if problem := self._problem(port, profile.get(port.name)):
                    raise RefusalError(f"Profile {index} for input {port.name!r} {problem}.")

    def _problem(self, port: GraphPort, bounds: ProfileRange | None) -> str | None:
        declared, holds_values = port.shape or (), port.name in self.shape_inputs
        if not holds_values and DYNAMIC not in declared:
            return None
        if bounds is None:
            return "is missing"
        if not bounds.holds(bounds.opt):
            return f"breaks min <= opt <= max: {bounds}"
        if not holds_values and not all(_fits(declared, shape) for shape in bounds):
            return f"does not fit the shape {declared}: {bounds}"
        return None

    def check_input(self, name: str, sizes: Shape, profile: int) -> None:
        """`sizes` are an input's dimensions, or a shape tensor's values."""
        declared = self.program.inputs[name].shape or ()
        if name in self.shape_inputs or DYNAMIC in declared:
            bounds = self.profiles[profile][name]
        else:
            bounds = ProfileRange(declared, declared, declared)
        if not bounds.holds(sizes):
            raise RefusalError(
                f"Input {name!r} is {list(sizes)}, outside profile {profile}: "
                f"{list(bounds.min)} to {list(bounds.max)}."
            )

    def serialize(self) -> tuple[bytes, bytes]:
        facts = {
            "shape_inputs": self.shape_inputs,
            "data_dependent_axes": self.data_dependent_axes,
            "profiles": self.profiles,
        }
        return pack_engine(self.program, facts)

    @classmethod
    def deserialize(cls, data: memoryview, programs: Programs) -> "EnginePlan":
        program, facts = unpack_engine(data, programs)
        profiles = [
            {name: ProfileRange(*map(tuple, bounds)) for name, bounds in profile.items()}
            for profile in facts["profiles"]
        ]
        return cls(program, facts["shape_inputs"], facts["data_dependent_axes"], profiles)


def _fits(declared: Shape, shape: Shape) -> bool:
    return len(shape) == len(declared) and all(
        size >= 0 and dim in (DYNAMIC, size) for dim, size in zip(declared, shape, strict=True)
    )
