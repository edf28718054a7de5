"""The schema of the `[run]` table, which holds the options of `epcheck run`.

Its keys are made from `OPTIONS`, so a new option is a new key.
"""

from typing import Annotated, Any

import pydantic

from epcheck.config.case_tables import CaseTable, as_list
from epcheck.options import OPTIONS
from epcheck.textfiles import Strict

MODEL_KEYS = ("dims", "max_memcpy", "max_rebuilds")
"""The keys that describe the models of `paths`. They act as a first `[cases]` table for those."""
_IN_CASES = 'it belongs to a model, so it goes in a [cases."NAME"] table'
_ONLY_A_FLAG = "it can only be given on the command line"
_ELSEWHERE = {
    **dict.fromkeys(("input", "inputs", "shape_log"), _IN_CASES),
    **dict.fromkeys(("min_shapes", "opt_shapes", "max_shapes"), _IN_CASES),
    **dict.fromkeys(("config", "shard", "original"), _ONLY_A_FLAG),
    "free_threaded_python": "it goes above every table",
}
_PLURAL = ("target", "check", "suite", "format", "dim")

_Text = Annotated[str, pydantic.StringConstraints(min_length=1)]
_Count = Annotated[int, pydantic.Field(ge=0, strict=True)]
_Seconds = Annotated[float, pydantic.Field(ge=0, strict=True)]


def _one_or_more(value: object) -> object:
    if value == []:
        raise ValueError("the list is empty; fill it, or remove the key")
    return as_list(value)


def _workers(value: object) -> object:
    if value != "auto" and not (type(value) is int and value >= 0):
        raise ValueError('expected a number of workers, or "auto"')
    return value


_Texts = Annotated[list[_Text], pydantic.BeforeValidator(_one_or_more)]


def _key(option: str) -> str:
    return option.replace("-", "_") + ("s" if option in _PLURAL else "")


def _type_of(option: dict[str, Any]) -> Any:
    """The type of a key, from its option's keywords for argparse."""
    if option.get("action") == "append":
        return _Texts
    if option.get("action") == "store_const":
        return pydantic.StrictBool
    types = {"N": _Count, "S": _Seconds, "yes|no": pydantic.StrictBool}
    return types.get(option["metavar"], _Text)


_TAKEN = [name for name in OPTIONS if _key(name) not in (*_ELSEWHERE, *MODEL_KEYS)]
OPTION_OF_KEY = {"paths": "path", "workers": "n"} | {_key(name): name for name in _TAKEN}
"""The option that each key stands for, apart from `MODEL_KEYS`."""


class _HandWrittenKeys(Strict):
    """The keys that are not made from `OPTIONS`."""

    paths: _Texts | None = None
    workers: Annotated[int | str, pydantic.BeforeValidator(_workers)] | None = None

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _say_where_a_key_goes(cls, table: Any, validate: Any) -> Any:
        if isinstance(table, dict) and (misplaced := table.keys() & _ELSEWHERE.keys()):
            raise ValueError(f"`{min(misplaced)}`: {_ELSEWHERE[min(misplaced)]}")
        return validate(table)


_FIELDS: dict[str, Any] = {_key(name): (_type_of(OPTIONS[name]) | None, None) for name in _TAKEN}
_FIELDS |= {key: (CaseTable.model_fields[key].rebuild_annotation(), None) for key in MODEL_KEYS}
RunTable: Any = pydantic.create_model("RunTable", __base__=_HandWrittenKeys, **_FIELDS)
