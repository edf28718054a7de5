"""Remembers the failures of `epcheck run`, each with the options that it failed under, for `--lf`.

They have a file of their own in `--out`, since each run deletes the last results.json, and a
narrower run must not forget the failures that it left out.
"""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pydantic

from epcheck.baselines import stale
from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.options import LAST_FAILED_FILE
from epcheck.records.results import Results
from epcheck.results import status, store
from epcheck.suites.scopes import scope_of

Key = tuple[str, str, str]
"""A result's case, target and check."""
_SELECTION = ("path", "suite", "target", "check", "k", "shard")


@dataclass(frozen=True)
class Command:
    """The options that were typed for a run, and those of its failures that are not yet fixed."""

    options: dict[str, Any]
    failures: list[Key]

    @property
    def conditions(self) -> dict[str, Any]:
        """The options that can change a test's outcome, and don't just choose the tests."""
        return {name: value for name, value in self.options.items() if name not in _SELECTION}


def read(out: Path) -> list[Command]:
    """The commands that have failures left, the latest last."""
    path = out / LAST_FAILED_FILE
    if not path.is_file():
        return []
    try:
        with blaming(path):
            commands = pydantic.TypeAdapter(list[Command]).validate_json(path.read_bytes())
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: it is damaged; run without --lf") from error
    return [command for command in commands if _has_cases_left(command.options)]


def _has_cases_left(options: dict[str, Any]) -> bool:
    """False if the command only had paths, and they were all deleted."""
    return "suite" in options or any(map(os.path.lexists, options.get("path", ["."])))


def to_repeat(commands: Sequence[Command]) -> Command:
    """Joins the latest command with the earlier ones that differ only in what they select."""
    alike = [command for command in commands if command.conditions == commands[-1].conditions]
    options = commands[-1].conditions
    for name in "path", "suite", "target", "check":
        values = [value for command in alike for value in command.options.get(name, ())]
        has_default = any(name not in command.options for command in alike)
        if name == "check" and values and has_default:
            values.append("default")
        if values and not (name == "target" and has_default):
            options[name] = list(dict.fromkeys(values))
    return Command(options, [key for command in alike for key in command.failures])


def update(out: Path, run: Results, options: dict[str, Any]) -> list[Key]:
    """Records a run that had these typed options. Returns the failures that it didn't try."""
    failed = {result.key for result in run.results if result.newly_failed}
    failed |= {result.key for gap in status.unproven(run) for result in gap.results}
    tried = failed | {r.key for r in run.results if r.status != "not_run" or r.accepted}
    opened = {"", *(name for name, info in run.targets.items() if info.available)}
    cases = {result.case for result in run.results}
    folders = tuple(run.asked.get("folders", ())) if stale.is_whole(run) else ()

    def is_deleted(case: str) -> bool:
        is_inside = not scope_of(case) and not case.startswith(("/", "~/", "../"))
        return is_inside and case.startswith(folders) and case not in cases

    earlier: list[Command] = []
    with contextlib.suppress(InputError):  # a damaged file is replaced
        earlier = read(out)

    now, commands = Command(options, []), []
    for command in earlier:
        kept = [key for key in command.failures if key not in tried and not is_deleted(key[0])]
        if command.options == options and stale.is_whole(run):  # what it lacks now is gone
            kept = [key for key in kept if key[1] not in opened]
        # A command that repeats one failure has only some of the options, and takes none over.
        if _is_part_of(now.conditions, command.conditions):
            kept += [key for key in command.failures if key in failed]
            failed -= set(kept)
        commands.append(Command(command.options, kept))
    commands = [each for each in (*commands, Command(options, sorted(failed))) if each.failures]

    path = out / LAST_FAILED_FILE
    if commands:
        store.replace_file(path, json.dumps([asdict(command) for command in commands]).encode())
    else:
        with blaming(path):
            path.unlink(missing_ok=True)
    return [key for command in commands for key in command.failures if key not in tried]


def _is_part_of(options: dict[str, Any], others: dict[str, Any]) -> bool:
    """True if `others` has every value of these options."""
    for name, value in options.items():
        if isinstance(value, list):
            if not set(value) <= set(others.get(name, ())):
                return False
        elif value != others.get(name):
            return False
    return True
