"""Checks the parts of a results file that are plain dictionaries, once, when it is read.

The rest of epcheck relies on the types declared here. A wrong type outside `metrics` makes the
file invalid. A metric of a wrong type is taken for a user's property, as epcheck 0.1.0 and other
programs store those among the metrics.
"""

import json
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BaseModel, Field, StrictInt

from epcheck.baselines import stale
from epcheck.checks.metrics import Metrics
from epcheck.records.latency import Conditions, Timing
from epcheck.records.results import Kind, Result, Status

_Count = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Names = tuple[str, ...]


class _StoredWorker(BaseModel):
    """An item of `environment.workers`."""

    id: str
    at: str


class _StoredEnvironment(BaseModel):
    """`environment`, and each item of its `merged`."""

    started: str | None = None
    runner: str | None = None
    cpu: str | None = None
    cores: StrictInt | None = None
    versions: dict[str, str] = {}
    workers: tuple[_StoredWorker, ...] = ()
    merged: tuple[Self, ...] = ()


class _StoredBudget(BaseModel):
    """An item of `asked.budgets`."""

    case: str
    check: str
    targets: _Names


class _StoredEntry(BaseModel, extra="allow"):
    """An item of `asked.known`, and what the other stored baseline entries share with it."""

    file: str
    entry: int | str
    case: _Names


class _StoredPasses(_StoredEntry):
    """An item of `asked.passed`."""

    target: str
    check: str


class _StoredStaleEntry(_StoredEntry):
    """An item of `stale`."""

    why: str
    missing: Literal["case", "target"] | None = None
    target: _Names = ()
    check: str | None = None

    @pydantic.model_validator(mode="after")
    def _says_what_is_missing(self) -> Self:
        if self.missing and not (self.case and self.target and self.check):
            raise ValueError("`missing` needs a `case`, a `target` and a `check`")
        return self


def _valid_known_entry(entry: _StoredEntry) -> object:
    return stale.stored_entry(entry.model_dump())


class _StoredRequest(BaseModel):
    """`asked`."""

    checks: _Names = ()
    selection: _Names = ()
    dims: _Names | None = None
    folders: _Names = ()
    test_paths: _Names = ()
    baseline_slips: _Names = ()
    history: str = ""
    budgets: tuple[_StoredBudget, ...] = ()
    known: tuple[Annotated[_StoredEntry, AfterValidator(_valid_known_entry)], ...] = ()
    passed: tuple[_StoredPasses, ...] = ()


class _StoredShard(BaseModel):
    """`shard`."""

    index: StrictInt
    count: Annotated[StrictInt, Field(le=1_000_000)]
    plan: str
    inputs: dict[str, str] = {}


class _StoredRuleTotals(BaseModel):
    """A target's `onnx_rule` in `coverage`."""

    cases: int
    passed_as_written: int
    of_which_fallback: int
    lowered: int
    passed_lowered: int


class _StoredCoverage(BaseModel):
    """A target's item of `coverage`."""

    totals: dict[str, int]
    unattributed_failures: _Names
    untested_operators: _Names
    operators: dict[str, dict[str, dict[str, str]]]
    by_type: dict[str, dict[str, str]] = {}
    suspects: dict[str, _Names] = {}
    onnx_rule: _StoredRuleTotals | None = None


class PlainParts(BaseModel):
    """The top-level keys of a results file that `Results` types only as dictionaries."""

    environment: _StoredEnvironment
    asked: _StoredRequest = _StoredRequest()
    shard: _StoredShard | None = None
    stale: tuple[_StoredStaleEntry, ...] = ()
    coverage: dict[str, _StoredCoverage] = {}


def _strictly(record: Any) -> AfterValidator:
    """Checks JSON data against a dataclass, without letting a string pass for a number."""
    adapter = pydantic.TypeAdapter(record)
    return AfterValidator(lambda data: adapter.validate_json(json.dumps(data), strict=True))


class _ReliedOnMetrics(Metrics):
    """The metrics that baselines, findings, comparisons and reports use without checking them."""

    error: str | None = None
    assertion: str | None = None
    phase: str | None = None
    step: _Count | None = None
    signal: str | None = None
    log_tail: str | None = None
    logged: _Names | None = None
    warnings: _Names | None = None
    graph_digest: str | None = None
    versions: dict[str, str] | None = None
    observed: Status | None = None

    output: str | None = None
    symptom: str | None = None
    dtypes: tuple[str, str] | None = None
    shapes: tuple[list[StrictInt], list[StrictInt]] | None = None
    wrong_outputs: dict[str, dict[str, float]] | None = None
    wrong_data_sets: list[_Count] | None = None
    faults: _Names | None = None
    declared_ops: _Names | None = None
    failures_by_kind: dict[Kind, int] | None = None
    reruns: dict[str, str] | None = None
    rules: _Names | None = None
    optimizer_pass: str | None = Field(None, alias="pass")

    subjects: _Names | None = None
    wrong_ops: _Names | None = None
    node_count: _Count | None = None
    element_count: _Count | None = None
    operators: dict[str, str | None] | None = None
    settings: dict[str, str] | None = None
    nodes: dict[str, _Count] | None = None
    cpu_ops: dict[str, _Count] | None = None

    to_host: _Count | None = None
    from_host: _Count | None = None
    rebuilds: _Count | None = None
    builds: list[_Count] | None = None
    build_seconds: list[_Number] | None = None
    dims: dict[str, Any] | None = None
    growth_per_cycle: dict[str, _Number | None] | None = None
    timings: Annotated[Any, _strictly(list[Timing] | None)] = None
    conditions: Annotated[Any, _strictly(Conditions | None)] = None


def with_valid_metrics(result: Result) -> Result:
    """Moves each metric that has one of epcheck's names, but another type, to `properties`."""
    try:
        _ReliedOnMetrics.model_validate(result.metrics)
    except pydantic.ValidationError as error:
        invalid = {problem["loc"][0] for problem in error.errors()}
        metrics = {name: value for name, value in result.metrics.items() if name not in invalid}
        moved = {name: value for name, value in result.metrics.items() if name in invalid}
        return replace(result, metrics=metrics, properties=moved | result.properties)
    return result
