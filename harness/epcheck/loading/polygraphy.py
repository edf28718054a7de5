"""Reads the JSON file that `polygraphy run --save-inputs` writes.

The file is a list with an item for each run. An item maps input names to arrays, and an array is an
object whose `array` is an .npy file in base64.
"""

import base64
import json
from pathlib import Path
from typing import Any

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.loading import limits
from epcheck.textfiles import decode, read_bytes

SUFFIX = ".json"
_EXPECTED = "expected a list of inputs by name, as `polygraphy run --save-inputs` writes"


def read_runs(path: Path) -> list[dict[str, bytes]]:
    """Returns each run's inputs by name, each as the content of an .npy file."""
    text = decode(read_bytes(path, limits.DATA_BYTES))
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from error
    if not (isinstance(items, list) and items and all(isinstance(i, dict) and i for i in items)):
        raise InputError(_EXPECTED)
    limits.check_runs(len(items), "items")
    runs = []
    for number, item in enumerate(items):
        if differing := item.keys() ^ items[0].keys():
            raise InputError(f"only one of items 0 and {number} has {min(differing)!r}")
        with blaming(f"item {number}"):
            runs.append({name: _npy_content(name, value) for name, value in item.items()})
    return runs


def _npy_content(name: str, value: Any) -> bytes:
    if isinstance(value, dict) and "tensor" in value:
        raise InputError(
            f"{name!r} is a pickled PyTorch tensor, and epcheck never unpickles; "
            "have the data loader yield numpy arrays"
        )
    if not (isinstance(value, dict) and isinstance(value.get("array"), str)):
        raise InputError(f"{name!r} is no array: {_EXPECTED}")
    try:
        return base64.b64decode(value["array"], validate=True)
    except ValueError as error:
        raise InputError(f"{name!r} is damaged: {error}") from error
