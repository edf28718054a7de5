"""Seeded graphs with CPU islands, shape arithmetic, shared weights and nested control flow."""

import random

HEADER = """<ir_version: 9, opset_import: ["": 17],
    metadata_props: ["epcheck.inputs sizes": "values 1 -4", "epcheck.inputs trips": "values 2"]>"""
TENSOR = "float[N,4]"
ON_CPU = ["Hardmax({})", "Hardmax<axis = 0>({})", "Mean({}, {})", "Mean({}, {}, {})"]
ON_DEVICE = ["Relu({})", "Neg({})", "Tanh({})", "Add({}, {})", "Mul({}, {})", "Sub({}, {})"]
MOST_DEPTH = 3


def random_graph(seed):
    return _Writer(seed).model()


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.named = self.random.random() < 0.3
        self.count = 0
        self.nodes = 0

    def model(self):
        body, made = self.block(["x", "u"], 0, self.random.randint(3, 9))
        outputs = dict.fromkeys([made[-1], self.random.choice(made)])
        return f"""{HEADER} g ({TENSOR} x, {TENSOR} u, bool go, int64 trips, float[2] sizes)
            => ({", ".join(f"{TENSOR} {name}" for name in outputs)})
            <float[4] w = {{1, 2, 3, 4}}, float[4] k = {{5, 6, 7, 8}}, int64[1] first = {{0}}>
            {{ {body} }}"""

    def fresh(self):
        self.count += 1
        return f"t{self.count}"

    def block(self, visible, depth, length):
        lines, made = [], []
        for _ in range(length):
            makers = [self.plain] * 6 + [self.through_shapes] * 2
            if depth < MOST_DEPTH and self.random.random() < 0.6:
                makers += [self.branch, self.loop, self.scan]
            chosen = self.random.choice(makers)
            made.append(self.fresh())
            for line in chosen(made[-1], visible + made[:-1], depth):
                self.nodes += 1
                lines.append(f"[n{self.nodes}] {line}" if self.named else line)
        return "\n".join(lines), made

    def pick(self, visible):
        return self.random.choice(visible[-3:] if self.random.random() < 0.6 else visible)

    def plain(self, out, visible, depth):
        call = self.random.choice(self.random.choice([ON_CPU, ON_DEVICE, ON_DEVICE]))
        others = [self.random.choice([self.pick(visible), "w", "k"]) for _ in range(2)]
        return [f"{out} = {call.format(self.pick(visible), *others)}"]

    def through_shapes(self, out, visible, depth):
        a, b = self.pick(visible), self.pick(visible)
        s, n, f = self.fresh(), self.fresh(), self.fresh()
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
        body, made = self.block(visible, depth + 1, self.random.randint(1, 3))
        return f"{TENSOR} {made[-1]}", body

    def branch(self, out, visible, depth):
        lines, condition = [], "go"
        if self.random.random() < 0.4:
            top, low, condition = self.fresh(), self.fresh(), self.fresh()
            lines = [
                f"{top} = ReduceMax<keepdims = 0>({self.pick(visible)})",
                f"{low} = ReduceMin<keepdims = 0>({self.pick(visible)})",
                f"{condition} = Greater({top}, {low})",
            ]
        # The two branches may use the same names.
        start = self.count
        then = self.subgraph(visible, depth)
        end, self.count = self.count, self.random.choice([start, self.count])
        other = self.subgraph(visible, depth)
        self.count = max(end, self.count)
        branches = "then_branch = a () => ({}) {{ {} }}, else_branch = b () => ({}) {{ {} }}"
        return [*lines, f"{out} = If({condition}) <{branches.format(*then, *other)}>"]

    def loop(self, out, visible, depth):
        i, more, again, last = (self.fresh() for _ in range(4))
        output, body = self.subgraph([*visible, last], depth)
        return [
            f"""{out} = Loop(trips, go, {self.pick(visible)}) <body = step
            (int64 {i}, bool {more}, {TENSOR} {last}) => (bool {again}, {output})
            {{ {again} = Identity({more}) {body} }}>"""
        ]

    def scan(self, out, visible, depth):
        last, row = self.fresh(), self.fresh()
        output, body = self.subgraph([*visible, last], depth)
        return [
            f"""{out} = Scan({self.pick(visible)}, {self.pick(visible)}) <num_scan_inputs = 1,
            body = step ({TENSOR} {last}, float[4] {row}) => ({output}) {{ {body} }}>"""
        ]
