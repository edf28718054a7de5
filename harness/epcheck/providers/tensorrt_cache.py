"""Reads the `.profile` files in the TensorRT provider's engine cache.

Each one records the ranges of input shapes that an engine was built for, as a FlexBuffers map.
"""

import contextlib
from pathlib import Path

from flatbuffers import flexbuffers

from epcheck.errors import InputError
from epcheck.records.observations import StoredProfile

PROFILE_GLOB = "*.profile"

_NUMBERS_PER_RANGE = 4  # axis, min, max, opt


def read_ranges(path: Path) -> StoredProfile:
    """Reads one `.profile` file. A missing or damaged file raises `InputError`."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    try:
        return _decode(data)
    except Exception as error:  # the reader checks nothing, and fails in many ways
        raise InputError(f"{path}: damaged, or not a TensorRT profile") from error


def read_folder(folder: Path) -> dict[str, StoredProfile]:
    """The profiles in a cache folder, by file name without the suffix. Damaged ones are skipped."""
    profiles = {}
    for path in sorted(folder.glob(PROFILE_GLOB)):
        with contextlib.suppress(InputError):
            profiles[path.stem] = read_ranges(path)
    return profiles


def describe(profile: StoredProfile) -> list[str]:
    """A phrase for each axis's ranges. For a shape tensor, the index is that of a value."""
    phrases = []
    for tensor, axes in profile.items():
        for axis, ranges in axes.items():
            texts = [f"from {low} to {high} (tuned for {opt})" for low, opt, high in ranges]
            phrases.append(f"{tensor}[{axis}] {' or '.join(texts)}")
    return phrases


def _decode(data: bytes) -> StoredProfile:
    """Parses a file's bytes. The checks of length keep a damaged file from causing a huge loop."""
    tensors = flexbuffers.GetRoot(data).AsMap
    if len(tensors) > len(data):
        raise ValueError("more tensors than bytes")
    profile = {}
    # Values are read by position: the reader takes a key as ASCII, and a name need not be.
    for index, key in enumerate(tensors.Keys):
        name, value = key.AsKeyBytes.decode(), tensors.Values[index]
        vector = value.AsTypedVector if value.IsTypedVector else value.AsVector
        if len(vector) > len(data) or len(vector) % _NUMBERS_PER_RANGE:
            raise ValueError("not groups of four")
        numbers = [vector[position].AsInt for position in range(len(vector))]
        axes: dict[int, tuple[tuple[int, int, int], ...]] = {}
        for start in range(0, len(numbers), _NUMBERS_PER_RANGE):
            axis, low, high, opt = numbers[start : start + _NUMBERS_PER_RANGE]
            axes[axis] = (*axes.get(axis, ()), (low, opt, high))
        profile[name] = dict(sorted(axes.items()))
    return profile
