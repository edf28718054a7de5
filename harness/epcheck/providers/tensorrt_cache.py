"""The `.profile` files of TensorRT's cache: the shapes that each engine was built for."""

import contextlib
from pathlib import Path

from flatbuffers import flexbuffers

from epcheck.errors import InputError
from epcheck.records.observations import StoredProfile

PROFILE_GLOB = "*.profile"

_GROUP = 4  # axis, min, max, opt


def read_ranges(path: Path) -> StoredProfile:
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
    """By the name of the engine's file, less its suffix. A damaged file is left out."""
    found = {}
    for path in sorted(folder.glob(PROFILE_GLOB)):
        with contextlib.suppress(InputError):
            found[path.stem] = read_ranges(path)
    return found


def describe(profile: StoredProfile) -> list[str]:
    """A phrase for each axis. Of a shape tensor, the index is that of a value."""
    return [
        f"{tensor}[{axis}] "
        + " or ".join(f"from {low} to {high} (tuned for {opt})" for low, opt, high in ranges)
        for tensor, axes in profile.items()
        for axis, ranges in axes.items()
    ]


def _decode(data: bytes) -> StoredProfile:
    tensors = flexbuffers.GetRoot(data).AsMap
    if len(tensors) > len(data):
        raise ValueError("more tensors than bytes")
    profile = {}
    # By position: the reader takes a key as ASCII, and a tensor's name need not be.
    for index, key in enumerate(tensors.Keys):
        name, value = key.AsKeyBytes.decode(), tensors.Values[index]
        vector = value.AsTypedVector if value.IsTypedVector else value.AsVector
        if len(vector) > len(data) or len(vector) % _GROUP:
            raise ValueError("not groups of four")
        numbers = [vector[at].AsInt for at in range(len(vector))]
        axes: dict[int, tuple[tuple[int, int, int], ...]] = {}
        for at in range(0, len(numbers), _GROUP):
            axis, low, high, opt = numbers[at : at + _GROUP]
            axes[axis] = (*axes.get(axis, ()), (low, opt, high))
        profile[name] = dict(sorted(axes.items()))
    return profile
