"""Small graphs on which a real provider, or ONNX Runtime itself, is wrong."""

import random

import numpy as np

TRANSPOSED_MATVEC = """
    g (float[3,3] a, float[3] v) => (float[3] y) { t = Transpose<perm=[1,0]>(a) y = MatMul(t, v) }
"""
"""The optimizer fuses these two nodes wrongly for the CPU provider."""

RELU_CLIP = """
    g (double[3] x) => (double[3] y) <double lo = {-2}, double hi = {4}> {
      n = Neg(x) r = Relu(n) c = Clip(r, lo, hi) y = Abs(c) }
"""
"""The rewrite rule FuseReluClip throws on this graph."""

CAST_CHAIN = "g (float[3] x) => (bool[3] y) { t = Cast<to=6>(x) y = Cast<to=9>(t) }"
CAST_CHAIN_DATA = ({"x": np.float32([0.5, 0, 2])}, {"y": np.array([False, False, True])})
"""The OpenVINO wheel's own CPU provider skips the first Cast."""

SWAPPED_NORM = """
    g (float[1,2,3] x) => (float[1,2,3] y)
    <float p = {2}, float eps = {1e-05}, float[3] g = {1,2,3}, float[3] o = {1,1,1}> {
      m = ReduceMean<axes=[-1]>(x) c = Sub(m, x) q = Pow(c, p) v = ReduceMean<axes=[-1]>(q)
      e = Add(v, eps) s = Sqrt(e) n = Div(c, s) u = Mul(n, g) y = Add(u, o) }
"""
"""The optimizer fuses this norm with the wrong sign. Unfused, it crashes OpenVINO."""

EMPTY_MATMUL = """
    g (float[2,K] a, float[K,4] b, float[2,4] c) => (float[2,4] y) {
      d = Tanh(c) m = MatMul(a, b) s = Mul(m, d) y = Neg(s) }
"""
"""With K=0 this graph crashes WebGPU."""

TWO_EPSILONS = """
    g (bool c, float[1,1,4] x) => (float[1,1,4] y) <float[1] g = {1}, float[1] o = {0}> {
      y = If(c) <
        then_branch = t () => (float[1,1,4] a) { a = InstanceNormalization<epsilon=1e-5>(x, g, o) },
        else_branch = e () => (float[1,1,4] b) { b = InstanceNormalization<epsilon=0.5>(x, g, o) }>
    }
"""
"""WebGPU keeps the epsilon of the branch that ran first."""


def buried_matvec(index, nodes=100):
    """A chain of nodes with `TRANSPOSED_MATVEC` at `index`. The rest pass its error on undamped."""
    rng, lines, last = random.Random(index), [], "x"
    while len(lines) < nodes:
        if len(lines) == index:
            lines += [f"t = Transpose<perm=[1,0]>({last})", "u = Identity(t)", "p = MatMul(u, v)"]
            step = f"Add({last}, p)"
        else:
            step = rng.choice(["Neg({})", "Add({}, x)", "Mul({}, k)", "MatMul({}, turn)"])
        name = "y" if len(lines) == nodes - 1 else f"h{len(lines)}"
        lines.append(f"{name} = {step.format(last)}")
        last = name
    weights = "<float k = {1.01}, float[3,3] turn = {0.6,0.8,0, -0.8,0.6,0, 0,0,1}>"
    return f"g (float[3,3] x, float[3] v) => (float[3,3] y) {weights} {{ {' '.join(lines)} }}"
