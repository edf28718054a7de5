"""Recipes for complex products, Fourier transforms and dynamic time warping.

`recipes/__init__.py` explains the notation.
"""

import numpy as np

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes.contrib.operands import microsoft
from epcheck.suites.builder.recipes.registry import Call, recipe
from epcheck.suites.builder.values import Array, RandomOperand


@recipe(microsoft("ComplexMul ComplexMulConj"), "finite_only")
def complex_product(d: NodeChoices) -> Call:
    """Two tensors of complex numbers, which have one shape."""
    shape = (*d.shape(1, 4), 2)
    return Call(RandomOperand(shape), RandomOperand(shape, ordinary=True))


def _signal_length(d: NodeChoices) -> int:
    """Chooses an even length. In float16, cuFFT takes only powers of two."""
    return d.pick("length", (8, 32, 4) if d.dtype == "float16" else (8, 6, 400, 34, 512))


@recipe(microsoft("Rfft"), "finite_only", scalable=False)
def real_transform(d: NodeChoices) -> Call:
    """A batch of real signals of one or two axes."""
    signal = (*d.pick("leading axes", ((), (), (4,))), _signal_length(d))
    shape = (d.small_size("batch"), *signal)
    return Call(RandomOperand(shape), signal_ndim=len(signal), output_ranks={0: len(shape) + 1})


def _of_real_signals(spectra: Array) -> Array:
    """Makes the lowest and the highest frequency real."""
    spectra = np.array(spectra)
    spectra[..., [0, -1], 1] = 0
    return spectra


@recipe(microsoft("Irfft"), "finite_only", scalable=False)
def inverse_transform(d: NodeChoices) -> Call:
    """The spectra of a batch of real signals."""
    shape = (d.small_size("batch"), _signal_length(d) // 2 + 1, 2)
    return Call(RandomOperand(shape, _of_real_signals), signal_ndim=1, output_ranks={0: 2})


@recipe(microsoft("DynamicTimeWarping"), "movement", scalable=False)
def time_warping(d: NodeChoices) -> Call:
    """A matrix of ordinary costs, among whose paths a tie is unlikely."""
    shape = (*d.pick("batch", ((), (1,))), d.small_size("rows"), 3 * d.small_size("columns"))
    return Call(RandomOperand(shape, ordinary=True), output_ranks={0: 2})
