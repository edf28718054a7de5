import tomllib
from dataclasses import replace
from types import SimpleNamespace

import onnx
import pytest

from epcheck.baselines import file as baseline
from epcheck.baselines import stale, supported_ops
from epcheck.baselines.judge import Baseline
from epcheck.cli import main
from epcheck.model.written_nodes import written_nodes
from epcheck.records.messages import CPU
from epcheck.records.results import Result, Results
from epcheck.records.targets import Support, TargetInfo
from epcheck.results import store
from support import needs_dry, parse

WRITTEN = """format = 1

# See ticket 7.
[[known]]
case = [
  "a",  # the first seen
  "b",
]
target = "acme"
check = "parity"
kind = "mismatch"
versions = { plugin = "==1.0" }
reason = "Ours."

# Rare.
[[known]]
case = "conv*"
target = "acme"
check = "parity"
kind = "crash"
reason = "Theirs."
"""


def result(case, what, **more):
    status, kind = ("fail", what) if what in ("mismatch", "crash", "error") else (what, None)
    return Result(case, "acme", "parity", status, kind=kind, **more)


def run_of(plugin="1.0", complete=True, **cases):
    results = tuple(v if isinstance(v, Result) else result(k, v) for k, v in cases.items())
    targets = {"acme": TargetInfo(True, versions={"plugin": plugin})}
    return Results(1, {}, targets, results, complete)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "known.toml").write_text(WRITTEN)
    return tmp_path / "known.toml"


def update(file, run, *words):
    store.write(run, file.parent)
    assert main(["baseline", str(file.parent), "--baseline", str(file), *words]) == 0
    return file.read_text()


def judged(file, case, what):
    return Baseline([baseline.read(file)]).judge(result(case, what), {"plugin": "1.0"}, {})


def test_only_changes_are_red(tmp_path):
    file, run = tmp_path / "new.toml", run_of(a="pass", b="crash", c="fallback", d="crash")
    assert update(file, run) == update(file, run)
    assert not any(judged(file, r.case, r.kind or r.status).newly_failed for r in run.results)
    for case, now in ("a", "fallback"), ("a", "unsupported"), ("b", "mismatch"), ("c", "crash"):
        assert judged(file, case, now).newly_failed
    assert judged(file, "b", "pass").fixed


def test_update_keeps_what_people_wrote_and_what_was_not_tested(file):
    text = update(file, run_of(complete=False, b="pass", conv1="pass", z="mismatch"))
    assert text.startswith(WRITTEN.replace('  "b",\n', ""))
    assert tomllib.loads(text)["known"][2]["reason"].startswith("Not reviewed")


def test_new_version_extends_an_entry_that_recurs(file):
    text = update(file, run_of("1.2", a="mismatch", b="mismatch"))
    assert text == WRITTEN.replace("==1.0", ">=1.0,<=1.2")


def test_bad_input_is_never_baselined(file):
    bad = {case: result(case, "error", metrics={"bad_input": True}) for case in "az"}
    assert update(file, run_of(**bad)) == WRITTEN


def test_pattern_knows_which_of_its_cases_failed(file):
    update(file, run_of(conv1="crash", conv2="pass"))
    assert judged(file, "conv1", "pass").fixed
    assert not judged(file, "conv2", "pass").fixed
    assert judged(file, "conv2", "crash").newly_failed


def test_only_a_whole_run_finds_stale_entries_and_cured_patterns(file):
    known = stale.record("known.toml", baseline.read(file).known)
    run = replace(run_of(a="mismatch", conv1="pass"), asked={"known": known})
    whole, part = stale.audited(run), stale.audited(replace(run, complete=False))
    assert ([each["case"] for each in whole.stale], whole.results[1].fixed) == ([["b"]], True)
    assert (part.stale, part.results[1].fixed) == ((), False)
    assert [e["case"] for e in tomllib.loads(update(file, run, "--prune"))["known"]] == [["a"]]


def test_index_finds_what_a_scan_finds():
    names = [f"{a}{n}{b}" for a in ("", "*", "onnx/t_") for n in range(40) for b in ("", "*", "*x")]
    entries = [
        baseline.KnownEntry(case=n, check="custom", kind="crash", reason=n) for n in [*names, "*"]
    ]
    index = baseline.EntryIndex(entries)
    for case in (name.replace("*", "7") for name in names):
        failed = Result(case, None, "custom", "fail")
        scanned = [e for e in entries if any(baseline.matches(name, case) for name in e.case)]
        assert index.about(failed) == scanned


@needs_dry
def test_declared_operator_must_not_be_left_to_the_cpu(epcheck):
    epcheck.configure("""
        [targets.cuda]
        supports = ["Relu", { op = "Hardmax", opsets = "13..", dtypes = ["float32"] }]
    """)
    body = "g (float[2,4] x) => (float[2,4] y) "
    epcheck.model("m/whole", body + "{ y = Hardmax(x) }")
    epcheck.model("m/part", body + "{ a = Relu(x) y = Hardmax(a) }")
    epcheck.model("m/kept", body + "{ a = Relu(x) y = Neg(a) }")
    epcheck.model("m/old", f'<ir_version: 8, opset_import: ["": 11]> {body} {{ y = Hardmax(x) }}')
    run = epcheck.run("m", "--target", "cuda-dry", "--check", "memcpy")
    statuses = {r["case"].removeprefix("m/"): r["status"] for r in run.results()}
    assert statuses == {"whole": "fail", "part": "fail", "kept": "pass", "old": "fallback"}
    assert (run.status, run.one(case="m/part")["metrics"]["declared_ops"]) == (1, ["Hardmax"])


def test_declared_operator_is_caught_when_fused_and_only_on_tensors(tmp_path):
    def verdict(support, text, **metrics):
        onnx.save(parse(text), tmp_path / "m.onnx")
        model = SimpleNamespace(path=tmp_path / "m.onnx")
        seen = result("m", "pass", ops=(support.op,), metrics=metrics)
        return supported_ops.judge(seen, [support], lambda: written_nodes(model)).status

    text = "g (float[4,4] x) => (float[4,4] y) { p = Gemm(x, x) q = Relu(p) y = Neg(q) }"
    fused = {"nodes": {"Acme": 1, CPU: 1}, "cpu_ops": {"FusedGemm": 1}}
    fused["operators"] = {
        "Gemm 13 float": "cpu",
        "Relu 14 float": "cpu",
        "Neg 13 float": "provider",
    }
    assert [verdict(Support(op), text, **fused) for op in ("Relu", "Neg")] == ["fail", "pass"]
    floats = Support("Identity", dtypes=("float",))
    for kind, status in ("float[1]", "fail"), ("seq(float[1])", "pass"):
        text = f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"
        assert verdict(floats, text, nodes={CPU: 1}) == status
