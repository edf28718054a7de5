"""Reading and writing results.json."""

import dataclasses
import json
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import pydantic

from epcheck.errors import InputError
from epcheck.records.results import FORMAT, Results
from epcheck.textfiles import describe

FILE_NAME = "results.json"


def plain(value: Any) -> Any:
    """Strict JSON data. JSON has no NaN or infinity, so those become strings."""
    if value is None or type(value) in (int, bool) or (type(value) is str and value.isascii()):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # a file name's stray bytes
    return value if value is None or isinstance(value, int) else str(value)


def write(results: Results, folder: Path, name: str = FILE_NAME) -> None:
    """Whoever reads it, whenever, sees a whole file. One result a line keeps it easy to diff."""
    head = plain(dataclasses.replace(results, results=(), coverage={}))
    del head["results"], head["coverage"]
    rows = ",\n".join("  " + json.dumps(plain(result)) for result in results.results)
    # Indented, a target's coverage would take thousands of lines.
    covered = ",\n".join("  " + json.dumps({k: v})[1:-1] for k, v in results.coverage.items())
    tail = f' "coverage": {{\n{covered}\n }},\n "results": [\n{rows}\n ]\n}}\n'
    text = f"{json.dumps(head, indent=1)[:-2]},\n{tail}"
    partial = folder / f".{FILE_NAME}.{os.getpid()}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8")
        partial.replace(folder / name)
    except OSError as error:
        if partial.is_file():
            partial.unlink()
        raise _unwritable(folder, error) from error


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _unwritable(folder, error) from error


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"{folder / FILE_NAME}: can't be written: {error.strerror}")


def read(path: Path) -> Results:
    path = path / FILE_NAME if path.is_dir() else path
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: not JSON: {error}") from error
    found = data.get("format") if isinstance(data, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise InputError(f"{path}: format {found} needs a newer epcheck; this one reads {FORMAT}")
    try:
        return pydantic.TypeAdapter(Results).validate_python(data)
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: not a results file: {describe(error)}") from error
