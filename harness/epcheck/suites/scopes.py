"""Tells from a case's id which scope the case is in.

A scope is a set of cases that run together, such as one suite. A run of one scope says nothing
about the baseline entries of another, so it must not report them as stale or missing.
"""

import functools

from epcheck import shipped
from epcheck.suites import GENERATED, SEED_IN_ID


def suite_of(case: str) -> str:
    """The name of the generated suite that a case id belongs to, or "" if there is none."""
    suite, slash, _ = case.partition("/")
    return suite if slash and suite in GENERATED else ""


def scope_of(case: str) -> str:
    """The scope of a case id.

    That is a suite's name, `SUITE/seedN` for another seed of a suite, `tests` for the user's
    tests, or "" for the user's models.
    """
    if prefix := SEED_IN_ID.match(case):
        return prefix[0]
    if suite := suite_of(case):
        return suite
    if "::" in case:
        return "tests"
    first, slash, _ = case.partition("/")
    return "core" if first + slash in _core_names() else ""


def is_shipped(case: str) -> bool:
    """True if the case comes with epcheck, and is not one of the user's tests or models."""
    return scope_of(case) not in ("", "tests")


@functools.cache
def _core_names() -> frozenset[str]:
    """How the core suite's ids begin: `FILE/` for a test file, or a shipped model's name."""
    files = (f"{path.stem.removeprefix('test_')}/" for path in shipped.CASES.glob("test_*.py"))
    return frozenset((*files, *(path.stem for path in shipped.MODELS.rglob("*.onnxtxt"))))
