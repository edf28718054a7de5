"""The sample provider is right when healthy, and its bugs are the ones that it lists."""

import re
import tomllib
from pathlib import Path

import pytest

from support import sample_table

SOURCE = Path(__file__).parents[2] / "tools" / "sample_provider"
# Neg is declined, so fusing the first node with the later ones would make a cycle.
AROUND_A_DECLINED_NODE = """
    around (float[2,8] x) => (float[2,8] y) {
      first = Relu(x) negated = Neg(first) a = Add(first, negated) b = Add(a, x)
      c = Relu(b) d = Sigmoid(c) y = Mul(b, d)
    }
"""


def test_the_source_plants_exactly_the_listed_bugs():
    listed = [bug["name"] for bug in tomllib.loads((SOURCE / "bugs.toml").read_text())["bugs"]]
    code = "".join(path.read_text() for path in SOURCE.rglob("*.cc"))
    assert sorted(listed) == sorted(set(re.findall(r'\bbug\("(\w+)"\)', code)))


@pytest.mark.slow
@pytest.mark.parametrize(("bug", "status"), [("", "pass"), ("buffer_reused_early", "fail")])
def test_fused_partitions_are_right_unless_a_bug_is_on(run_context_with, bug, status):
    bench = run_context_with(sample_table(bug=bug), blame_time=0)
    assert bench.check("sample", "check_parity", AROUND_A_DECLINED_NODE).status == status


@pytest.mark.slow
def test_an_unknown_bug_is_refused(run_context_with):
    pool = run_context_with(sample_table(bug="misspelt")).target_pool
    pool.probe(["sample"])
    assert not pool.infos["sample"].available
    assert "names no bug in bugs.toml" in pool.infos["sample"].cause
