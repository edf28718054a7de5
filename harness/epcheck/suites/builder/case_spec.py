"""Describes a generated case without building its model, so that listing a suite stays cheap."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from epcheck.loading.discover import Case, generated
from epcheck.loading.load import load_generated
from epcheck.model.types import Model, Step
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.values import stable_hash


@dataclass(frozen=True)
class CaseSpec:
    """A case's name, and the function that builds its graph and feeds."""

    name: str
    """The case's id without the suite and the seed: `FAMILY/SUBJECT-OPSET-TYPE-LABEL`."""
    build: Callable[[], GraphBuilder]
    subject: str | None = None
    """The operator that the case tests, or None for a pattern of several operators."""


def shuffled_cases(prefix: str, specs: Iterable[CaseSpec], seed: int = 0) -> list[Case]:
    """Lists the specs' cases in a fixed, shuffled order. Each id starts with `prefix`.

    A short run then reaches every operator alike. And cases that are slow to compile don't come in
    a row, which would leave the reference idle.
    """
    return [
        generated(prefix + spec.name, functools.partial(make_model, prefix + spec.name, spec))
        for spec in sorted(specs, key=lambda spec: stable_hash(spec.name, seed))
    ]


def make_model(case_id: str, spec: CaseSpec, scratch: Path) -> Model:
    """Builds a case's model and feeds, and stores the model in the folder `scratch`."""
    graph = spec.build()
    steps = [Step(feeds, {}) for feeds in graph.feeds]
    subjects = [spec.subject] if spec.subject else []
    return load_generated(case_id, graph.model(), steps, scratch, subjects=subjects)
