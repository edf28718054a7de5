"""Tests that crash, hang and exhaust their worker on purpose, for run_under_wine.py."""

import ctypes
import faulthandler
import time
from typing import Any


def crash() -> None:
    faulthandler._read_null()  # type: ignore[attr-defined]


def hang_with_the_gil() -> None:
    ctypes.PyDLL("kernel32").Sleep(1_000_000)


def hold_memory() -> int:
    held = b"x" * (1 << 30)
    time.sleep(60)
    return len(held)


def answer() -> int:
    return 42


def test_crash(target: Any) -> None:
    target.call(crash)


def test_hang(target: Any) -> None:
    target.call(hang_with_the_gil)


def test_too_much_memory(target: Any) -> None:
    target.call(hold_memory)


def test_next_one_runs(target: Any) -> None:
    assert target.call(answer) == 42
