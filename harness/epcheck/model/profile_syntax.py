"""Explicit profiles in trtexec's syntax, `input:1x3x224x224`.

The TensorRT provider drops or misreads most slips without a word, so nothing is let through here.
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

_FORM = "NAME:SIZExSIZE..., such as input:1x3x224x224"


class Range(NamedTuple):
    """Of a tensor's shape, or of a shape tensor's values."""

    min: Sizes
    opt: Sizes
    max: Sizes

    def holds(self, sizes: Sizes) -> bool:
        bounds = zip(self.min, sizes, self.max, strict=False)
        return all(low <= size <= high for low, size, high in bounds)

    def __str__(self) -> str:
        return f"{spelt(self.min)} to {spelt(self.max)}"


Ranges = Mapping[str, tuple[Range, ...]]
"""For each tensor, its range in each profile."""


@dataclass(frozen=True)
class Profiles:
    ranges: Ranges
    origin: str
    """Where the user wrote them."""
    verbatim: bool = False
    """They are a target's own options, to which nothing is added."""

    @property
    def count(self) -> int:
        return len(next(iter(self.ranges.values())))


def spelt(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def joined(texts: Sequence[str] | None) -> str | None:
    """Repeating a flag, or listing texts under a key, is like putting commas between them."""
    return None if texts is None else ",".join(texts)


def as_options(ranges: Ranges) -> Options:
    entries = [(name, each) for name, profiles in ranges.items() for each in profiles]
    return {
        option: ",".join(f"{name}:{spelt(each[which])}" for name, each in entries)
        for which, option in enumerate(PROFILE_OPTIONS if entries else ())
    }


def of_options(options: Options, origin: str) -> Profiles | None:
    texts = [options.get(option) or None for option in PROFILE_OPTIONS]  # "" is the default
    return parse(texts, PROFILE_OPTIONS, origin, verbatim=True)


def parse(
    texts: Sequence[str | None], labels: Sequence[str], origin: str = "", verbatim: bool = False
) -> Profiles | None:
    """`texts` are the minimum, optimum and maximum, which `labels` name in messages."""
    if all(text is None for text in texts):
        return None
    try:
        ranges = _ranges(texts, labels, verbatim)
    except InputError as error:
        raise InputError(f"{origin}: {error}" if origin else str(error)) from error
    return Profiles(ranges, origin or "/".join(labels), verbatim)


def _ranges(texts: Sequence[str | None], labels: Sequence[str], verbatim: bool) -> Ranges:
    pairs = list(zip(texts, labels, strict=True))
    if absent := [label for text, label in pairs if not text]:
        raise InputError(
            f"give {' and '.join(absent)} too: the provider ignores a profile without all three"
        )
    tables = [_shapes(text or "", label, verbatim) for text, label in pairs]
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
        for each in profiles:
            said = ", ".join(f"{which} {spelt(sizes)}" for which, sizes in each._asdict().items())
            if any(len(sizes) != len(profiles[0].min) for sizes in each):
                raise InputError(f"the shapes of {name!r} differ in rank: {said}")
            if not each.holds(each.opt):
                raise InputError(f"{name!r} needs min <= opt <= max on every axis, but has {said}")
    return ranges


def _shapes(text: str, label: str, verbatim: bool) -> dict[str, list[Sizes]]:
    shapes: dict[str, list[Sizes]] = {}
    for entry in text.split(","):
        name, colon, sizes = entry.rpartition(":")
        if not verbatim and re.fullmatch(r"(['\"]).+\1", name):  # as trtexec allows
            name = name[1:-1]
        if not entry.strip():
            raise InputError(f"{label}: {text!r} has a stray comma")
        if problem := _name_problem(name, colon) or _sizes_problem(sizes):
            raise InputError(f"{label}: {entry!r}: {problem}")
        shapes.setdefault(name, []).append(tuple(map(int, sizes.split("x"))))
    return shapes


def _name_problem(name: str, colon: str) -> str | None:
    if not (name and colon):
        return f"expected {_FORM}"
    if name != name.strip():
        return "remove the space, which the provider takes as part of the name"
    if re.search(r":[0-9x]+[; ]", name):
        return "put a comma between tensors"
    if ":" in name:
        return (
            f"the provider cuts the name {name!r} at its first colon, quoted or not; "
            "rename the tensor in the model"
        )
    if re.fullmatch(r"(['\"]).+\1", name):
        return "remove the quotes, which the provider takes as part of the name"
    return None


def _sizes_problem(sizes: str) -> str | None:
    if not re.fullmatch(r"-?[0-9]+(x-?[0-9]+)*", sizes):
        return f"expected whole numbers with a small x between them and no spaces: {_FORM}"
    if any(len(size) > 11 or abs(int(size)) > LARGEST for size in sizes.split("x")):
        return f"the provider takes no size above {LARGEST}"
    return None
