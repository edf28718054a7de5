"""A case that is listed, but not yet built."""

from collections.abc import Callable
from dataclasses import dataclass

from epcheck.suites.builder.graph import GraphBuilder


@dataclass(frozen=True)
class CaseSpec:
    name: str
    """`FAMILY/WHAT`, unique for a seed."""
    build: Callable[[], GraphBuilder]
    subject: str | None = None
    """The operator that it is about, if it is about one."""
