"""The pydantic schema of the `[cases."NAME"]` tables in the configuration file."""

from typing import Annotated, Any, Self

import pydantic

from epcheck.textfiles import Strict

ANY_TARGET = "*"


def as_list(value: object) -> object:
    """Lets a single value stand for a list of one."""
    return value if isinstance(value, list) else [value]


def dotted_keys(table: object) -> object:
    """Flattens nested tables, because TOML reads the name in `input.1 = 0` as two keys."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, object] = {}
    for key, value in table.items():
        inner = dotted_keys(value)
        if isinstance(inner, dict) and inner:
            flat |= {f"{key}.{rest}": each for rest, each in inner.items()}
        else:
            flat[key] = value
    return flat


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _split_sizes(value: object) -> object:
    return value.split(",") if isinstance(value, str) else as_list(value)  # as --dim has them


def _by_target(value: object) -> object:
    """Lets a single budget stand for a table that gives it to every target."""
    return dotted_keys(value) if isinstance(value, dict) else {ANY_TARGET: value}


_NotBool = pydantic.BeforeValidator(_refuse_bool)
_NonEmpty = pydantic.Field(min_length=1)
_Bound = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False), _NotBool]
_Size = Annotated[int, pydantic.Field(ge=0), _NotBool]
_Sizes = Annotated[list[_Size], _NonEmpty, pydantic.BeforeValidator(_split_sizes)]
_Shapes = Annotated[list[str], _NonEmpty, pydantic.BeforeValidator(as_list)]
_Budgets = Annotated[dict[str, _Size], _NonEmpty, pydantic.BeforeValidator(_by_target)]


class ToleranceTable(Strict):
    """A tolerance that the user sets in place of the derived one, with the reason for it."""

    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True)] = ""
    rtol: _Bound | None = None
    atol: _Bound | None = None
    targets: Annotated[list[str], _NonEmpty, pydantic.BeforeValidator(as_list)] | None = None

    @pydantic.model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.rtol is None and self.atol is None:
            raise ValueError("give `rtol`, `atol` or both")
        if not self.reason:
            raise ValueError("give the `reason` why the derived tolerance won't do")
        return self


class CaseTable(Strict):
    """One `[cases."NAME"]` table, as the user wrote it."""

    inputs: Annotated[dict[str, Any] | str, pydantic.BeforeValidator(dotted_keys)] = {}  # noqa: RUF012
    dims: Annotated[dict[str, _Sizes], pydantic.BeforeValidator(dotted_keys)] = {}  # noqa: RUF012
    tolerance: Annotated[list[ToleranceTable], pydantic.BeforeValidator(as_list)] = []  # noqa: RUF012
    shape_log: str | None = None
    min_shapes: _Shapes | None = None
    opt_shapes: _Shapes | None = None
    max_shapes: _Shapes | None = None
    max_memcpy: _Budgets | None = None
    max_rebuilds: _Budgets | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_common_mistakes(cls, table: Any) -> Any:
        if isinstance(table, dict):
            if misplaced := table.keys() & ToleranceTable.model_fields.keys():
                raise ValueError(f"`{min(misplaced)}` goes in `tolerance = {{ ... }}`")
            if not isinstance(table.get("inputs", ""), dict | str):
                raise ValueError("inputs: expected a table of names, or an .npz or .json file")
        return table
