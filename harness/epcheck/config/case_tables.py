"""The `[cases."NAME"]` tables of the configuration, as they are written."""

from typing import Annotated, Any, Self

import pydantic

from epcheck.textfiles import Strict

ANY_TARGET = "*"


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _undotted(table: object) -> object:
    """TOML reads the name in `input.1 = 0` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, object] = {}
    for key, value in table.items():
        inner = _undotted(value)
        if isinstance(inner, dict) and inner:
            flat |= {f"{key}.{rest}": each for rest, each in inner.items()}
        else:
            flat[key] = value
    return flat


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _sizes(value: object) -> object:
    return value.split(",") if isinstance(value, str) else _listed(value)  # as --dim has them


def _by_target(value: object) -> object:
    return _undotted(value) if isinstance(value, dict) else {ANY_TARGET: value}


_Number = pydantic.BeforeValidator(_no_flag)
_Some = pydantic.Field(min_length=1)
_Bound = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False), _Number]
_Size = Annotated[int, pydantic.Field(ge=0), _Number]
_Sizes = Annotated[list[_Size], _Some, pydantic.BeforeValidator(_sizes)]
_Shapes = Annotated[list[str], _Some, pydantic.BeforeValidator(_listed)]
_Budgets = Annotated[dict[str, _Size], _Some, pydantic.BeforeValidator(_by_target)]


class ToleranceTable(Strict):
    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True)] = ""
    rtol: _Bound | None = None
    atol: _Bound | None = None
    targets: Annotated[list[str], _Some, pydantic.BeforeValidator(_listed)] | None = None

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if self.rtol is None and self.atol is None:
            raise ValueError("give `rtol`, `atol` or both")
        if not self.reason:
            raise ValueError("give the `reason` why the derived tolerance won't do")
        return self


class CaseTable(Strict):
    inputs: Annotated[dict[str, Any] | str, pydantic.BeforeValidator(_undotted)] = {}  # noqa: RUF012
    dims: Annotated[dict[str, _Sizes], pydantic.BeforeValidator(_undotted)] = {}  # noqa: RUF012
    tolerance: Annotated[list[ToleranceTable], pydantic.BeforeValidator(_listed)] = []  # noqa: RUF012
    shape_log: str | None = None
    min_shapes: _Shapes | None = None
    opt_shapes: _Shapes | None = None
    max_shapes: _Shapes | None = None
    max_memcpy: _Budgets | None = None
    max_rebuilds: _Budgets | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _likely_slips(cls, table: Any) -> Any:
        if isinstance(table, dict):
            for key in sorted(table.keys() & ToleranceTable.model_fields.keys()):
                raise ValueError(f"`{key}` goes in `tolerance = {{ ... }}`")
            if not isinstance(table.get("inputs", ""), dict | str):
                raise ValueError("inputs: expected a table of names, or the path of an .npz file")
        return table
