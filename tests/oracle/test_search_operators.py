"""Tests the evaluation of GreedySearch and the beam searches against the CPU provider."""

import numpy as np
import pytest

from epcheck.suites.edge.searches import (
    END,
    SEARCHES,
    VOCABULARY,
    int32,
    model_weights,
    search_node,
)
from epcheck.worker.sessions import compile_silently
from support import parse

pytestmark = pytest.mark.slow

WEIGHTS = model_weights(np.random.default_rng(0))


class Search:
    """A search with its inputs, the CPU provider's outputs, and the oracle's answer."""

    def __init__(self, ask, op, settings, *inputs, **changed_weights):
        feeds = {f"x{i}": x for i, x in enumerate(inputs) if x is not None}
        declared, node = search_node(op, settings, *inputs)
        outputs, body = ["y"] if op == "GreedySearch" else ["y", "scores"], f"{{ {node} }}"
        feeds |= WEIGHTS | changed_weights
        self.question = ask(body, declared, **feeds)
        typed = ", ".join(
            f"{'int32' if x.dtype == np.int32 else 'float'}{list(x.shape)} {name}"
            for name, x in feeds.items()
        )
        header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        model = parse(f"{header} g ({typed}) => ({declared}) {body}").SerializeToString()
        self.outputs = dict(zip(outputs, compile_silently(model)(feeds), strict=True))

    def verdict(self, **changed):
        return self.question.verdict(provider="CPUExecutionProvider", **self.outputs | changed)

    def status_with_another_token(self):
        y = self.outputs["y"].copy()
        y[..., 3] = (y[..., 3] + 1) % VOCABULARY
        return self.verdict(y=y).status


@pytest.mark.parametrize("name", SEARCHES)
def test_the_cpu_provider_passes_and_another_token_fails(ask, name):
    search = Search(ask, *SEARCHES[name])
    assert search.verdict().status == "pass", search.verdict().message
    assert search.status_with_another_token() == "fail"
    if "scores" in search.outputs:
        assert search.verdict(scores=search.outputs["scores"] * 1.001).status == "fail"


def test_another_token_proves_nothing_where_rounding_decides(ask):
    head = np.repeat(WEIGHTS["head"][:, ::2], 2, 1)
    head[:, 1::2] *= np.float32(1 + 1e-7)
    assert Search(ask, *SEARCHES["greedy"], head=head).status_with_another_token() == "inconclusive"


def test_positions_after_the_last_greedy_step_are_not_judged(ask):
    only_the_end = int32(*np.arange(VOCABULARY) == END)
    search = Search(ask, *SEARCHES["greedy"], int32(0), None, only_the_end)
    y = search.outputs["y"].copy()
    y[:, 4:] = 77
    assert search.verdict(y=y).status == "pass"
    assert search.status_with_another_token() == "fail"
