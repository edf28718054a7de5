"""Matches the ways in which people and ONNX Runtime spell a target's name.

For example, `CUDAExecutionProvider` means `cuda`, `trt` means `tensorrt`, and `WebGPU` means
`webgpu`.
"""

import re
import unicodedata
from collections.abc import Collection

from epcheck.textfiles import unknown_name

_OTHER_NAMES = {
    "dml": "directml",
    "core-ml": "coreml",
    "cudaplugin": "cuda-plugin",
    "nvtensorrtrtx": "nv-tensorrt-rtx",
    "tensorrt-rtx": "nv-tensorrt-rtx",
}


def meant(name: str, known: Collection[str]) -> str | None:
    """The known target that `name` refers to, or None if there is none or it is ambiguous.

    An exact match wins, and then the canonical spelling.
    """
    if name in known:
        return name
    canonical = usual_spelling(name)
    matches = [target for target in known if usual_spelling(target) == canonical]
    if canonical in matches:
        return canonical
    return matches[0] if len(matches) == 1 else None


def unknown_target(name: str, known: Collection[str]) -> str:
    """The error message for a name that is no known target, with a suggestion if one is close."""
    return unknown_name("target", name, known, like=usual_spelling(name))


def usual_spelling(name: str) -> str:
    """A name's canonical spelling: lower-case words joined by hyphens.

    "ExecutionProvider" and "EP" are dropped, and "trt" and "dml" are written out.
    """
    folded = unicodedata.normalize("NFKC", name).casefold()
    words = re.split(r"[\s_-]+", re.sub(r"execution[ _-]?provider", " ", folded))
    kept = "-".join(word for word in words if word not in ("", "ep"))
    spelling = re.sub(r"\btrt\b", "tensorrt", kept)
    return _OTHER_NAMES.get(spelling, spelling)
