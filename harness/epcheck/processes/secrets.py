"""Keeps the values of secret variables and options out of all that is shown or saved."""

import os
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any

_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|pass(phrase)?|pwd|credential|auth(orization)?|licen[cs]e"
    r"|cookie|signature|(?<![a-z])(pat|dsn|cred))s?(?![a-z])"
)
_URL_PASSWORD = re.compile(r"://(?:[^/@\s:]*:)?([^/@\s]+)@")
# As in a URL's query, a connection string, a header or JSON; but not `past_key:1x4`, a shape.
_PARAMETER = re.compile(
    r"""(?:^|(?<=[?&#;,{\s]))["']?([\w.-]+)(?:\s*=|: |["']\s*:)\s*["']?(?:Bearer |Basic )?"""
    r"""([^\s&#;,"'}?]+)"""
)
_URL_PARAMETER = re.compile(r"[?&#]([\w.-]+)=([^\s&#]+)")
_SECRET_IN_A_URL = ("sig", "code", "jwt", "sas", "session", "sid", "ticket")
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w%+/=~-]{20,}")
# Shorter values are words and numbers that any message may have.
_SHORTEST_SECRET, _SHORTEST_OTHER, _NEVER_PART_OF_A_WORD = 6, 8, 12


def is_secret(name: str, value: str) -> bool:
    """By its name, or by a secret inside it, such as a URL's password or token."""
    return _is_named_as_secret(name, value) or bool(_secrets_inside(value))


def _secrets_inside(text: str) -> list[str]:
    found = _URL_PASSWORD.findall(text)
    for name, value in _PARAMETER.findall(text):
        if _is_named_as_secret(name, value):
            found.append(value)
    if "://" in text:
        for name, value in _URL_PARAMETER.findall(text):
            if name.lower() in _SECRET_IN_A_URL or _RANDOM_TEXT.fullmatch(value):
                found.append(value)
    return found


def _is_named_as_secret(name: str, value: str) -> bool:
    """Switches and paths are no secrets."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    plain = value.lower() in ("", "0", "1", "true", "false") or _is_path(value)
    return not plain and _SECRET_NAME.search(words) is not None


def variable_for(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def stand_in(name: str) -> str:
    return f"${{{variable_for(name)}}}"


def shown(options: Mapping[str, str]) -> dict[str, str]:
    return {k: stand_in(k) if is_secret(k, v) else v for k, v in options.items()}


class Secrets:
    """Of the inherited environment, of options, and all of a target's own `env` but its paths."""

    def __init__(
        self, env: Iterable[tuple[str, str]] = (), options: Iterable[tuple[str, str]] = ()
    ) -> None:
        own = list(env)
        pairs = [each for each in (*os.environ.items(), *options, *own) if is_secret(*each)]
        pairs += [(k, v) for k, v in own if len(v) >= _SHORTEST_OTHER and not _is_path(v)]
        self._names = {
            form: stand_in(name)
            for name, value in pairs
            for form in _forms(value)
            if len(form) >= _SHORTEST_SECRET
        }
        self._forms = sorted(self._names, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                edge = "" if len(form) >= _NEVER_PART_OF_A_WORD else "[A-Za-z0-9]"
                pattern = f"(?<!{edge}){re.escape(form)}(?!{edge})" if edge else re.escape(form)
                text = re.sub(pattern, self._names[form], text)
        return text

    def hide_in(self, value: Any) -> Any:
        """In the text of plain data."""
        if not self._forms:
            return value
        if isinstance(value, dict):
            return {key: self.hide_in(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.hide_in, value))
        return self.hide(value) if isinstance(value, str) else value


def _forms(value: str) -> set[str]:
    """Logs quote a value, and are cut into lines."""
    lines = {line.strip() for line in value.splitlines() if len(line) >= _NEVER_PART_OF_A_WORD}
    inner = _secrets_inside(value)
    return {value, repr(value)[1:-1], *lines, *inner, *map(urllib.parse.unquote, inner)}


def _is_path(value: str) -> bool:
    paths = filter(None, value.split(os.pathsep))
    return any(os.path.isabs(each) and os.path.exists(each) for each in paths)  # noqa: PTH110, PTH117
