"""Fills in a command's options from the configuration's `[run]` table. A flag outranks its key.

The values become ordinary flags, so pytest-xdist's workers and every shard get the same ones.
"""

import argparse
import contextlib
import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from epcheck.cli import rerun
from epcheck.cli.console import open_console
from epcheck.config.file import Config, configured_out, load_config
from epcheck.config.run_table import MODEL_KEYS, OPTION_OF_KEY
from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.lines import printable
from epcheck.options import DEFAULT_BASELINE, DEFAULT_OUT, OPTIONS

_SUITE_KEYS = ("suites", "edge_seed", "edge_time", "random_seed", "random_time")
_CASE_KEYS = ("paths", *_SUITE_KEYS)
"""The keys that choose the cases. A PATH or `--suite` replaces them all."""


def fill_in(arguments: argparse.Namespace) -> None:
    """Completes the arguments of a subcommand that has `--config`, and adds `configuration`."""
    command = arguments.command
    if command == "report" and arguments.results:
        return
    if command in ("run", "validate"):
        _start_run(arguments)
    config = arguments.configuration = load_config(arguments.config, Path.cwd())
    out = _out_folder(arguments.config)
    if command in ("run", "validate"):
        _fill_in_run(arguments, config)
    elif command == "reduce":
        _take(arguments, config, ("targets", "timeout", "build_timeout", "debug"))
        arguments.out = arguments.out or str(Path(out, "reduced"))
    elif command == "merge":
        _take(arguments, config, ("formats", "history"))
        arguments.out = arguments.out or out
    elif command == "report":
        _take(arguments, config, ("formats", "coverage"))
        arguments.results = out
    elif command == "baseline":
        arguments.results = arguments.results or out
        arguments.baseline = arguments.baseline or _baseline_to_update(config)
    if command in ("validate", "reduce") and not arguments.target:
        raise InputError(f"{command} needs --target (see `epcheck {command} --help`)")


def _out_folder(given: str | None) -> str:
    folder = configured_out(given, Path.cwd())
    return _from_here(folder) if folder else DEFAULT_OUT


def _start_run(arguments: argparse.Namespace) -> None:
    """Settles `--out`, restores the last failures' options, and notes which ones were typed."""
    if arguments.command == "validate":
        arguments.path, arguments.suite = [], ["vendor"]
    if arguments.out is None:
        arguments.out = _out_folder(arguments.config)
    arguments.failures = rerun.restore(arguments) if arguments.last_failed else []
    arguments.typed = rerun.typed_options(arguments)


def _fill_in_run(arguments: argparse.Namespace, config: Config) -> None:
    """Fills in the options of `run` or `validate`."""
    keys = [key for key in OPTION_OF_KEY if key in config.run]
    if arguments.path or arguments.suite:
        keys = [key for key in keys if key not in _CASE_KEYS]
    elif "paths" not in keys and (idle := [key for key in MODEL_KEYS if key in config.run]):
        raise InputError(f"{config.path}: run.{idle[0]} is for your models; name them in run.paths")
    if arguments.command == "validate":
        keys = [key for key in keys if key != "checks"]  # each suite has its own
    if arguments.last_failed and arguments.history:
        raise InputError("--lf runs only a part, which is no night: leave out --history")
    if "history" in keys and not arguments.history and _is_another_run(arguments, config):
        keys.remove("history")
        note("this is not the whole run that [run] describes, so run.history doesn't get it")
    typed_paths = arguments.path
    _take(arguments, config, keys)
    _note_other_models(typed_paths, config)


def _take(arguments: argparse.Namespace, config: Config, keys: Iterable[str]) -> None:
    """Gives each of these keys' options its configured value, unless it was typed."""
    for key in keys:
        option = OPTION_OF_KEY[key]
        attribute = option.replace("-", "_")
        if key in config.run and getattr(arguments, attribute) in (None, []):
            with blaming(f"{config.path}: run.{key}"):
                setattr(arguments, attribute, _as_typed(option, config.run[key], config))


def _baseline_to_update(config: Config) -> str:
    """The configured baseline, or else the default one, beside a configuration with `[run]`."""
    if not config.run:
        return DEFAULT_BASELINE
    first, *others = config.run.get("baseline", [DEFAULT_BASELINE])
    if others:
        raise InputError(f"{config.path}: run.baseline has several files; give --baseline FILE")
    return _from_here(config.locate(first))


def note(text: str) -> None:
    open_console(stderr=True).out(f"note: {printable(text)}")


def _is_another_run(arguments: argparse.Namespace, config: Config) -> bool:
    """True if the flags choose other tests than the table does."""
    return bool(
        any((arguments.path, arguments.suite, arguments.k, arguments.shard, arguments.last_failed))
        or (arguments.target and "targets" in config.run)
        or (arguments.check and "checks" in config.run)
    )


def _note_other_models(paths: Iterable[str], config: Config) -> None:
    """Says so if a typed path doesn't get the table's sizes and budgets."""
    keys = [f"run.{key}" for key in MODEL_KEYS if key in config.run]
    others = [path for path in paths if Path(path).exists() and not config.covers(Path(path))]
    if keys and others:
        note(f"{', '.join(keys)}: only for the models of run.paths, and {others[0]} is not one")


def _as_typed(option: str, value: Any, config: Config) -> Any:
    """Checks a key's value, and returns it as the command line's parser would give it."""
    if isinstance(value, list):
        return [_as_typed(option, each, config) for each in value]
    metavar = OPTIONS.get(option, {}).get("metavar")
    if metavar == "yes|no":
        return "yes" if value else "no"
    if isinstance(value, bool):
        return value or None
    if option in ("path", "baseline"):
        _refuse_missing(config.locate(value), value, option)
    if option == "path":
        return os.path.normpath(config.locate(value))
    if metavar in ("FILE", "DIR"):
        return _from_here(config.locate(value))
    _check_value(option, str(value), config)
    return str(value)


def _from_here(path: Path) -> str:
    """A path as the user would type it in the current folder."""
    with contextlib.suppress(ValueError):  # it is on another drive
        relative = os.path.relpath(path)
        return min(relative, str(path), key=len)
    return str(path)


def _refuse_missing(path: Path, written: str, option: str) -> None:
    if os.path.lexists(path):
        return
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = [each.name for each in path.parent.iterdir()]
    if "*" in written:
        hint = "patterns are not expanded, so name the folder"
    elif near := difflib.get_close_matches(path.name, names, n=1, cutoff=0.8):
        hint = f"did you mean {Path(written).with_name(near[0]).as_posix()!r}?"
    elif option == "baseline":
        hint = "to start one, run without this key, and then run `epcheck baseline`"
    else:
        hint = "paths are relative to this file"
    raise InputError(f"there is no {written!r}: {hint}")


def _check_value(option: str, text: str, config: Config) -> None:
    """Refuses here what the run would refuse later, under the name of a flag that nobody typed."""
    from epcheck.config import settings, targets
    from epcheck.report.files import formats

    if option == "target":
        targets.named(text, targets.catalogue(config))
    elif option in ("check", "suite"):
        settings.checked_names(option, [text])
    elif option == "format":
        formats([text])
    elif option != "blame-time" and text == "0.0":
        raise InputError("expected a number of seconds above 0")
