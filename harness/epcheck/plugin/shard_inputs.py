"""Digests of what a run's results depend on, by which `merge` tells the shards of one run."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.loading.external import files_of_case

# The others only say where files are, how the work is divided, or what is printed.
_OPTIONS_THAT_MATTER = (
    *("dim", "max-memcpy", "max-rebuilds", "min-shapes", "opt-shapes", "max-shapes"),
    *("timeout", "build-timeout", "latency-time", "threads", "race-seed"),
)
_KEYS_OF_THE_MACHINE = {"python", "library", "device", "devices"}


def digests(given: Mapping[str, Any], settings: Settings) -> dict[str, str]:
    """Of the whole run, not only of this shard's part. No path goes into them."""
    own_models = [case for case in settings.cases if not case.shipped]
    models = {case.id: digest_of_files(sorted(files_of_case(case.path))) for case in own_models}
    inputs, logs = list(settings.inputs.items()), [settings.shape_log]
    for table in settings.case_tables:
        logs.append(table.shape_log)
        try:
            inputs += table.inputs().items()
        except InputError:  # reported with the cases that need them
            continue
    values = [
        (name, digest_of_files([each.source]) if isinstance(each.source, Path) else each.source)
        for name, each in inputs
    ]
    configuration = [
        [
            (k, t.model_dump(exclude=_KEYS_OF_THE_MACHINE))
            for k, t in settings.config.targets.items()
        ],
        [
            (k, t.model_dump(exclude={"inputs", "shape_log"}))
            for k, t in settings.config.cases.items()
        ],
    ]
    specs = [settings.specs[name] for name in sorted(settings.targets or settings.specs)]
    libraries = [each.library for spec in specs for each in (spec, *spec.stack) if each.library]
    return {
        "models": _digest(sorted(models.items())),
        "inputs": _digest([values, digest_of_files(log for log in logs if log)]),
        "configuration": _digest(configuration),
        "options": _digest([given.get(name) for name in _OPTIONS_THAT_MATTER]),
        "baselines": digest_of_files(map(Path, given.get("baseline", ()))),
        "plugin libraries": digest_of_files(map(Path, libraries)),
    }


def digest_of_files(paths: Iterable[Path]) -> str:
    """Of their contents. One that can't be read is reported by whatever needs it."""
    contents: list[str | None] = []
    for path in paths:
        try:
            if path.is_file():
                with path.open("rb") as file:
                    contents.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError:
            contents.append(None)
    return _digest(contents)


def _digest(data: object) -> str:
    return hashlib.sha256(repr(data).encode(errors="backslashreplace")).hexdigest()[:16]
