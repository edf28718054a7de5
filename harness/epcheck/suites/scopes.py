"""The sets of cases that run together. A run of one says nothing of the entries for another."""

import functools
import re

from epcheck import shipped
from epcheck.suites import GENERATED

_EXPLORED = re.compile(r"edge/seed[0-9]+(?=/)")


def suite_of(case: str) -> str:
    """The generated suite that it belongs to, if any."""
    suite, slash, _ = case.partition("/")
    return suite if slash and suite in GENERATED else ""


def scope_of(case: str) -> str:
    """A suite, one seed of the edge suite, or the user's tests. Empty for the user's models."""
    if seed := _EXPLORED.match(case):
        return seed[0]
    if suite := suite_of(case):
        return suite
    if "::" in case:
        return "tests"
    first, slash, _ = case.partition("/")
    return "core" if first + slash in _of_the_core_suite() else ""


def is_shipped(case: str) -> bool:
    return scope_of(case) not in ("", "tests")


@functools.cache
def _of_the_core_suite() -> frozenset[str]:
    files = (f"{path.stem.removeprefix('test_')}/" for path in shipped.CASES.glob("test_*.py"))
    return frozenset((*files, *(path.stem for path in shipped.MODELS.rglob("*.onnxtxt"))))
