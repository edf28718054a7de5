"""`--suite onnx`: the node tests of the installed onnx."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epcheck.corpus.discover import Case, generated
from epcheck.corpus.files import store_model
from epcheck.corpus.model import Model, Operator, Stamp, Step, TensorSpec
from epcheck.corpus.node_suite.archive import Archive, open_archive
from epcheck.errors import InputError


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
        operators=tuple(Operator(*each) for each in entry["operators"]),
        subjects=entry["subjects"],
        settings=entry["settings"],
        stamp=Stamp(*entry["stamp"]),
        onnx_rule=entry["rule"],
    )
