"""A case that is listed, but not yet built."""

from collections.abc import Callable
from dataclasses import dataclass

from epcheck.corpus.edge.graph import Graph


@dataclass(frozen=True)
class Plan:
    name: str
    """`FAMILY/WHAT`, unique for a seed."""
    build: Callable[[], Graph]
    subject: str | None = None
    """The operator that it is about, if it is about one."""
