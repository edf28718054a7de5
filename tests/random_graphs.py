"""Seeded graphs with CPU islands, shape arithmetic, shared weights and nested control flow."""

import random

HEADER = """<ir_version: 9, opset_import: ["": 17],
    metadata_props: ["epcheck.inputs sizes": "values 1 -4", "epcheck.inputs trips": "values 2"]>"""
TENSOR = "float[N,4]"
ON_CPU = ["Hardmax({})", "Hardmax<axis = 0>({})", "Mean({}, {})", "Mean({}, {}, {})"]
ON_DEVICE = ["Relu({})", "Neg({})", "Tanh({})", "Add({}, {})", "Mul({}, {})", "Sub({}, {})"]
MAX_DEPTH = 3


def random_graph(seed):
    """The model for a seed, in ONNX's text format."""
    return _GraphWriter(seed).model()


class _GraphWriter:
    """Writes one random model.

    Each method that takes `out` returns the lines that compute that tensor from `visible` ones.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names_nodes = self.random.random() < 0.3
        self.tensor_count = 0
        self.node_count = 0

    def model(self):
        body, written = self.block(["x", "u"], 0, self.random.randint(3, 9))
        outputs = dict.fromkeys([written[-1], self.random.choice(written)])
        return f"""{HEADER} g ({TENSOR} x, {TENSOR} u, bool go, int64 trips, float[2] sizes)
            => ({", ".join(f"{TENSOR} {name}" for name in outputs)})
            <float[4] w = {{1, 2, 3, 4}}, float[4] k = {{5, 6, 7, 8}}, int64[1] first = {{0}}>
            {{ {body} }}"""

    def new_name(self):
        self.tensor_count += 1
        return f"t{self.tensor_count}"

    def block(self, visible, depth, length):
        """Returns the text of `length` random computations, and the tensors that they write."""
        lines, written = [], []
        for _ in range(length):
            writers = [self.one_node] * 6 + [self.shape_arithmetic] * 2
            if depth < MAX_DEPTH and self.random.random() < 0.6:
                writers += [self.branch, self.loop, self.scan]
            chosen = self.random.choice(writers)
            written.append(self.new_name())
            for line in chosen(written[-1], visible + written[:-1], depth):
                self.node_count += 1
                lines.append(f"[n{self.node_count}] {line}" if self.names_nodes else line)
        return "\n".join(lines), written

    def pick(self, visible):
        """Chooses a tensor to read, most often a recent one."""
        return self.random.choice(visible[-3:] if self.random.random() < 0.6 else visible)

    def one_node(self, out, visible, depth):
        call = self.random.choice(self.random.choice([ON_CPU, ON_DEVICE, ON_DEVICE]))
        others = [self.random.choice([self.pick(visible), "w", "k"]) for _ in range(2)]
        return [f"{out} = {call.format(self.pick(visible), *others)}"]

    def shape_arithmetic(self, out, visible, depth):
        """Computes with a shape, which ONNX Runtime keeps on the host."""
        a, b = self.pick(visible), self.pick(visible)
        s, n, f = self.new_name(), self.new_name(), self.new_name()
        shape = f"{s} = Shape({a})"
        batch_size = [f"{n} = Gather({s}, first)", f"{f} = Cast<to = 1>({n})"]
        return self.random.choice(
            [
                [shape, f"{out} = Expand({b}, {s})"],
                [shape, *batch_size, f"{out} = Div({b}, {f})"],
                [shape, f"{n} = Abs({s})", f"{out} = Reshape({b}, {n})"],
                [f"{f} = Neg(sizes)", f"{s} = Cast<to = 7>({f})", f"{out} = Reshape({b}, {s})"],
            ]
        )

    def subgraph(self, visible, depth):
        """Returns the declaration of a subgraph's output, and the text of its nodes."""
        body, written = self.block(visible, depth + 1, self.random.randint(1, 3))
        return f"{TENSOR} {written[-1]}", body

    def branch(self, out, visible, depth):
        lines, condition = [], "go"
        if self.random.random() < 0.4:
            top, low, condition = self.new_name(), self.new_name(), self.new_name()
            lines = [
                f"{top} = ReduceMax<keepdims = 0>({self.pick(visible)})",
                f"{low} = ReduceMin<keepdims = 0>({self.pick(visible)})",
                f"{condition} = Greater({top}, {low})",
            ]
        # The two branches may use the same names.
        start = self.tensor_count
        then = self.subgraph(visible, depth)
        end, self.tensor_count = self.tensor_count, self.random.choice([start, self.tensor_count])
        otherwise = self.subgraph(visible, depth)
        self.tensor_count = max(end, self.tensor_count)
        branches = "then_branch = a () => ({}) {{ {} }}, else_branch = b () => ({}) {{ {} }}"
        return [*lines, f"{out} = If({condition}) <{branches.format(*then, *otherwise)}>"]

    def loop(self, out, visible, depth):
        i, more, again, last = (self.new_name() for _ in range(4))
        output, body = self.subgraph([*visible, last], depth)
        return [
            f"""{out} = Loop(trips, go, {self.pick(visible)}) <body = step
            (int64 {i}, bool {more}, {TENSOR} {last}) => (bool {again}, {output})
            {{ {again} = Identity({more}) {body} }}>"""
        ]

    def scan(self, out, visible, depth):
        last, row = self.new_name(), self.new_name()
        output, body = self.subgraph([*visible, last], depth)
        return [
            f"""{out} = Scan({self.pick(visible)}, {self.pick(visible)}) <num_scan_inputs = 1,
            body = step ({TENSOR} {last}, float[4] {row}) => ({output}) {{ {body} }}>"""
        ]
