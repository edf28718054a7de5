"""The base class of the typed metrics in results.json, and the metrics that all checks share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import pydantic

from epcheck.records.results import Verdict

OperatorPlace = Literal["provider", "split", "cpu", "gone"]
"""`split` is on both the provider and the CPU. `gone` is folded or fused before placement."""


class Metrics(pydantic.BaseModel):
    """Some of the keys of a result's `metrics`. Only the fields that were set are written.

    A top-level class gives each field a default, since a result may have any of them or none.
    """

    # Before 2.10, pydantic warns of every field whose name starts with `model_`.
    model_config = pydantic.ConfigDict(defer_build=True, protected_namespaces=())

    @classmethod
    def read(cls, metrics: Mapping[str, Any]) -> Self:
        """Reads this class's fields from a result's metrics, and skips those of another type.

        A user's test may have recorded anything under the same name.
        """
        try:
            return cls.model_validate(metrics)
        except pydantic.ValidationError as error:
            invalid = {problem["loc"][0] for problem in error.errors()}
            return cls.model_validate({key: metrics[key] for key in metrics.keys() - invalid})

    def as_dict(self) -> dict[str, Any]:
        """The fields that were set, as plain data."""
        return self.model_dump(exclude_unset=True)

    def added_to(self, verdict: Verdict) -> Verdict:
        """The verdict, with these metrics laid over its own."""
        return replace(verdict, metrics=verdict.metrics | self.as_dict())


class SessionMetrics(Metrics):
    """How a session failed and where its nodes ran, which any check may record."""

    error: str | None = None
    phase: str | None = None
    step: int | None = None
    """The run that failed. None for the session's creation or teardown."""
    signal: str | None = None
    log_tail: str | None = None
    logged: list[str] | None = None
    """What the log adds to an error's message."""
    failed_in: str | None = None
    """The check that reports the failure of the shared session."""
    nodes: dict[str, int] | None = None
    """The number of nodes on each provider. A compiled partition is one node."""
    cpu_ops: dict[str, int] | None = None
    """The number of nodes of each operator that were left to the CPU."""
    taken: dict[str, dict[str, int]] | None = None
    """For each member of a stack, the number of nodes of each operator that it took."""
    operators: dict[str, OperatorPlace | None] | None = None
    """Where each operator ran, by a key such as "Add 14 float". None where that isn't known."""
    uncertain_placement: list[str] | None = None
    """The operators whose place on a dry driver is a guess."""
    subjects: tuple[str, ...] = ()
    """The operators that a suite's case tests, if it has others too."""
    failed_in_case: str | None = None
    """Another case, whose result for this check reports a fault that all cases would have."""
    unjudged: bool = False
    """True for a fallback of `--suite vendor` whose outputs were not compared with the answer."""
    node_count: int | None = None
    element_count: int | None = None
    """For a shipped case that failed, the elements of its weights and of its stored inputs."""
    settings: Mapping[str, str] | None = None
    """By output, how the node of a suite's case is set up."""
