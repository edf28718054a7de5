"""The schema of a target's `supports` key: operators that it must not leave to the CPU."""

import difflib
import re
from typing import Annotated

import pydantic

from epcheck.config.case_tables import as_list
from epcheck.records.targets import Support
from epcheck.textfiles import Strict, unknown_name

_DTYPE_ALIASES = {"float32": "float", "float64": "double", "fp32": "float", "fp16": "float16"}
_RANGE = re.compile(r"(\d*)\.\.(\d*)")


_Names = Annotated[list[str], pydantic.Field(min_length=1), pydantic.BeforeValidator(as_list)]


class SupportTable(Strict):
    """One entry of `supports`: operators, optionally limited to some opsets and types."""

    op: _Names
    opsets: tuple[int, int | None] = (0, None)
    dtypes: _Names | None = None

    @pydantic.field_validator("op")
    @classmethod
    def _check_operators(cls, ops: list[str]) -> list[str]:
        """Refuses a misspelt operator, which would match no node and so never fail."""
        import onnx.defs

        names = [op.replace("::", ".").removeprefix("ai.onnx.ml.") for op in ops]
        names = [name.removeprefix("ai.onnx.") for name in names]
        for name in names:
            if "." not in name and not any(onnx.defs.has(name, d) for d in ("", "ai.onnx.ml")):
                known = {each.name.lower(): each.name for each in onnx.defs.get_all_schemas()}
                close = difflib.get_close_matches(name.lower(), known, n=1)
                near = f" (did you mean {known[close[0]]!r}?)" if close else ""
                raise ValueError(
                    f"ONNX has no operator {name!r}{near}; "
                    "another domain's is written as 'com.microsoft.Gelu'"
                )
        return names

    @pydantic.field_validator("opsets", mode="before")
    @classmethod
    def _parse_opsets(cls, value: object) -> tuple[int, int | None]:
        text = str(value).replace(" ", "")
        match = _RANGE.fullmatch(f"{text}..{text}" if text.isdecimal() else text)
        if not match or (match[2] and int(match[1] or 0) > int(match[2])):
            raise ValueError('expected an opset or a range, as in 17, "13..21" or "13.."')
        return int(match[1] or 0), int(match[2]) if match[2] else None

    @pydantic.field_validator("dtypes")
    @classmethod
    def _check_dtypes(cls, dtypes: list[str]) -> list[str]:
        import onnx

        known = [name.lower() for name in onnx.TensorProto.DataType.keys()[1:]]
        names = [_DTYPE_ALIASES.get(name.lower(), name.lower()) for name in dtypes]
        for name in names:
            if name not in known:
                raise ValueError(unknown_name("dtype", name, [*known, *_DTYPE_ALIASES]))
        return names

    def declared(self) -> list[Support]:
        """The entry as one record for each operator."""
        return [Support(op, *self.opsets, tuple(self.dtypes or ())) for op in self.op]


def _as_table(value: object) -> object:
    """Lets an operator's name stand for a table with only that `op`."""
    return {"op": value} if isinstance(value, str) else value


Supports = list[Annotated[SupportTable, pydantic.BeforeValidator(_as_table)]]
