"""Parses and writes TensorRT's explicit profiles in trtexec's syntax, `input:1x3x224x224`.

A profile gives each dynamic tensor a minimum, an optimum and a maximum shape. The TensorRT provider
silently drops or misreads most mistakes in them, so the parser refuses every one.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from epcheck.errors import InputError
from epcheck.providers.tensorrt import PROFILE_OPTIONS
from epcheck.records.messages import Options

Sizes = tuple[int, ...]

FLAGS = ("--min-shapes", "--opt-shapes", "--max-shapes")
KEYS = ("min_shapes", "opt_shapes", "max_shapes")
LARGEST = 2**31 - 1

_QUOTED = re.compile(r"(['\"]).+\1")
_SYNTAX = "NAME:SIZExSIZE..., such as input:1x3x224x224"


class Range(NamedTuple):
    """One profile's bounds on a tensor's shape, or on the values of a shape tensor."""

    min: Sizes
    opt: Sizes
    max: Sizes

    def contains(self, sizes: Sizes) -> bool:
        bounds = zip(self.min, sizes, self.max, strict=False)
        return all(low <= size <= high for low, size, high in bounds)

    def __str__(self) -> str:
        return f"{sizes_text(self.min)} to {sizes_text(self.max)}"


Ranges = Mapping[str, tuple[Range, ...]]
"""For each tensor, its range in each profile."""


@dataclass(frozen=True)
class Profiles:
    """The explicit profiles that a user gave."""

    ranges: Ranges
    origin: str
    """Where the user wrote the profiles, for messages."""
    verbatim: bool = False
    """True if they come from a target's provider options, which are passed on unchanged."""

    @property
    def count(self) -> int:
        """The number of profiles."""
        return len(next(iter(self.ranges.values())))


def sizes_text(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def comma_joined(texts: Sequence[str] | None) -> str | None:
    """Joins the values of a repeated flag, or of a key's list, with commas."""
    return None if texts is None else ",".join(texts)


def as_options(ranges: Ranges) -> Options:
    """Writes ranges as the provider's three options for the minimum, optimum and maximum."""
    entries = [(name, bounds) for name, profiles in ranges.items() for bounds in profiles]
    if not entries:
        return {}
    return {
        option: ",".join(f"{name}:{sizes_text(bounds[index])}" for name, bounds in entries)
        for index, option in enumerate(PROFILE_OPTIONS)
    }


def of_options(options: Options, origin: str) -> Profiles | None:
    """Parses the profiles in a target's provider options, if there are any."""
    texts = [options.get(option) or None for option in PROFILE_OPTIONS]  # "" is the default
    return parse(texts, PROFILE_OPTIONS, origin, verbatim=True)


def parse(
    texts: Sequence[str | None], labels: Sequence[str], origin: str = "", verbatim: bool = False
) -> Profiles | None:
    """Parses the minimum, optimum and maximum `texts`, which `labels` name in messages.

    Returns None if none of the three is given.
    """
    if all(text is None for text in texts):
        return None
    try:
        ranges = _parse_ranges(texts, labels, verbatim)
    except InputError as error:
        raise InputError(f"{origin}: {error}" if origin else str(error)) from error
    return Profiles(ranges, origin or "/".join(labels), verbatim)


def _parse_ranges(texts: Sequence[str | None], labels: Sequence[str], verbatim: bool) -> Ranges:
    """Parses the three texts, and refuses them unless they agree with each other."""
    pairs = list(zip(texts, labels, strict=True))
    if absent := [label for text, label in pairs if not text]:
        raise InputError(
            f"give {' and '.join(absent)} too: the provider ignores a profile without all three"
        )
    tables = [_parse_shapes(text or "", label, verbatim) for text, label in pairs]
    names = dict.fromkeys(name for table in tables for name in table)
    first = next(iter(names))
    count = len(tables[0][first])
    for table, label in zip(tables, labels, strict=True):
        for name in names:
            if name not in table:
                raise InputError(f"{label} lacks {name!r}: all three must name the same tensors")
            if len(table[name]) != count:
                raise InputError(
                    f"{name!r} has {len(table[name])} in {label}, but {first!r} has {count} in "
                    f"{labels[0]}: each tensor needs one shape for each profile"
                )
    ranges = {name: tuple(map(Range, *(table[name] for table in tables))) for name in names}
    for name, profiles in ranges.items():
        for bounds in profiles:
            shown = "min {}, opt {}, max {}".format(*map(sizes_text, bounds))
            if any(len(sizes) != len(profiles[0].min) for sizes in bounds):
                raise InputError(f"the shapes of {name!r} differ in rank: {shown}")
            if not bounds.contains(bounds.opt):
                raise InputError(f"{name!r} needs min <= opt <= max on every axis, but has {shown}")
    return ranges


def _parse_shapes(text: str, label: str, verbatim: bool) -> dict[str, list[Sizes]]:
    """Parses `a:1x2,b:3` into each tensor's shapes. A repeated name gives one for each profile."""
    shapes: dict[str, list[Sizes]] = {}
    for entry in text.split(","):
        name, colon, sizes = entry.rpartition(":")
        if not verbatim and _QUOTED.fullmatch(name):  # as trtexec allows
            name = name[1:-1]
        if not entry.strip():
            raise InputError(f"{label}: {text!r} has a stray comma")
        if problem := _name_problem(name, colon) or _sizes_problem(sizes):
            raise InputError(f"{label}: {entry!r}: {problem}")
        shapes.setdefault(name, []).append(tuple(map(int, sizes.split("x"))))
    return shapes


def _name_problem(name: str, colon: str) -> str | None:
    if not (name and colon):
        return f"expected {_SYNTAX}"
    if name != name.strip():
        return "remove the space, which the provider takes as part of the name"
    if re.search(r":[0-9x]+[; ]", name):
        return "put a comma between tensors"
    if ":" in name:
        return (
            f"the provider cuts the name {name!r} at its first colon, quoted or not; "
            "rename the tensor in the model"
        )
    if _QUOTED.fullmatch(name):
        return "remove the quotes, which the provider takes as part of the name"
    return None


def _sizes_problem(sizes: str) -> str | None:
    if not re.fullmatch(r"-?[0-9]+(x-?[0-9]+)*", sizes):
        return f"expected whole numbers with a small x between them and no spaces: {_SYNTAX}"
    if any(len(size) > 11 or abs(int(size)) > LARGEST for size in sizes.split("x")):
        return f"the provider takes no size above {LARGEST}"
    return None
