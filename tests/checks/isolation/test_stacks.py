"""Stacks of providers, and providers that wrap others."""

import re

import pytest

from epcheck import InputError
from epcheck.baselines import file as baseline
from epcheck.baselines.judge import through_members
from epcheck.checks.isolation import stacks
from epcheck.config.file import load_config
from epcheck.config.targets import catalogue
from epcheck.providers import provider_for
from epcheck.records.results import Result, Verdict

pytestmark = pytest.mark.slow

# WebGPU has no Selu, which CUDA has.
SPLIT = "a = Relu(x) b = Selu(a) y = Sinh(b)"


def specs(folder, text):
    (folder / "epcheck.toml").write_text(text)
    return catalogue(load_config(None, folder))


def isolation(planted, target, *model):
    return planted.verdict(target, lambda each: each.check_isolation(planted.model(*model)))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('stack = ["cpu"]', "at least 2"),
        ('stack = ["webgpu", "cudda"]', "did you mean 'cuda'"),
        ('stack = ["webgpu", "s"]', "it contains itself: s -> s"),
        ('stack = ["cuda", "cuda-dry"]', "are the same provider"),
        ('stack = ["tensorrt-dry", "cuda"]', "one needs the real driver"),
        ('stack = ["cuda-dry", "migraphx-dry"]', "room for one dry driver"),
        ('stack = ["cuda", "tensorrt-profiles"]', "only the first member"),
        ('stack = ["cuda", "cpu"]\noptions = { a = 1 }', "a stack has no `options`"),
        ('provider = "X"\n[targets.cuda]\nstack = ["cpu", "webgpu"]', "a name of its own"),
        ('provider = "X"\nwraps = ["s"]', "can't wrap itself"),
        ('provider = "X"\nwraps = ["nothing"]', "targets.s.wraps: "),
        (
            'stack = ["cuda", "openvino"]\n[targets.cuda]\npython = "a/python"\n'
            '[targets.openvino]\npython = "b/python"',
            "cuda and openvino can't share a process: they run under",
        ),
        (
            'stack = ["cuda", "webgpu"]\n[targets.cuda]\nenv = { A = 1 }\n'
            "[targets.webgpu]\nenv = { A = 2 }",
            "they set A differently",
        ),
    ],
)
def test_an_impossible_stack_is_refused_with_its_cause(tmp_path, text, problem):
    with pytest.raises(InputError, match=re.escape(problem)):
        specs(tmp_path, f"[targets.s]\n{text}")


def test_members_keep_their_options_and_share_an_interpreter(tmp_path):
    spec = specs(
        tmp_path,
        """
        targets.outer.stack = ["inner", "cuda"]
        targets.inner.stack = ["tensorrt", "webgpu"]
        targets.webgpu = { python = "venv/python", options = { a = 1 }, precision = "fp16" }
        """,
    )["outer"]
    provider = provider_for(spec)
    stack = provider.stack(spec, {"own": "1"})
    order = [name.removesuffix("ExecutionProvider") for name, _ in stack]
    assert order == ["Tensorrt", "WebGpu", "CUDA", "CPU"]
    assert [options for _, options in stack[:2]] == [{"own": "1"}, {"a": "1"}]
    assert spec.python == str(tmp_path / "venv/python")
    assert provider.precision(spec) == "fp16"


def test_a_plugin_and_a_built_in_provider_share_a_graph(planted):
    verdict = isolation(planted, "mixed", "sound", SPLIT)
    assert verdict.status == "pass"
    assert verdict.metrics["taken"] == {
        "WebGpuExecutionProvider": {"Relu": 1, "Sinh": 1},
        "CUDAExecutionProvider": {"Selu": 1},
    }


def test_a_node_on_the_second_member_is_no_fallback(planted):
    def memcpy(body):
        return planted.verdict(
            "mixed", lambda target: target.check_memcpy(planted.model("sound", body))
        )

    assert memcpy("y = Selu(x)").status == "pass"
    assert memcpy("y = Hardmax(x)").status == "fallback"


def test_a_member_that_takes_the_nodes_of_the_one_before_it(planted):
    verdict = isolation(planted, "mixed", "usurps", SPLIT)
    assert verdict.kind == "invariant"
    assert "the providers behind WebGpu cost it Relu" in verdict.message


def test_an_idle_member_that_changes_the_last_bit(planted):
    assert "the idle WebGpu changes nothing" in isolation(planted, "cpu-first", "sound").message
    for verdict in (
        isolation(planted, "cpu-first", "meddles"),
        planted.verdict("webgpu", lambda target: target.check_idle(planted.model("meddles"))),
    ):
        assert verdict.kind == "invariant"
        assert "WebGpu took no node, yet the session differs" in verdict.message


def test_a_wrong_stack_fails_only_if_its_members_are_right(planted):
    assert isolation(planted, "cpu-first", "wrong").status == "inconclusive"
    wrong = Verdict("fail", "it differs", "mismatch")
    assert stacks.wrong_together(wrong, {"a": Verdict("pass")}).kind == "mismatch"


def test_a_wrapper_must_cover_what_it_wraps(planted):
    assert "outputs identical to those of webgpu" in isolation(planted, "unified", "sound").message
    verdict = isolation(planted, "unified", "sound", "a = Relu(x) [kept] y = Sinh(a)")
    assert verdict.kind == "invariant"
    assert verdict.metrics["wrapped"]["webgpu"]["uncovered"] == {"Sinh": 1}
    assert isolation(planted, "unified", "sound", "[kept] y = Sinh(x)").kind == "invariant"
    assert isolation(planted, "unified", "sound", "y = Hardmax(x)").status == "fallback"


@pytest.mark.parametrize(("fault", "kind"), [("wrong", "mismatch"), ("refuses", "error")])
def test_a_wrapper_must_be_right_where_the_wrapped_is(planted, fault, kind):
    verdict = isolation(planted, "faulty-unified", fault)
    assert (verdict.kind, verdict.blame) == (kind, "provider")


def test_a_stack_has_the_known_defects_of_the_members_at_work():
    entry = baseline.KnownEntry(
        case="c", target="b", check="parity", kind="crash", reason="why", versions={"plugin": "2"}
    )

    def known(nodes, version="2"):
        result = Result("c", "both", "parity", "fail", kind="crash", metrics={"nodes": nodes})
        versions = {"plugin": "1", "b plugin": version}
        return through_members([entry], result, versions, {"a": "A", "b": "B"}).known

    assert known({"A": 1, "B": 1})
    assert not known({"A": 2})
    assert not known({"B": 2}, version="3")


def test_a_stack_is_not_failed_for_what_the_cpu_got_wrong_by_itself():
    wrong = Verdict("fail", "output 'y' differs", "mismatch")
    assert stacks.wrong_together(wrong, {}).status == "inconclusive"
