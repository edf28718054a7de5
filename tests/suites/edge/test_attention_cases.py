"""The generated attention cases are valid, hold what their labels say, and show real defects."""

import functools

import pytest
from onnx import helper

from epcheck import suites
from epcheck.oracle.kernels.attention import KERNELS
from epcheck.suites import edge
from epcheck.suites.large import attention as large_attention

GQA = "com.microsoft.GroupQueryAttention"


@functools.cache
def specs():
    return {spec.name: spec for spec in edge.plans(0) if spec.subject in KERNELS}
