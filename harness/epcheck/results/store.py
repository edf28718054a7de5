"""Reads and writes results.json."""

import contextlib
import dataclasses
import functools
import gzip
import io
import json
import math
import os
import tempfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pydantic

from epcheck.errors import InputError
from epcheck.files import blaming, partial_file_in, read_piped, write_atomically
from epcheck.records.changes import Comparison, Trends
from epcheck.records.results import FORMAT, Result, Results
from epcheck.records.targets import DRY_SUFFIX
from epcheck.results.out_folder import PACKED, RESULTS
from epcheck.textfiles import describe

MAX_BYTES = 1 << 30


def plain(value: Any) -> Any:
    """Converts a value to strict JSON data. NaN and infinity, which JSON lacks, become strings."""
    if (type(value) is str and value.isascii()) or value is None or type(value) in (int, bool):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # a file name's stray bytes
    return value if isinstance(value, int) else str(value)


def write(results: Results, folder: Path, name: str = RESULTS) -> None:
    replace_file(folder / name, as_text(results).encode())


def as_text(results: Results) -> str:
    """The text of results.json, with one result, change or series a line, to be easy to diff."""
    bulky = ("coverage", "changes", "trends", "last_good", "results")
    head = {k: plain(v) for k, v in vars(results).items() if k not in bulky}
    covered = _lines(json.dumps({k: v})[1:-1] for k, v in results.coverage.items())
    parts = [
        json.dumps(head, indent=1)[:-2],
        f' "changes": {_record_by_line(results.changes)}',
        f' "trends": {_record_by_line(results.trends)}',
        f' "coverage": {{{covered}}}',
        f' "last_good": [{_lines(map(_result_line, results.last_good))}]',
        f' "results": [{_lines(map(_result_line, results.results))}]',
    ]
    return ",\n".join(parts) + "\n}\n"


def _result_line(result: Result) -> str:
    """A result as JSON. Nearly all need no `plain`, and a long run writes each many times."""
    if result.properties:
        result = _with_properties_in_metrics(result)
    with contextlib.suppress(TypeError, ValueError):
        if "\\ud" not in (text := json.dumps(vars(result), allow_nan=False)):  # no surrogate
            return text
    return json.dumps(plain(result))


def _with_properties_in_metrics(result: Result) -> Result:
    """Copies a result's properties into its metrics, as the file has them.

    A property equal to epcheck's metric of its name is left out, or reading would drop both.
    """
    metrics = plain(result.metrics)
    properties = {
        name: value
        for name, value in plain(result.properties).items()
        if name not in metrics or metrics[name] != value
    }
    return dataclasses.replace(result, metrics=properties | metrics, properties=properties)


def _without_properties_in_metrics(result: Result) -> Result:
    """Takes the copies of a stored result's properties out of its metrics again."""
    if not result.properties:
        return result
    metrics = {
        name: value
        for name, value in result.metrics.items()
        if name not in result.properties or result.properties[name] != value
    }
    return dataclasses.replace(result, metrics=metrics)


def _record_by_line(record: Comparison | Trends | None) -> str:
    """A record as JSON, with each item of its lists on a line of its own."""
    if record is None:
        return "null"
    texts = {
        key: f"[{_lines(map(json.dumps, value))}]"
        if value and isinstance(value, list)
        else json.dumps(value)
        for key, value in plain(record).items()
    }
    return "{" + ", ".join(f'"{key}": {text}' for key, text in texts.items()) + "}"


def _lines(rows: Iterable[str]) -> str:
    return "\n" + ",\n".join("  " + row for row in rows) + "\n "


def replace_file(path: Path, content: bytes, durable: bool = False) -> None:
    """Writes a file atomically, and raises InputError if that fails."""
    try:
        write_atomically(path, content, durable=durable)
    except OSError as error:
        raise _unwritable(path, error) from error


def rescue(results: Results) -> Path | None:
    """Writes the results to a temporary folder, after their own has failed. Returns the file."""
    with contextlib.suppress(OSError, InputError):
        folder = Path(tempfile.mkdtemp(prefix="epcheck-results-"))
        write(results, folder)
        return folder / RESULTS
    return None


def check_writable(folder: Path, name: str = RESULTS) -> None:
    """Creates the folder, and raises InputError unless a file `name` could be written there."""
    if name and os.path.isdir(folder / name):  # noqa: PTH112 (this one never raises)
        raise InputError(f"{folder / name}: can't be written: it is a folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Not `tempfile`, which on Windows tries one name after another in a forbidden folder.
        trial = partial_file_in(folder)
        try:
            trial.write_bytes(bytes(8192))  # a full disk still takes an empty file
        finally:
            trial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(folder / name, error) from error


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: can't be written: {error.strerror}")


def locate(path: Path) -> Path:
    """The results file that a path stands for, which may be the file's folder."""
    return path / RESULTS if path.is_dir() else path


def read(path: Path) -> Results:
    """Reads a results.json, its folder, or a history's night. Raises InputError if invalid."""
    path = locate(path)
    data = _load(path)
    version = data.get("format") if isinstance(data, dict) else None
    if isinstance(version, int | float) and version > FORMAT:
        raise InputError(f"{path}: format {version} needs a newer epcheck; this one reads {FORMAT}")
    if version != FORMAT or version is True:
        what = (
            "it has no `format`" if version is None else f"its format is {version!r}, not {FORMAT}"
        )
        raise InputError(f"{path}: not a results file: {what}")
    _fill_in_defaults(data)
    from epcheck.results import older_files, validation  # slow to import, and a run only writes

    try:
        validation.PlainParts.model_validate(data)
        run = _adapter().validate_python(data)
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: not a results file: {describe(error)}") from error

    def restored(result: Result) -> Result:
        result = validation.with_valid_metrics(_without_properties_in_metrics(result))
        return older_files.upgraded(result)

    results, last_good = tuple(map(restored, run.results)), tuple(map(restored, run.last_good))
    run = dataclasses.replace(run, results=results, last_good=last_good)
    return older_files.with_coverage_by_type(run)


def _load(path: Path) -> Any:
    with blaming(path):
        content = read_piped(path, MAX_BYTES)
    if path.name.endswith(PACKED):
        try:
            with gzip.open(io.BytesIO(content)) as packed:
                content = packed.read(MAX_BYTES)  # any more is then not JSON
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: damaged: {error}") from error
    try:
        return json.loads(content)
    except RecursionError as error:
        raise InputError(f"{path}: not a results file: it is nested too deeply") from error
    except ValueError as error:
        raise InputError(f"{path}: not JSON: {error}") from error


def _fill_in_defaults(data: dict[str, Any]) -> None:
    """Completes a file that has only the documented minimum, so that its dry results stay dry."""
    data.setdefault("environment", {})
    targets, results = data.setdefault("targets", {}), data.get("results")
    if not (isinstance(targets, dict) and isinstance(results, list)):
        return
    for name, info in targets.items():
        if isinstance(info, dict):
            info.setdefault("available", True)
            info.setdefault("dry", name.endswith(DRY_SUFFIX))
    for result in results:
        if isinstance(result, dict) and isinstance(name := result.get("target"), str):
            if name not in targets:
                targets[name] = {"available": True, "dry": name.endswith(DRY_SUFFIX)}
            if "dry" not in result and isinstance(targets[name], dict):
                result["dry"] = targets[name]["dry"]


@functools.cache
def _adapter() -> pydantic.TypeAdapter[Results]:
    return pydantic.TypeAdapter(Results)
