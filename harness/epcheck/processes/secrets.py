"""Keeps the values of secret variables and options out of all that is shown or saved.

A secret's value is replaced by a placeholder with its name, such as `${API_KEY}`. Values under six
characters stay, as do the keys of a dict. A name that only ends like a secret's counts as one.
"""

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
# A name and value in a URL query, connection string, header or JSON; not the shape `past_key:1x4`.
_PARAMETER = re.compile(
    r"""(?:^|(?<=[?&#;,{\s]))["']?([\w.-]+)(?:\s*=|: |["']\s*:)\s*["']?(?:Bearer |Basic )?"""
    r"""([^\s&#;,"'}?]+)"""
)
_QUOTED_PARAMETER = re.compile(r"""["']?([\w.-]+)["']?\s*[=:]\s*(["'])(.+?)(?<!\\)\2""")
_URL_PARAMETER = re.compile(r"[?&#]([\w.-]+)=([^\s&#]+)")
_SECRET_IN_A_URL = ("sig", "code", "jwt", "sas", "session", "sid", "ticket")
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w%+/=~-]{20,}")
# Shorter values are words and numbers that any message may have.
_SHORTEST_SECRET, _SHORTEST_ENV_VALUE, _SHORTEST_DISTINCT_TEXT = 6, 8, 12


def is_secret(name: str, value: str) -> bool:
    """True if the name suggests a secret, or the value holds one, such as a URL's password."""
    return _is_named_as_secret(name, value) or bool(_secrets_inside(value))


def _secrets_inside(text: str) -> list[str]:
    """The passwords and tokens within a URL, a connection string, a header or JSON."""
    secrets = _URL_PASSWORD.findall(text)
    quoted = [(name, value) for name, _, value in _QUOTED_PARAMETER.findall(text)]
    for name, value in (*_PARAMETER.findall(text), *quoted):
        if _is_named_as_secret(name, value):
            secrets.append(value)
    if "://" in text:
        for name, value in _URL_PARAMETER.findall(text):
            if name.lower() in _SECRET_IN_A_URL or _RANDOM_TEXT.fullmatch(value):
                secrets.append(value)
    return secrets


def _is_named_as_secret(name: str, value: str) -> bool:
    """True if the name suggests a secret, and the value is neither a switch nor a path."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if _SECRET_NAME.search(words) is None:
        return False
    return value.lower() not in ("", "0", "1", "true", "false") and not _is_path(value)


def variable_for(name: str) -> str:
    """The environment variable that stands for a secret option."""
    return re.sub(r"\W", "_", name).upper()


def _placeholder(name: str) -> str:
    return f"${{{variable_for(name)}}}"


def redacted(options: Mapping[str, str]) -> dict[str, str]:
    """The options as they may be shown, with a placeholder for each secret value."""
    hidden = {name: _placeholder(name) for name, value in options.items() if is_secret(name, value)}
    return {**options, **hidden}


class Secrets:
    """A set of secret values, which it hides in text.

    They are the secrets in this process's environment and in `options`, and every value of a
    target's `env` that is neither short nor a path.
    """

    def __init__(
        self, env: Iterable[tuple[str, str]] = (), options: Iterable[tuple[str, str]] = ()
    ) -> None:
        env = list(env)
        pairs = [pair for pair in (*os.environ.items(), *options, *env) if is_secret(*pair)]
        for name, value in env:
            if len(value) >= _SHORTEST_ENV_VALUE and not _is_path(value):
                pairs.append((name, value))
        self._placeholders: dict[str, str] = {}
        for name, value in pairs:
            for spelling in _spellings(value):
                if len(spelling) >= _SHORTEST_SECRET:
                    self._placeholders[spelling] = _placeholder(name)
        self._spellings = sorted(self._placeholders, key=len, reverse=True)

    def hide(self, text: str) -> str:
        """Replaces each secret by its placeholder. A short one is replaced only as a whole word."""
        for spelling in self._spellings:
            if spelling in text:
                pattern = re.escape(spelling)
                if len(spelling) < _SHORTEST_DISTINCT_TEXT:
                    pattern = f"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
                text = re.sub(pattern, self._placeholders[spelling], text)
        return text

    def hide_in(self, value: Any) -> Any:
        """Hides the secrets in every string of nested dicts, lists and tuples."""
        if not self._spellings:
            return value
        if isinstance(value, dict):
            return {key: self.hide_in(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.hide_in, value))
        return self.hide(value) if isinstance(value, str) else value


def _spellings(value: str) -> set[str]:
    """The ways in which a secret may appear in a log: whole, quoted, by line, or in parts."""
    lines = {line.strip() for line in value.splitlines() if len(line) >= _SHORTEST_DISTINCT_TEXT}
    inner = _secrets_inside(value)
    return {value, repr(value)[1:-1], *lines, *inner, *map(urllib.parse.unquote, inner)}


def _is_path(value: str) -> bool:
    """True if the value is an existing absolute path, or a search path that has one."""
    paths = value.split(os.pathsep)
    return any(os.path.isabs(path) and os.path.exists(path) for path in paths)  # noqa: PTH110, PTH117
