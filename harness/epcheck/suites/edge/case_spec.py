"""Describes a case of the edge suite without building its model, so that listing stays cheap."""

from collections.abc import Callable
from dataclasses import dataclass

from epcheck.suites.builder.graph import GraphBuilder


@dataclass(frozen=True)
class CaseSpec:
    """A case's name, and the function that builds its graph and feeds."""

    name: str
    """The case's id without the suite and the seed: `FAMILY/SUBJECT-OPSET-TYPE-LABEL`."""
    build: Callable[[], GraphBuilder]
    subject: str | None = None
    """The operator that the case tests, or None for a pattern of several operators."""
