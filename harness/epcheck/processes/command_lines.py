"""Writes commands for users to paste: for a POSIX shell, or on Windows for cmd and PowerShell."""

import re
import shlex
import sys
from collections.abc import Iterable

_WINDOWS = sys.platform == "win32"
# PowerShell reads a comma as a list, and splits a word such as -a.b at the dot.
_PLAIN_ON_WINDOWS = re.compile(r"--?[\w-]+|(?:--[\w-]+=|(?!-))[\w+=:./\\-]+")
_WORD_ON_WINDOWS = re.compile(r'"((?:[^"\\]|\\.)*)"|(\S+)', re.DOTALL)


def join(words: Iterable[str], windows: bool = _WINDOWS) -> str:
    return " ".join(map(_quote_for_windows, words)) if windows else shlex.join(words)


def split(command: str, windows: bool = _WINDOWS) -> list[str]:
    """The words of a command that `join` wrote."""
    if not windows:
        return shlex.split(command)
    return [plain or _unescape(quoted) for quoted, plain in _WORD_ON_WINDOWS.findall(command)]


def _quote_for_windows(word: str) -> str:
    """cmd knows only double quotes. A backslash is special only in front of one."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', word)
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", escaped) + '"'


def _unescape(quoted: str) -> str:
    return re.sub(r'(\\*)\1\\"', r'\1"', re.sub(r"(\\+)\1\Z", r"\1", quoted))
