"""Kernels for RNN, GRU and LSTM, by the equations in their specifications.

They have no rounding model of their own. Perturbed inputs show how a recurrence magnifies errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.kernel import Kernel, Node, Values
from epcheck.oracle.kernels.standard.activations import Activation, activation

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True)
class Direction:
    """The recurrent weights and the activations of one direction."""

    weights: Array
    bias: Array
    peepholes: Array
    activations: Sequence[Activation]


Cell = Callable[[Node, Direction, Array, Array, Array], tuple[Array, Array]]
"""One time step: from the input's share of the gates and the two states, the next two states."""


def _rnn_cell(node: Node, way: Direction, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
    return way.activations[0](x + h @ way.weights.T + way.bias), c


def _gru_cell(node: Node, way: Direction, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
    (f, g), gates = way.activations, 2 * h.shape[1]
    update, reset = np.split(f(x[:, :gates] + h @ way.weights[:gates].T + way.bias[:gates]), 2, 1)
    weights, bias = way.weights[gates:], way.bias[gates:]
    if node.attributes.get("linear_before_reset"):
        recurrence = reset * (h @ weights.T + bias)
    else:
        recurrence = (reset * h) @ weights.T + bias
    return (1 - update) * g(x[:, gates:] + recurrence) + update * h, c


def _lstm_cell(node: Node, way: Direction, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
    gate, of_candidate, of_cell = way.activations
    entry, output, forget, candidate = np.split(x + h @ way.weights.T + way.bias, 4, 1)
    entry_peephole, output_peephole, forget_peephole = np.split(way.peepholes, 3)
    entry = gate(entry + entry_peephole * c)
    forget = (
        1 - entry if node.attributes.get("input_forget") else gate(forget + forget_peephole * c)
    )
    c = forget * c + entry * of_candidate(candidate)
    return gate(output + output_peephole * c) * of_cell(c), c


_CELLS: dict[str, tuple[Cell, list[bytes]]] = {
    "RNN": (_rnn_cell, [b"Tanh"]),
    "GRU": (_gru_cell, [b"Sigmoid", b"Tanh"]),
    "LSTM": (_lstm_cell, [b"Sigmoid", b"Tanh", b"Tanh"]),
}
"""Each operator's cell, and its default activations."""


def _activations(node: Node, directions: int) -> list[list[Activation]]:
    """The activations of each direction, which clip their inputs if the node says so."""
    attributes, defaults = node.attributes, _CELLS[node.name][1]
    alphas, betas = (iter(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    limit = attributes.get("clip", np.inf)

    def clipping(name: bytes) -> Activation:
        function = activation(name.decode(), alphas, betas)
        return lambda x: function(np.clip(x, -limit, limit))

    functions = iter(map(clipping, attributes.get("activations") or defaults * directions))
    return [[next(functions) for _ in defaults] for _ in range(directions)]


def _recur(
    node: Node,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
) -> Values:
    """Returns Y, Y_h and Y_c. As in ONNX Runtime, they are zero where a sequence has no step."""
    batch_first, size = node.attributes.get("layout"), r.shape[2]
    backwards = _BACKWARDS[node.attributes.get("direction", "forward")]
    if len(w) != len(backwards) or node.attributes.get("hidden_size", size) != size:
        raise ValueError("the weights don't fit the attributes")

    def in_layout(array: Array) -> Array:
        return array.swapaxes(0, 1) if batch_first else array

    x = in_layout(x)
    steps, batch = x.shape[:2]
    lengths = np.full(batch, steps) if lengths is None else lengths.reshape(batch)
    if ((lengths < 0) | (lengths > steps)).any():
        raise ValueError("a sequence's length is out of range")
    bias = np.zeros((len(w), 2 * w.shape[1])) if bias is None else bias
    peepholes = np.zeros((len(w), 3 * size)) if peepholes is None else peepholes
    hidden, cells = (
        np.zeros((len(w), batch, size)) if state is None else in_layout(state).copy()
        for state in (initial_h, initial_c)
    )
    y = np.zeros((steps, len(w), batch, size))
    for index, activations in enumerate(_activations(node, len(w))):
        input_bias, recurrent_bias = np.split(bias[index], 2)
        way = Direction(r[index], recurrent_bias, peepholes[index], activations)
        projected = np.tensordot(x, w[index], (2, 1)) + input_bias
        h, c = hidden[index], cells[index]
        for step in reversed(range(steps)) if backwards[index] else range(steps):
            rows = step < lengths
            h[rows], c[rows] = _CELLS[node.name][0](
                node, way, projected[step, rows], h[rows], c[rows]
            )
            y[step, index, rows] = h[rows]
    hidden[:, lengths == 0] = cells[:, lengths == 0] = 0
    return y.transpose(2, 0, 1, 3) if batch_first else y, in_layout(hidden), in_layout(cells)


_SHARED = """activation_alpha activation_beta activations clip direction hidden_size layout
    output_sequence"""

KERNELS = {
    "RNN": Kernel(_recur, _SHARED),
    "GRU": Kernel(_recur, f"{_SHARED} linear_before_reset"),
    "LSTM": Kernel(_recur, f"{_SHARED} input_forget"),
}
