"""Names a pytest test as results.json does, and writes the command that repeats the test."""

import contextlib
import functools
import os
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
from epcheck.plugin import compat
from epcheck.plugin.marker import requirements_of
from epcheck.processes import command_lines
from epcheck.run_context import RunContext

_PROFILE_OPTIONS = ("min-shapes", "opt-shapes", "max-shapes")
_OPTIONS_TO_REPEAT = (
    *("config", "dim", "input", "shape-log", *_PROFILE_OPTIONS, "max-memcpy", "max-rebuilds"),
    *("timeout", "build-timeout", "free-threaded-python", "race-seed", "threads"),
)
"""The options that can change a test's outcome."""


@dataclass(frozen=True)
class ResultId:
    """The case, target and check under which a test's result is recorded."""

    case: str
    target: str | None
    check: str
    shipped: bool
    """True if both the test and its model come with epcheck, so the shipped baselines apply."""
    model: Case | None
    """The model, if the test is one of the shipped checks that every model gets."""


RESULT_ID = pytest.StashKey[ResultId]()


def result_id_of(item: pytest.Item) -> ResultId | None:
    """The id that the test got at collection. None for a test that is not epcheck's."""
    return item.stash.get(RESULT_ID, None)


def identify(item: pytest.Item, target: str | None) -> ResultId:
    """Works out a test's id. Its case is a model's id, a shipped test's name, or a node id."""
    check, path = requirements_of(item).check, _resolved(item.path)
    if path == shipped.EVERY_MODEL:
        case: Case = compat.parameters(item)["case"]
        return ResultId(case.id, target, check, case.shipped, case)
    name = getattr(item, "originalname", item.name)
    other_parameters = f"-{compat.parameter_id(item)}".removesuffix(f"-{target}")[1:]
    if other_parameters:
        name += f"[{other_parameters}]"
    if path.is_relative_to(shipped.CASES):
        name = f"{path.stem.removeprefix('test_')}/{name.removeprefix('test_')}"
        return ResultId(name, target, check, True, None)
    file = file_id(item.config, item.path)
    return ResultId("::".join([file, *_class_names(item), name]), target, check, False, None)


def file_id(config: pytest.Config, path: Path) -> str:
    """The path with which the case ids of a file's tests begin."""
    # Without a settings file, pytest's root moves with the paths that options happen to name.
    root = config.rootpath if config.inipath else config.invocation_params.dir
    if path.drive != root.drive:  # on Windows, no relative path leads to another drive
        return path.as_posix()
    return Path(os.path.relpath(path, root)).as_posix()


def repeat_command(
    item: pytest.Item, result_id: ResultId, given: Mapping[str, Any], run_context: RunContext
) -> str:
    """The shell command that runs this one test again, with the options that affect it."""
    options = [("target", result_id.target)] if result_id.target else []
    for name in _OPTIONS_TO_REPEAT:
        values = given.get(name, [])
        options += [(name, value) for value in (values if isinstance(values, list) else [values])]
    case, model = result_id.model, compat.fixture_value(item, "case")
    if case and isinstance(model, Model):
        options = _options_for_model(options, model, run_context)
    if case is None and not result_id.shipped:
        node_id = "::".join([_as_argument(item.path), *_class_names(item), item.name])
        return command_lines.join(
            ["pytest", node_id, *(f"--ep-{name}={value}" for name, value in options)]
        )
    words = ["epcheck", "run"]
    if case and case.suite:
        words += suites.options_for(case)
    elif result_id.shipped and run_context.settings.config.run.keys() & {"paths", "suites"}:
        words += ["--suite", "core"]  # or it would run those
    if case and not result_id.shipped:
        words.append(_as_argument(case.path))
    else:
        words += ["-k", item.name if case else getattr(item, "originalname", item.name)]
    for name, value in [("check", result_id.check), *options]:
        words += [f"--{name}", value]
    return command_lines.join(words)


def _options_for_model(
    options: list[tuple[str, str]], model: Model, run_context: RunContext
) -> list[tuple[str, str]]:
    """Drops the options that apply only to the run's other models, which would be refused."""
    unused = [] if run_context.shapes.flags_for(model) else list(_PROFILE_OPTIONS)
    with contextlib.suppress(InputError):  # a bad log is then the very failure to repeat
        if not run_context.shapes.logged_by_flag(model):
            unused.append("shape-log")
    kept = []
    for name, value in options:
        if name == "input":
            kept += [(name, part) for part in _inputs_for_model(value, model)]
        elif name == "dim":
            if parse_dims([value]).keys() & set(model.dims):
                kept.append((name, value))
        elif name not in unused:
            kept.append((name, value))
    return kept


def _inputs_for_model(value: str, model: Model) -> list[str]:
    """Narrows one `--input` value to the inputs that this model has."""
    with contextlib.suppress(InputError):  # its file has gone since the run began
        names = parse_inputs([value])
        if not names.keys() <= set(model.input_names):
            return [f"{name}={value}" for name in names if name in model.input_names]
    return [value]


@functools.lru_cache(1)  # a file's tests come together
def _resolved(path: Path) -> Path:
    return path.resolve()


def _class_names(item: pytest.Item) -> list[str]:
    return [node.name for node in item.listchain() if isinstance(node, pytest.Class)]


def _as_argument(path: Path) -> str:
    """The path for a command line: relative if it is in this folder, and never like an option."""
    text = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    return f"./{text}" if text.startswith(("-", "@")) else text
