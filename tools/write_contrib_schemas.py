"""Writes the signatures of ONNX Runtime's own operators, from the installed onnxruntime.

ONNX doesn't know these operators, and only a worker may import onnxruntime. The file has the
operators for which epcheck has a kernel. Generated cases depend on it, so it is part of the source.
"""

import json
from typing import Any

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from epcheck.model.contrib_schemas import FILE
from epcheck.model.operators import qualified
from epcheck.oracle.kernels import KERNELS


def signature(schema: Any) -> dict[str, Any]:
    def parameters(formals: Any) -> list[list[str]]:
        return [[formal.name, formal.typeStr, formal.option.name] for formal in formals]

    attributes = sorted(schema.attributes.items())
    return {
        "inputs": parameters(schema.inputs),
        "outputs": parameters(schema.outputs),
        "types": {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints},
        "attributes": [[name, each.type.name, each.required] for name, each in attributes],
    }


def main() -> None:
    lines: dict[str, str] = {}
    for schema in sorted(get_all_operator_schema(), key=lambda schema: schema.since_version):
        name = qualified(schema.name, schema.domain)
        if name in KERNELS and not onnx.defs.has(schema.name, schema.domain):
            lines.setdefault(name, f"{json.dumps(name)}: {json.dumps(signature(schema))}")
    FILE.write_text("{\n" + ",\n".join(sorted(lines.values())) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
