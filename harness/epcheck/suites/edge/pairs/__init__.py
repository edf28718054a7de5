"""The edge suite's `pairs` family: a node and its reader, which a provider may fuse by itself.

A case such as `pairs/MatMul-18-float32-Relu` holds many independent copies of one pair. Some may be
fused. The others have settings that a fused kernel lacks, or a result or weights that another node
needs too. ONNX Runtime's basic optimizers, which run first, leave those to the provider.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from epcheck.suites.builder.case_spec import CaseSpec
from epcheck.suites.builder.graph import GraphBuilder
from epcheck.suites.builder.schemas import USUAL_OPSET
from epcheck.suites.edge.pairs import forms
from epcheck.suites.edge.patterns import graph_of
from epcheck.suites.edge.patterns.expression import Term, fed

_NORMS = "LayerNormalization InstanceNormalization BatchNormalization"
_GELUS = "com.microsoft.Gelu com.microsoft.FastGelu"
_WINDOWS = "Conv MaxPool AveragePool"
_EPILOGUES = (
    ("Conv Gemm MatMul", f"Add Sub Mul Div Relu Clip LeakyRelu Sigmoid Tanh {_GELUS}"),
    ("Conv Gemm MatMul", "QuantizeLinear BatchNormalization Softmax Transpose"),
    ("Conv", "HardSigmoid HardSwish PRelu MaxPool"),
    ("ConvTranspose", "Add Relu BatchNormalization"),
    ("com.microsoft.MatMulNBits", "Add Mul Relu"),
    ("Add", f"Add Mul Relu Clip Sigmoid {_GELUS} QuantizeLinear Softmax LayerNormalization"),
    ("Mul", "Add Mul Relu Sigmoid QuantizeLinear Softmax ReduceSum"),
    (_NORMS, "Add Mul Relu"),
    ("LayerNormalization", "QuantizeLinear MatMul"),
    ("Relu Clip", "QuantizeLinear Relu Clip MaxPool"),
    ("Relu Sigmoid", "Add Mul"),
    ("LeakyRelu Sigmoid", "QuantizeLinear"),
    ("MaxPool AveragePool", "Relu"),
    ("Softmax", "MatMul Log"),
    ("MatMul", "MatMul"),
    ("Conv", "Conv"),
)
"""Producers, and the consumers that may become part of their kernels."""
_PROLOGUES = (
    ("Transpose", "MatMul Conv Add Softmax LayerNormalization Reshape"),
    ("Transpose Reshape Mul DequantizeLinear", "Gemm"),
    ("Reshape", "MatMul Add Softmax Transpose"),
    ("Pad", f"{_WINDOWS} Pad"),
    ("Mul Add", "MatMul Conv"),
    ("Div", "MatMul Softmax"),
    ("DequantizeLinear", "MatMul Conv Add Relu MaxPool Transpose Gather QuantizeLinear"),
)
"""Producers, and the consumers that they may be folded into."""
_IN_FLOAT16 = (
    ("Conv Gemm MatMul Add", "Add Relu"),
    ("Transpose Mul", "MatMul"),
    ("Add", "LayerNormalization Softmax"),
    ("Pad", "Conv"),
)


def case_specs(seed: int) -> Iterator[CaseSpec]:
    """Yields a case for each pair in float32, and for the commonest in float16."""
    for dtype, table in ("float32", _EPILOGUES + _PROLOGUES), ("float16", _IN_FLOAT16):
        for producer, consumer in _pairs(table):
            name = f"pairs/{producer}-{USUAL_OPSET}-{dtype}-{consumer}"
            build = functools.partial(_build, producer, consumer, dtype, f"{seed}/{name}")
            yield CaseSpec(name, build)


def _pairs(table: tuple[tuple[str, str], ...]) -> Iterator[tuple[str, str]]:
    for producers, consumers in table:
        yield from itertools.product(producers.split(), consumers.split())


def _build(producer: str, consumer: str, dtype: str, seed: str) -> GraphBuilder:
    shape = forms.MATRIX if "Gemm" in (producer, consumer) else forms.IMAGE
    readers = forms.consumers(consumer, shape)
    sources = range(len(forms.producers(producer, shape)))

    def source(index: int) -> Term:
        """New terms for each copy, since the copies share nothing."""
        return forms.producers(producer, shape)[index]

    if (producer, consumer) in _pairs(_PROLOGUES):
        results = [read(source(index)) for index in sources for read in readers]
    else:  # the consumer's settings matter most, so the producer's take turns
        count = max(len(sources), len(readers))
        results = [readers[i % len(readers)](source(i % len(sources))) for i in range(count)]

    output, shared, weighted = source(0), source(0), source(0)
    results += [readers[0](output), output]
    results += [readers[0](shared), shared + fed(*shape)]
    if any(operand and operand.op == "weight" for operand in weighted.operands[1:]):
        # Folding the consumer into these weights would change the other node's result.
        other = replace(weighted, operands=[source(0).operands[0], *weighted.operands[1:]])
        results += [readers[0](weighted), other]
    return graph_of(results, dtype, USUAL_OPSET, seed)
