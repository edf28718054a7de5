"""Has a provider compile a copy of a model, and leaves only the saved files, in another folder."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from epcheck.checks.context import CheckContext
from epcheck.checks.isolation.session_group import open_group
from epcheck.execution.record_builder import Feeds
from epcheck.loading.external import copy_model, files_of_case
from epcheck.model import compiled_files
from epcheck.model.types import Model
from epcheck.records.messages import Options, saving_entries
from epcheck.records.observations import SessionRecord

__tracebackhide__ = True

Form = Literal["external", "embedded"]
"""Where a compiled model has its payload: in a file beside it, or in its EPContext nodes."""
FORMS: tuple[Form, ...] = ("external", "embedded")
COMPILER = "compiler"
"""The name of the spare worker that compiles."""

_WEIGHTS_ENTRY = "ep.context_model_external_initializers_file_name"
_LARGE_BYTES = 1 << 30


@dataclass(frozen=True)
class Saved:
    """The outcome of one attempt to save a compiled model."""

    source: Model
    form: Form
    path: Path
    record: SessionRecord
    """The compiling session, with its failure if it had one."""
    outputs: Sequence[dict[str, Any]]
    """What that session returned in each run."""
    builds: int | None
    """The builds of that session. None if the target's log doesn't tell them from loads."""
    partitions: int = 0
    self_contained: bool = False
    """True if all EPContext nodes hold their payload, and the model has no other file."""


def is_large(model: Model) -> bool:
    """True if the compiled model may not fit in one file, which can't be larger than 2 GiB."""
    return sum(path.stat().st_size for path in files_of_case(model.path)) > _LARGE_BYTES


def save(
    context: CheckContext,
    model: Model,
    feeds: Sequence[Feeds],
    options: Options,
    form: Form,
    cpu_first: bool = False,
    beside: Saved | None = None,
) -> Saved:
    """Compiles and runs the model, since a provider may build only once it has seen the shapes.

    With `cpu_first`, the CPU provider takes every node, so the target is only created. With
    `beside`, the model has another name, and is saved straight into that one's folder.
    """
    work = context.run.new_folder("compiling-")
    source, path = work / "source" / "model.onnx", work / "output" / compiled_files.COMPILED_NAME
    if beside:
        source, path = source.with_name("second.onnx"), beside.path.with_name("second_ctx.onnx")
    copy_model(model, source)
    path.parent.mkdir(exist_ok=True)
    embed, large = form == "embedded", is_large(model)
    entries = saving_entries(str(path), embed)
    if large:
        entries[_WEIGHTS_ENTRY] = f"{source.stem}_weights.data"
    with open_group(context, use=COMPILER) as group:
        options = options | group.worker.provider.compile_options(path, embed)
        spec = replace(group.new_spec(source, options), entries=entries, cpu_first=cpu_first)
        record = opened = group.open(spec)
        outputs = []
        for values in feeds:
            if not record.failure:
                record = group.run(spec, opened, values, "")
                outputs += [run.outputs for run in record.runs]
        failure = record.failure or group.forget().failure
    record = record.but(failure=failure, driver=group.record.driver)
    if not beside:
        path = compiled_files.deploy(path, context.run.new_folder("compiled-"))
    shutil.rmtree(work, ignore_errors=True)  # Windows keeps a file that a session has mapped
    nodes = [] if failure else compiled_files.context_nodes(path)
    self_contained = all(map(compiled_files.is_embedded, nodes)) and not large
    return Saved(model, form, path, record, outputs, group.builds, len(nodes), self_contained)


def discard(saved: Saved) -> None:
    """Deletes the saved files, which are as large as the model."""
    shutil.rmtree(saved.path.parent.parent, ignore_errors=True)
