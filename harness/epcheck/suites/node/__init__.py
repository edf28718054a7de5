"""`--suite onnx`: ONNX's own node tests, as the installed onnx package generates them.

Each case is a small model with its inputs and expected outputs. They are read from a cached
archive.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from epcheck.errors import InputError
from epcheck.loading.discover import Case, generated
from epcheck.model.files import store_model
from epcheck.model.types import Model, OperatorUse, OpsetInfo, Step, TensorSpec
from epcheck.suites.node.archive import NodeTestArchive, open_archive


def cases(options: Mapping[str, Any], /) -> list[Case]:
    """Lists a case for each node test. No option changes the list."""
    archive = open_archive()
    return [
        generated(f"onnx/{name}", functools.partial(_make_model, archive, name))
        for name in archive.names
    ]


def _make_model(archive: NodeTestArchive, name: str, scratch: Path) -> Model:
    """Makes a node test's `Model` from its archive entry, which saves parsing the model here."""
    entry = archive.entry(name)
    try:
        # Checking a file that an earlier run has left is quicker than writing one.
        path, digest = store_model(entry["model"], archive.model_folder)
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
        operators=tuple(OperatorUse(*use) for use in entry["operators"]),
        subjects=entry["subjects"],
        settings=entry["settings"],
        stamp=OpsetInfo(*entry["stamp"]),
        onnx_rule=entry["rule"],
    )
