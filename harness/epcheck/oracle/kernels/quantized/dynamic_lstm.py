"""The kernel for DynamicQuantizeLSTM: an LSTM whose two products quantize their activations.

The input is quantized as one tensor. The hidden state is quantized at each step, in groups of rows
that depend on the number of threads, so all of that rounding counts as the provider's error.
"""

from collections.abc import Callable

import numpy as np

from epcheck.oracle.float_types import Array, magnitude
from epcheck.oracle.kernels import special
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Values
from epcheck.oracle.kernels.quantized.dynamic import DEVIATIONS, near_a_tie, quantize_dynamically

Rounding = Callable[[Array], Array]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_TRIALS = 4


def _dynamic_quantize_lstm(node: Node, *inputs: Array) -> Values:
    return _lstm(node, inputs, _rounded, _rounded)


def _rounded(x: Array) -> Array:
    steps, scale = quantize_dynamically(x)
    return steps * scale


def _errors(node: Node, inputs: Values, outputs: Values, roundoffs: Roundoffs) -> list[Array]:
    """Runs the LSTM a few times with other roundings, and measures how far its outputs move."""
    rng = np.random.default_rng(0)

    def with_ties_flipped(x: Array) -> Array:
        steps, scale = quantize_dynamically(x)
        flips = near_a_tie(x, scale, roundoffs) * np.sign(x - steps * scale)
        return np.asarray((steps + flips) * scale)

    def with_noise(x: Array) -> Array:
        return x + quantize_dynamically(x)[1] * rng.uniform(-0.5, 0.5, x.shape)

    trials = [_lstm(node, inputs, with_ties_flipped, with_noise) for _ in range(_TRIALS)]
    errors = []
    for exact, *others in zip(_lstm(node, inputs, _rounded, _rounded), *trials, strict=True):
        variance = np.mean(np.square(np.array(others) - exact), 0)
        # So few trials may all come close by luck, but not for all the cells of a row.
        variance = np.maximum(variance, variance.mean(-1, keepdims=True))
        in_floats = 16 * roundoffs.factors * (1 + magnitude(exact)) * (exact != 0)
        errors.append(DEVIATIONS * np.sqrt(variance) + in_floats)
    return errors


def _lstm(node: Node, inputs: Values, round_x: Rounding, round_h: Rounding) -> list[Array]:
    """Returns Y, Y_h and Y_c. Each rounding gives what a product sees of its activations."""
    x, w, r, bias, lengths, first_h, first_c, peepholes, w_scale, w_zero, r_scale, r_zero = inputs
    directions = _REVERSED[node.attributes.get("direction", "forward")]
    batch, size = x.shape[1], r.shape[1]
    if lengths is None:
        lengths = np.full(batch, len(x))
    if lengths.min() < 1 or lengths.max() > len(x) or len(w) != len(directions):
        raise ValueError("a length is 0 or too large, or the weights don't match the directions")
    y = np.zeros((len(x), len(directions), batch, size))
    last_h = np.zeros(y.shape[1:]) if first_h is None else first_h.reshape(y.shape[1:]).copy()
    last_c = np.zeros(y.shape[1:]) if first_c is None else first_c.reshape(y.shape[1:]).copy()
    x = round_x(x[: lengths.max()])
    for index, backwards in enumerate(directions):
        from_x = x @ ((w[index].astype(float) - w_zero[index]) * w_scale[index])
        if bias is not None:
            from_x += bias[index].reshape(2, 4 * size).sum(0)
        recurrence = (r[index].astype(float) - r_zero[index]) * r_scale[index]
        peephole = np.zeros(3 * size) if peepholes is None else peepholes[index]
        h, c = last_h[index], last_c[index]
        for step in range(len(x)):
            rows = np.flatnonzero(lengths > step)
            times = lengths[rows] - 1 - step if backwards else step
            gates = from_x[times, rows] + round_h(h)[rows] @ recurrence
            h[rows], c[rows] = _cell(node, index, gates, c[rows], peephole)
            y[times, index, rows] = h[rows]
    return [y, last_h, last_c]


def _cell(
    node: Node, direction: int, gates: Array, c: Array, peephole: Array
) -> tuple[Array, Array]:
    """The next hidden state and cell state, from the inputs of the four gates."""
    names = node.attributes.get("activations", [b"sigmoid", b"tanh", b"tanh"] * 2)
    f, g, h = (_ACTIVATIONS[name.decode().lower()] for name in names[3 * direction :][:3])
    limit = node.attributes.get("clip", np.inf)

    def clipped(x: Array) -> Array:
        return np.asarray(np.clip(x, -limit, limit))

    to_input, to_output, to_forget, to_cell = np.split(gates, 4, 1)
    input_peephole, output_peephole, forget_peephole = np.split(peephole, 3)
    input_gate = f(clipped(to_input + input_peephole * c))
    if node.attributes.get("input_forget"):
        forget_gate = 1 - input_gate
    else:
        forget_gate = f(clipped(to_forget + forget_peephole * c))
    c = forget_gate * c + input_gate * g(clipped(to_cell))
    return f(clipped(to_output + output_peephole * c)) * h(clipped(c)), c


KERNELS = {
    "DynamicQuantizeLSTM": Kernel(
        _dynamic_quantize_lstm,
        "activations clip direction hidden_size input_forget",
        errors=_errors,
    )
}
