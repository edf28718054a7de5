"""The `supports` key of a target: the operators that its provider must not leave to the CPU."""

import re
from typing import Annotated

import pydantic

from epcheck.records.targets import Support
from epcheck.textfiles import Strict, unknown_name

_ALIASES = {"float32": "float", "float64": "double", "fp32": "float", "fp16": "float16"}
_RANGE = re.compile(r"(\d*)\.\.(\d*)")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Names = Annotated[list[str], pydantic.Field(min_length=1), pydantic.BeforeValidator(_listed)]


class SupportTable(Strict):
    op: _Names
    opsets: tuple[int, int | None] = (0, None)
    dtypes: _Names | None = None

    @pydantic.field_validator("op")
    @classmethod
    def _real_operators(cls, ops: list[str]) -> list[str]:
        """A misspelt one would promise nothing, and so never fail."""
        import onnx.defs

        names = [op.replace("::", ".").removeprefix("ai.onnx.ml.") for op in ops]
        names = [name.removeprefix("ai.onnx.") for name in names]
        for name in names:
            if "." not in name and not any(onnx.defs.has(name, d) for d in ("", "ai.onnx.ml")):
                known = {each.name.lower(): each.name for each in onnx.defs.get_all_schemas()}
                hint = unknown_name("operator", name, known).partition("did you mean '")[2]
                near = f" (did you mean {known[hint[:-2]]!r}?)" if hint else ""
                raise ValueError(
                    f"ONNX has no operator {name!r}{near}; "
                    "another domain's is written as 'com.microsoft.Gelu'"
                )
        return names

    @pydantic.field_validator("opsets", mode="before")
    @classmethod
    def _range(cls, value: object) -> tuple[int, int | None]:
        text = str(value).replace(" ", "")
        found = _RANGE.fullmatch(f"{text}..{text}" if text.isdecimal() else text)
        if not found or (found[2] and int(found[1] or 0) > int(found[2])):
            raise ValueError('expected an opset or a range, as in 17, "13..21" or "13.."')
        return int(found[1] or 0), int(found[2]) if found[2] else None

    @pydantic.field_validator("dtypes")
    @classmethod
    def _real_types(cls, dtypes: list[str]) -> list[str]:
        import onnx

        known = [name.lower() for name in onnx.TensorProto.DataType.keys()[1:]]
        names = [_ALIASES.get(name.lower(), name.lower()) for name in dtypes]
        for name in (name for name in names if name not in known):
            raise ValueError(unknown_name("dtype", name, [*known, *_ALIASES]))
        return names

    def declared(self) -> list[Support]:
        return [Support(op, *self.opsets, tuple(self.dtypes or ())) for op in self.op]


def _as_table(value: object) -> object:
    return {"op": value} if isinstance(value, str) else value


Supports = list[Annotated[SupportTable, pydantic.BeforeValidator(_as_table)]]
