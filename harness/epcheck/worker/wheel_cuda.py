"""Tells which CUDA the worker's onnxruntime was built for, without loading a provider."""

from __future__ import annotations

import onnxruntime as ort


def major_version() -> int | None:
    """The major version of that CUDA. None for a build without CUDA, or one that doesn't say."""
    version = getattr(ort, "cuda_version", None)
    return int(version.partition(".")[0]) if version else None
