"""The shape that reports rely on in the parts of a results file that are plain dictionaries."""

from typing import Any

from pydantic import BaseModel, Field


class _Environment(BaseModel):
    started: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    workers: tuple[dict[str, Any], ...] = ()


class _Budget(BaseModel):
    case: str
    check: str
    targets: tuple[str, ...]


class _Asked(BaseModel):
    checks: tuple[str, ...] = ()
    selection: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    budgets: tuple[_Budget, ...] = ()
    known: tuple[dict[str, Any], ...] = ()
    passed: tuple[dict[str, Any], ...] = ()


class _Shard(BaseModel):
    index: int
    count: int
    plan: str
    inputs: dict[str, str] = Field(default_factory=dict)


class _Stale(BaseModel):
    file: str
    entry: int | str
    case: tuple[str, ...]
    why: str


class _Coverage(BaseModel):
    totals: dict[str, int]
    unattributed_failures: tuple[str, ...]


class FreeForm(BaseModel):
    environment: _Environment
    asked: _Asked = Field(default_factory=_Asked)
    shard: _Shard | None = None
    stale: tuple[_Stale, ...] = ()
    coverage: dict[str, _Coverage] = Field(default_factory=dict)
