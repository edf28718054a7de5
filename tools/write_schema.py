"""Writes the shipped JSON Schema of results.json from the records. A test holds it to them."""

import json
from pathlib import Path
from typing import Any

import pydantic

from epcheck.records.results import FORMAT, Results

FILE = Path(__file__).resolve().parent.parent / "harness/epcheck/results.schema.json"

_COUNT = {"type": "integer", "minimum": 0}
_SECONDS = {"type": "number", "minimum": 0}
_METRICS = {
    "memcpy": dict.fromkeys(("to_host", "from_host"), _COUNT | {"type": ["integer", "null"]}),
    "rebuilds": {
        "builds": {"type": ["array", "null"], "items": _COUNT},
        "build_seconds": {"type": ["array", "null"], "items": _SECONDS},
    },
    "latency": {"median_seconds": {"type": ["object", "null"], "additionalProperties": _SECONDS}},
}


def schema() -> dict[str, Any]:
    # Only a type that has no configuration of its own takes one, and hands it on.
    config = pydantic.ConfigDict(use_attribute_docstrings=True)
    parts = pydantic.TypeAdapter(list[Results], config=config).json_schema()["$defs"]
    for part in parts.values():
        for field in part["properties"].values():
            field.pop("title", None)
    whole = parts.pop("Results")
    whole["properties"]["format"] = {"const": FORMAT}
    del parts["TargetInfo"]["required"]
    parts["Result"]["allOf"] = [
        {
            "if": {"properties": {"check": {"const": check}}},
            "then": {"properties": {"metrics": {"properties": metrics}}},
        }
        for check, metrics in _METRICS.items()
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **whole,
        "title": "epcheck's results.json",
        "description": "Later releases may add keys to this format.",
        "$defs": parts,
    }


def text() -> str:
    return json.dumps(schema(), indent=1) + "\n"


if __name__ == "__main__":
    FILE.write_text(text(), encoding="utf-8")
