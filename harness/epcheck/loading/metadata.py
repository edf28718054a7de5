"""Reads the `epcheck.*` entries of a model's `metadata_props`: input values, weights and sizes."""

import math
from collections.abc import Collection

import onnx

from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.model.dims import parse_dims
from epcheck.model.domains import Domain, Fixed, Mask, Normal, Uniform

WEIGHTS = "epcheck.weights"
INPUTS = "epcheck.inputs"
DIMS = "epcheck.dims"


def declared_domains(proto: onnx.ModelProto, key: str, known: Collection[str]) -> dict[str, Domain]:
    """Reads entries such as `"epcheck.weights w1 w2": "normal 0 0.25"`, by input name."""
    domains = {}
    for entry in proto.metadata_props:
        word, _, names = entry.key.partition(" ")
        if word != key:
            continue
        with blaming(f"metadata {entry.key!r}"):
            if not names.strip():
                raise InputError("the key must go on with the names of graph inputs")
            for name in names.split():
                if name not in known:
                    raise InputError(f"the graph has no input {name!r}")
                domains[name] = _parse_domain(entry.value)
    return domains


def declared_dims(proto: onnx.ModelProto, known: Collection[str]) -> dict[str, tuple[int, ...]]:
    """Reads the default sizes of dimensions, as in `"epcheck.dims": "N=2,2,4,1; T=8"`."""
    values = [entry.value for entry in proto.metadata_props if entry.key == DIMS]
    with blaming(f"metadata {DIMS!r}"):
        dims = parse_dims([spec for value in values for spec in value.split(";") if spec.strip()])
        for name in dims:
            if name not in known:
                raise InputError(f"no input has a dimension {name!r}")
    return dims


def refuse_unknown_keys(proto: onnx.ModelProto) -> None:
    """Refuses a misspelt `epcheck.*` key, which would otherwise be ignored."""
    for entry in proto.metadata_props:
        is_known = entry.key == DIMS or entry.key.split(" ")[0] in (WEIGHTS, INPUTS)
        if not is_known and entry.key.strip().lower().startswith("epcheck."):
            raise InputError(f"metadata {entry.key!r}: expected {WEIGHTS}, {INPUTS} or {DIMS}")


def _parse_domain(text: str) -> Domain:
    kind, *words = text.lower().split() or [""]
    try:
        numbers = [int(word) if word.lstrip("-").isdecimal() else float(word) for word in words]
    except ValueError:
        numbers = [math.nan]
    if all(map(math.isfinite, numbers)):
        match kind, numbers:
            case "normal", [mean, deviation] if deviation >= 0:
                return Normal(mean, deviation)
            case "uniform", [low, high] if low <= high:
                return Uniform(low, high)
            case "values", [_, *_]:
                return Fixed(tuple(numbers))
            case "mask", []:
                return Mask()
    raise InputError(
        f"{text!r} is not 'normal MEAN DEVIATION', 'uniform LOW HIGH', 'values V...' or 'mask'"
    )
