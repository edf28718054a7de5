"""Parses `--dim NAME=V[,V...]`, which sizes a symbolic dimension at each step (one run)."""

import re
from collections.abc import Mapping, Sequence

from epcheck.errors import InputError


def parse_dims(specs: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Returns each dimension's size at every step. All the tuples have the same length."""
    dims: dict[str, tuple[int, ...]] = {}
    for spec in specs:
        name, _, values = (part.strip() for part in spec.rpartition("="))
        if not name:
            raise InputError(f"--dim {spec!r}: expected NAME=V[,V...], such as N=4,4,8")
        if name in dims:
            raise InputError(f"--dim {name} is given twice; list its sizes once, as in {name}=4,8")
        dims[name] = tuple(_parse_size(value.strip(), spec) for value in values.split(","))
    return in_step(dims)


def in_step(dims: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """Makes the lists equally long by repeating each single size. Other lengths are refused."""
    steps = max(map(len, dims.values()), default=0)
    if any(not sizes or len(sizes) not in (1, steps) for sizes in dims.values()):
        lengths = ", ".join(f"{name} has {len(sizes)}" for name, sizes in dims.items())
        raise InputError(
            f"--dim lists advance together, so need one size or equally many: {lengths}"
        )
    return {name: tuple(sizes) * (steps // len(sizes)) for name, sizes in dims.items()}


def _parse_size(text: str, spec: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise InputError(
            f"--dim {spec!r}: {text!r} is not a size; give whole numbers with commas between them"
        )
    return int(text)
