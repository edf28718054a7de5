"""A target's name as people and ONNX Runtime spell it: `CUDAExecutionProvider`, `trt`, `WebGPU`."""

import re
import unicodedata
from collections.abc import Collection

from epcheck.textfiles import unknown_name


def meant(name: str, known: Collection[str]) -> str | None:
    """The one of `known` that it stands for. A name that is there as written always wins."""
    if name in known:
        return name
    alike = [each for each in known if usual_spelling(each) == usual_spelling(name)]
    if usual_spelling(name) in alike:
        return usual_spelling(name)
    return alike[0] if len(alike) == 1 else None


def unknown_target(name: str, known: Collection[str]) -> str:
    return unknown_name("target", name, known, like=usual_spelling(name))


def usual_spelling(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    words = re.split(r"[\s_-]+", re.sub(r"execution[ _-]?provider", " ", folded))
    kept = "-".join(word for word in words if word not in ("", "ep"))
    return re.sub(r"\btrt\b", "tensorrt", kept)
