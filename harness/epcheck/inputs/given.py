"""Reads what a user gives for a model's inputs: `--input`, and `inputs` in the configuration."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.loading import userdata
from epcheck.model.domains import Uniform

FORMS = "LO..HI, V[,V...], or a .npy, .npz or .pb file"


@dataclass(frozen=True)
class LiteralInput:
    """One value for every element, or a list of them all. Text is read once the type is known."""

    values: Any


@dataclass(frozen=True)
class UserInput:
    source: Uniform | LiteralInput | Path
    origin: str
    """Where the user wrote it, for messages."""


Locate = Callable[[str], Path]


def parse_inputs(specs: Sequence[str]) -> dict[str, UserInput]:
    """Reads `--input NAME=WHAT` and `--input FILE`."""
    inputs: dict[str, UserInput] = {}
    for spec in specs:
        name, _, text = (part.strip() for part in spec.partition("="))
        if _is_file(spec) and (not text or Path(spec).is_file()):
            found = all_in(_expanded(spec), "--input")
        elif name and text:
            found = {name: one(text, f"--input {name}", _expanded)}
        else:
            raise InputError(f"--input {spec!r}: expected an .npz file, or NAME= and {FORMS}")
        for name in sorted(found.keys() & inputs.keys()):
            raise InputError(f"--input gives {name!r} twice")
        inputs |= found
    return inputs


def all_in(path: Path, origin: str) -> dict[str, UserInput]:
    """The inputs of a file that names what it holds."""
    with blaming(origin):
        return dict.fromkeys(userdata.names(path), UserInput(path, origin))


def one(value: Any, origin: str, locate: Locate) -> UserInput:
    """`value` is text as on the command line, or a TOML value."""
    with blaming(origin):
        source = (
            _from_text(value.strip(), locate) if isinstance(value, str) else LiteralInput(value)
        )
    return UserInput(source, origin)


def number(text: str) -> int | float | None:
    for read in int, float:
        try:
            return read(text)
        except ValueError:
            continue
    return {"true": 1, "false": 0}.get(text.lower())


def _expanded(text: str) -> Path:
    return Path(text.strip()).expanduser()  # a shell doesn't always, after NAME=


def _is_file(text: str) -> bool:
    return text.strip().lower().endswith(userdata.SUFFIXES)


def _from_text(text: str, locate: Locate) -> Uniform | LiteralInput | Path:
    if _is_file(text):
        return locate(text)
    if text.startswith("["):
        try:
            return LiteralInput(json.loads(text))
        except RecursionError:
            raise InputError("the list is nested too deeply") from None
        except ValueError:
            text = text.removeprefix("[").removesuffix("]")
    if "..." in text and None not in map(number, text.split("...")):
        raise InputError(f"{text!r} is ambiguous: a range has two dots, as in 0..0.5")
    ends = [number(end.strip()) for end in re.split(r"\.\.", text)]
    if len(ends) == 2 and ends[0] is not None and ends[1] is not None:
        if not -math.inf < ends[0] <= ends[1] < math.inf:
            raise InputError(f"{text!r} is no range: give finite ends, the lower one first")
        return Uniform(ends[0], ends[1])
    words = [word.strip() for word in text.split(",")]
    return LiteralInput(words if len(words) > 1 else words[0])
