"""The `session_options` key of a target: ONNX Runtime's session configuration entries."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import pydantic

_TAKEN = {
    "session.record_ep_graph_assignment_info": "epcheck needs it to see where nodes run",
    "session.disable_cpu_ep_fallback": "declare `supports` to make a fallback a failure",
    "ep.context_file_path": "epcheck gives each session a file of its own",
}


def _flat(table: object) -> object:
    """To TOML, an unquoted `ep.context_enable` is a table in a table."""
    return dict(_pairs(table, "")) if isinstance(table, Mapping) else table


def _pairs(table: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _pairs(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):  # ONNX Runtime's switches know only 1 and 0
            yield prefix + key, str(int(value) if isinstance(value, bool) else value)
        else:
            yield prefix + key, value


def _usable(entries: dict[str, str]) -> dict[str, str]:
    for key in entries:
        if key in _TAKEN:
            raise ValueError(f"leave out {key}: {_TAKEN[key]}")
        if "." not in key:  # such as intra_op_num_threads, which would be ignored
            raise ValueError(f"{key!r} is no configuration entry, such as ep.context_enable")
    return entries


SessionOptions = Annotated[
    dict[str, str], pydantic.BeforeValidator(_flat), pydantic.AfterValidator(_usable)
]
