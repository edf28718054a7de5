"""Core suite: a provider's sessions stay right while schemas change in the onnx package.

ONNX Runtime has its own copy of the schemas, so the Python package's registry must not affect it.
"""

import contextlib
import importlib.util
import sys
import threading
from unittest import SkipTest

import numpy as np
import pytest

import epcheck

OPERATORS = ("MatMul", "Relu", "Sub")
MODEL = """
    <ir_version: 9, opset_import: ["": 17]>
    g (float[4,8] x, float[8,8] w) => (float[4,8] y) { a = MatMul(x, w) b = Relu(a) y = Sub(b, x) }
"""


class SchemaSwapper:
    """Changes onnx's schema registry under one lock, since onnx's own races have other cases."""

    def __init__(self):
        if importlib.util.find_spec("onnx") is None:
            raise SkipTest(f"the target's interpreter has no onnx; install it for {sys.executable}")
        self.defs = importlib.import_module("onnx.defs")
        self.lock = threading.Lock()
        built_in = [s for s in self.defs.get_all_schemas_with_history() if s.name in OPERATORS]
        replacements = [self.defs.OpSchema(s.name, s.domain, s.since_version) for s in built_in]
        self.states = {"missing": [], "replaced": replacements, "in place": built_in}

    def swap(self, old, new):
        """Deregisters the `old` schemas and registers the `new` ones."""
        with self.lock:
            for schema in old:
                self.defs.deregister_schema(schema.name, schema.since_version, schema.domain)
            for schema in new:
                self.defs.register_schema(schema)

    @contextlib.contextmanager
    def with_the_operators(self, state):
        """Makes the model's operators `missing`, `replaced` or `in place` for the block."""
        self.swap(self.states["in place"], self.states[state])
        yield
        self.swap(self.states[state], self.states["in place"])

    def churn_other_schemas(self, until):
        """Registers and deregisters schemas of another domain, until the event is set."""
        others = [self.defs.OpSchema(name, "epcheck.test", 1) for name in OPERATORS]
        while not until.wait(0.0001):
            self.swap([], others)
            self.swap(others, [])


def create_and_run(seed, path):
    """Creates a session in one state of its operators' schemas, and runs it in every state.

    Returns a description of the first wrong result, or None.
    """
    registry, done, random = SchemaSwapper(), threading.Event(), np.random.default_rng(seed)
    at_creation = list(registry.states)[seed % len(registry.states)]

    def use_a_session():
        try:
            with registry.with_the_operators(at_creation):
                session = epcheck.open_session(path)
            for state in [*registry.states] * 4:
                # Small whole numbers have one right answer in every precision.
                x, w = (random.integers(-3, 4, (rows, 8)).astype(np.float32) for rows in (4, 8))
                with registry.with_the_operators(state):
                    (y,) = session.run(None, {"x": x, "w": w})
                if not np.array_equal(y, np.maximum(x @ w, 0) - x):
                    return f"a wrong result with the schemas {state} ({at_creation} at creation)"
            return None
        finally:
            done.set()

    return epcheck.together(use_a_session, lambda: registry.churn_other_schemas(done))[0]


# A dry driver computes no real numbers, and itself relies on onnx's schemas.
@pytest.mark.ep(check="schemas", needs="real_numbers")
def test_results_stay_right_while_schemas_come_and_go(target, model):
    # Each attempt may build an engine, so it has the run's own time limit.
    target.throwaway.race(create_and_run, model(MODEL).path, attempts=3, limit=None)
