"""`--suite onnx`: the node tests of the installed onnx."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epcheck.errors import InputError
from epcheck.loading.discover import Case, generated
from epcheck.model.files import store_model
from epcheck.model.types import Model, OperatorUse, OpsetInfo, Step, TensorSpec
from epcheck.suites.node.archive import Archive, open_archive


def cases(given: Mapping[str, Any]) -> list[Case]:
    archive = open_archive()
    return [
        generated(f"onnx/{name}", functools.partial(_make, archive, name)) for name in archive.names
    ]


def _make(archive: Archive, name: str, scratch: Path) -> Model:
    """The exporter has described each model, so that none is parsed here."""
    entry = archive.entry(name)
    try:
        # Checking a file that an earlier run has left is quicker than writing one.
        path, digest = store_model(entry["model"], archive.models)
    except InputError:
        path, digest = store_model(entry["model"], scratch)
    return Model(
        name=f"onnx/{name}",
        path=path,
        digest=digest,
        inputs=tuple(TensorSpec(*spec) for spec in entry["inputs"]),
        outputs=tuple(TensorSpec(*spec) for spec in entry["outputs"]),
        ops=entry["ops"],
        dims=(),
        stored=tuple(Step(feeds, {}, expected) for feeds, expected in entry["data_sets"]),
        fixed=True,
        operators=tuple(OperatorUse(*each) for each in entry["operators"]),
        subjects=entry["subjects"],
        settings=entry["settings"],
        stamp=OpsetInfo(*entry["stamp"]),
        onnx_rule=entry["rule"],
    )
