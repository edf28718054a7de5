"""Writes the text of the epcheck.toml that `epcheck init` makes."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from epcheck.lines import printable
from epcheck.model.types import TensorSpec
from epcheck.options import DEFAULT_BASELINE, DEFAULT_OUT
from epcheck.records.targets import TargetInfo

_MAX_INPUTS = 8
_WIDTH = 100


@dataclass
class ModelDraft:
    """What the file says of one model."""

    id: str
    inputs: Sequence[TensorSpec]
    is_unique: bool
    """False if a `[cases]` table of its name would match other models too, or none."""
    dims: dict[str, list[int]] = field(default_factory=dict)
    why_no_dims: str = ""
    """Why `dims` is only a comment, if it is."""
    budgets: dict[str, dict[str, int]] = field(default_factory=dict)
    """Today's counts by check, then by target."""


@dataclass
class Draft:
    """What the file says."""

    paths: list[str]
    targets: dict[str, TargetInfo]
    untried: list[str]
    """The targets whose engine builds are too slow for a trial."""
    left_out: dict[str, str]
    """Why each of some targets is not among `targets`."""
    models: list[ModelDraft]
    baseline: str | None = None


def as_toml(draft: Draft) -> str:
    lines = list(_run_table(draft))
    for model in draft.models:
        lines += ["", *_case_table(model)]
    return "\n".join(lines) + "\n"


def _run_table(draft: Draft) -> Iterator[str]:
    yield "# `epcheck run` does what this file says, and a flag outranks its key."
    yield "# Paths are relative to this file."
    yield from ("", "[run]", f"paths = [{', '.join(map(_string, draft.paths))}]", "")
    yield "# Each of these must open and reach a verdict, or the run exits with status 3."
    yield "targets = ["
    for name, info in draft.targets.items():
        yield f"    {_string(name)},  # {_what_it_proves(info, name in draft.untried)}"
    for name, why in draft.left_out.items():
        yield printable(f"    # {_string(name)},  left out: {why}")
    yield from ("]", "")
    yield "# The default checks are parity, memcpy and rebuilds. To time the models too:"
    yield from ('# checks = ["default", "latency"]', "")
    if draft.baseline:
        yield "# What is accepted for now, such as today's copies. `epcheck baseline` updates it."
        yield f"baseline = {_string(draft.baseline)}"
    else:
        yield "# To accept a failure for now, run `epcheck baseline`, and then set:"
        yield f"# baseline = {_string(DEFAULT_BASELINE)}"
    yield from ("", f"out = {_string(DEFAULT_OUT)}")


def _what_it_proves(info: TargetInfo, is_untried: bool) -> str:
    counts = {"device_memory": "copies", "build_evidence": "engine builds"}
    proves = [word for need, word in counts.items() if need in info.offers]
    if info.dry:
        return f"no GPU: counts {' and '.join(proves) or 'nodes'}, but checks no output"
    text = "checks the outputs" + (f", and counts {' and '.join(proves)}" if proves else "")
    return f"{text}; not tried yet, since its builds are slow" if is_untried else text


def _case_table(model: ModelDraft) -> Iterator[str]:
    lines = [f"[cases.{_string(model.id)}]"]
    for spec in model.inputs[:_MAX_INPUTS]:
        sizes = ", ".join("?" if size is None else str(size) for size in spec.shape or ())
        shape = "of any shape" if spec.shape is None else f"[{sizes}]"
        lines.append(printable(f"# Input {spec.name} {shape}"))
    if len(model.inputs) > _MAX_INPUTS:
        lines.append(f"# and {len(model.inputs) - _MAX_INPUTS} more")
    if model.dims and model.why_no_dims:
        lines += _comment(f"No sizes are set, since {model.why_no_dims}.")
        lines += [f"# {line}" for line in _entries("dims", model.dims)]
    elif model.dims:
        lines.append("# Each dimension's size in each run. These are guesses: put in your own.")
        lines += _entries("dims", model.dims)
    if model.budgets:
        lines.append("# Today's counts of copies and rebuilds. One more fails the run.")
    else:
        lines += ["# On a GPU, a budget fails the run at one copy too many:", "# max_memcpy = 0"]
    for check, counts in model.budgets.items():
        lines += _entries(f"max_{check}", counts)
    if not model.is_unique:
        yield "# This table is off, since its name doesn't match just this model."
        lines = [line if line.startswith("#") else f"# {line}" for line in lines]
    yield from lines


def _entries(table: str, values: Mapping[str, object]) -> list[str]:
    """A table's entries as dotted keys, so that each has a line of its own."""
    keys = {k: k if re.fullmatch(r"[A-Za-z0-9_-]+", k) else _string(k) for k in values}
    return [f"{table}.{keys[name]} = {value}" for name, value in values.items()]


def _string(text: str) -> str:
    """A TOML string on one line."""
    quoted = json.dumps(text, ensure_ascii=False)  # JSON's escapes are TOML's too
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="# ")
