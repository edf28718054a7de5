"""Spares pytest making thousands of tests that `-k` is going to drop."""

import re
from collections.abc import Sequence

import pytest

from epcheck.loading.discover import Case

_ONE_WORD = re.compile(r"[\w:+\-.\[\]/]+")


def worth_collecting(
    cases: Sequence[Case], targets: Sequence[str], definition: pytest.Item
) -> Sequence[Case]:
    """At least all that `-k` selects. It is still `-k` that decides."""
    word = (definition.config.getoption("keyword") or "").strip().lower()
    # A project's own hooks may add keywords later.
    if not _ONE_WORD.fullmatch(word) or not definition.config.getoption("noconftest"):
        return cases
    shared = [node.name for node in definition.listchain()] + [*definition.keywords, "xdist_group"]
    if any(word in name.lower() for name in shared):
        return cases
    named = [
        case
        for case in cases
        if any(word in f"{definition.name}[{case.id}-{target}]".lower() for target in targets)
    ]
    return named or cases[:1]  # with no parameters, pytest would make up a test
