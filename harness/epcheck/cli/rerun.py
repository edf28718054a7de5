"""The options of `epcheck run --lf`: those that the last failures were found with."""

import argparse
import os
from pathlib import Path
from typing import Any

from epcheck.config.file import load_config
from epcheck.options import OPTIONS
from epcheck.results import last_failed
from epcheck.results.last_failed import Command, Key

_ONLY_ABOUT_OUTPUT = ("out", "format", "history", "debug", "save", "coverage", "blame-time")


def typed_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The typed options that decide which tests run and how, with absolute paths."""
    options = {}
    for name in ("path", "k", "tx", *OPTIONS):
        value = getattr(arguments, name.replace("-", "_"))
        if not value or name in _ONLY_ABOUT_OUTPUT:
            continue
        if name == "path" or OPTIONS.get(name, {}).get("metavar") == "FILE":
            value = list(map(_absolute, value)) if isinstance(value, list) else _absolute(value)
        options[name] = value
    return options


def restore(arguments: argparse.Namespace) -> list[Key]:
    """Returns the failures to run again. Without a PATH or `--suite`, restores their options."""
    commands = last_failed.read(Path(arguments.out))
    if arguments.command == "validate":
        commands = [each for each in commands if each.options.get("suite") == arguments.suite]
    elif arguments.path or arguments.suite:
        return [key for command in commands for key in command.failures]
    if not commands:
        return []
    if any(command.options.keys() & {"path", "suite"} for command in commands):
        commands = [_with_its_cases(command) for command in commands]
    command = last_failed.to_repeat(commands)
    if paths := [path for path in command.options.get("path", ()) if os.path.lexists(path)]:
        command.options["path"] = paths  # a deleted model doesn't stop the others
    for name, value in command.options.items():
        if not getattr(arguments, name.replace("-", "_"), None):
            setattr(arguments, name.replace("-", "_"), value)
    return command.failures


def _with_its_cases(command: Command) -> Command:
    """Spells out the paths and suites of a command that had none, to join it with others."""
    if command.options.keys() & {"path", "suite"}:
        return command
    config = load_config(command.options.get("config"), Path.cwd())
    paths = [_absolute(config.locate(path)) for path in config.run.get("paths", ())]
    suites = config.run.get("suites", [] if paths else ["core"])
    return Command(command.options | {"path": paths, "suite": suites}, command.failures)


def _absolute(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (a link keeps its name)
