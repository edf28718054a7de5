"""What a test is called in results.json, and how to repeat it."""

import contextlib
import functools
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from epcheck import shipped, suites
from epcheck.errors import InputError
from epcheck.inputs.given import parse_inputs
from epcheck.loading.discover import Case
from epcheck.model.dims import parse_dims
from epcheck.model.types import Model
from epcheck.plugin.marker import requirements_of
from epcheck.run_context import RunContext

EVERY_MODEL = shipped.EVERY_MODEL
_PROFILE_FLAGS = ("min-shapes", "opt-shapes", "max-shapes")
_CHANGE_THE_OUTCOME = (
    "config",
    "dim",
    "input",
    "shape-log",
    *_PROFILE_FLAGS,
    "max-memcpy",
    "max-rebuilds",
    "timeout",
    "build-timeout",
    "free-threaded-python",
    "race-seed",
    "threads",
)


@dataclass(frozen=True)
class ResultId:
    case: str
    target: str | None
    check: str
    shipped: bool
    """Both the test and its model come with epcheck, so the shipped baselines apply."""
    model: Case | None
    """The model, where the test is one of the checks that every model gets."""


def identify(item: pytest.Item, target: str | None) -> ResultId:
    callspec = getattr(item, "callspec", None)
    check = requirements_of(item).check
    path = _resolved(item.path)
    if path == EVERY_MODEL and callspec:
        case: Case = callspec.params["case"]
        return ResultId(case.id, target, check, case.shipped, case)
    name = getattr(item, "originalname", item.name)
    params = f"-{callspec.id}".removesuffix(f"-{target}")[1:] if callspec else ""
    suffix = f"[{params}]" if params else ""
    if path.is_relative_to(shipped.CASES):
        name = f"{path.stem.removeprefix('test_')}/{name.removeprefix('test_')}{suffix}"
        return ResultId(name, target, check, True, None)
    file = file_id(item.config, item.path)
    return ResultId("::".join([file, *_classes(item), name + suffix]), target, check, False, None)


def file_id(config: pytest.Config, path: Path) -> str:
    """How the ids of a file's tests begin."""
    # Without a settings file, pytest's root moves with the paths that options happen to name.
    root = config.rootpath if config.inipath else config.invocation_params.dir
    return Path(os.path.relpath(path, root)).as_posix()


@functools.lru_cache(1)  # a file's tests come together
def _resolved(path: Path) -> Path:
    return path.resolve()


def _classes(item: pytest.Item) -> list[str]:
    return [node.name for node in item.listchain() if isinstance(node, pytest.Class)]


def repeat_command(
    item: pytest.Item, identity: ResultId, given: Mapping[str, Any], run_context: RunContext
) -> str:
    options = [("target", identity.target)] if identity.target else []
    for name in _CHANGE_THE_OUTCOME:
        values = given.get(name, [])
        options += [(name, value) for value in (values if isinstance(values, list) else [values])]
    # Run alone, a model would be refused the names that only the others have.
    if identity.model and isinstance(model := getattr(item, "funcargs", {}).get("case"), Model):
        options = [(name, each) for name, value in options for each in _about(model, name, value)]
        unused = _unused_by(model, run_context)
        options = [(name, value) for name, value in options if name not in unused]
    if identity.model is None and not identity.shipped:
        node = "::".join([_short(item.path), *_classes(item), item.name])
        return shlex.join(["pytest", node, *(f"--ep-{name}={value}" for name, value in options)])
    if identity.model and not identity.shipped:
        which = [_short(identity.model.path)]
    else:
        which = ["-k", item.name if identity.model else getattr(item, "originalname", item.name)]
    if identity.model and identity.model.suite:
        which = [*suites.options_for(identity.model), *which]
    flags = [word for name, value in options for word in (f"--{name}", value)]
    return shlex.join(["epcheck", "run", *which, "--check", identity.check, *flags])


def _unused_by(model: Model, run_context: RunContext) -> list[str]:
    unused = [] if run_context.shapes.flags_for(model) else list(_PROFILE_FLAGS)
    with contextlib.suppress(InputError):  # which is then the failure to repeat
        unused += [] if run_context.shapes.logged_by_flag(model) else ["shape-log"]
    return unused


def _about(model: Model, option: str, value: str) -> list[str]:
    """What is left of an option's value for this one model."""
    if option == "dim":
        return [value] if parse_dims([value]).keys() & set(model.dims) else []
    if option == "input":
        with contextlib.suppress(InputError):  # its file has gone since
            names = parse_inputs([value])
            if not names.keys() <= set(model.input_names):
                return [f"{name}={value}" for name in names if name in model.input_names]
    return [value]


def _short(path: Path) -> str:
    short = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    return f"./{short}" if short.startswith(("-", "@")) else short  # or it would be an option
