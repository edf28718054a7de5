"""Mistakes on the command line get one line, with the name that was probably meant."""

import argparse
import difflib
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from epcheck.errors import InputError


class CommandParser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Each subcommand refuses what it doesn't know, since only it has the near names."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(self._complaint(unknown))
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices and value not in action.choices:
            hint = _near(str(value), action.choices) or f": choose from {', '.join(action.choices)}"
            self.error(f"unknown {action.dest} {value!r}{hint}")

    def _complaint(self, unknown: Sequence[str]) -> str:
        for word in (word.partition("=")[0] for word in unknown if word.startswith("-")):
            return f"unknown option {word!r}{_near(word, self._option_string_actions)}"
        return f"unexpected argument {unknown[0]!r}; paths go together, before or after the options"


def _near(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7)
    return f": did you mean {near[0]!r}?" if near else ""
