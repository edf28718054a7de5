"""A budget of 0 and a baseline hold each model's copies and rebuilds where they are."""

from dataclasses import replace

from stored_runs import command

from epcheck.baselines import file as baseline
from epcheck.baselines import stale
from epcheck.baselines.judge import Baseline
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.report.exports import markdown
from epcheck.results import findings, status, store
from support import needs_dry


def run_of(*results, **more):
    return Results(1, {}, {"acme": TargetInfo(True)}, results, **more)


def over(count, case="m"):
    metrics = {"to_host": count, "from_host": 0, "budget": 0}
    return Result(case, "acme", "memcpy", "fail", kind="budget", metrics=metrics)


def accept(capsys, folder, run):
    store.write(run, folder)
    _, output = command(capsys, "baseline", folder, "--baseline", folder / "known.toml")
    return baseline.read(folder / "known.toml").known, output


def test_a_limit_follows_its_count_down(capsys, tmp_path):
    accept(capsys, tmp_path, run_of(over(4, "a"), over(4, "b")))
    entries, output = accept(capsys, tmp_path, run_of(over(2, "a"), over(4, "b")))
    assert [(entry.case, entry.at_most) for entry in entries] == [(["a"], 2), (["b"], 4)]
    assert entries[0].reason.endswith("a has 2 Memcpy nodes")
    assert "lowered" in output


def test_counts_without_a_budget_never_look_held(capsys, tmp_path):
    entries, output = accept(capsys, tmp_path, run_of(over(2), asked={"selection": ["path m"]}))
    assert "--max-memcpy" not in output
    grown = Result("m", "acme", "memcpy", "pass", metrics={"to_host": 9, "from_host": 0})
    asked = {"selection": ["path m"], "known": stale.record("known.toml", entries)}
    known = Baseline([baseline.BaselineFile(known=entries)])
    assert known.judge(grown, {}, {}).newly_failed
    assert not known.judge(replace(grown, case="other"), {}, {}).newly_failed
    assert "--max-memcpy 0" in accept(capsys, tmp_path, run_of(grown, asked=asked))[1]


def test_a_failure_that_did_not_repeat_is_recorded_as_intermittent(capsys, tmp_path):
    once = Result("m", "acme", "parity", "fail", kind="mismatch", metrics={"repeats": False})
    assert accept(capsys, tmp_path, run_of(once))[0][0].intermittent


def test_a_large_graph_goes_by_its_name_in_a_finding():
    ops = ("Abs", "Add", "Cast", "Div", "Exp")
    failed = Result("onnx/test_long", "acme", "parity", "fail", kind="error", ops=ops)
    assert findings.group([failed])[0].subjects == ["test_long"]


def test_the_summary_has_no_count_for_what_was_not_counted():
    lost = Result("m", "acme", "memcpy", "inconclusive", metrics={"to_host": None})
    assert "Copies and rebuilds" not in markdown.render(run_of(lost))


@needs_dry
def test_the_commit_that_adds_a_copy_is_named_and_the_rest_is_quiet(epcheck):
    def commit(name, op):
        body = f"{{ a = Relu(x) b = {op}(a) y = Neg(b) }}"
        epcheck.model(f"models/{name}", f"g (float[2,4] x) => (float[2,4] y) {body}")

    gate = "models", "--target", "cuda-dry", "--check", "memcpy", "--max-memcpy", 0
    commit("legacy", "Sinh")
    commit("ranker", "Softmax")
    assert epcheck.run(*gate).status == 1
    assert epcheck("baseline").status == 0
    commit("ranker", "Hardmax")
    run = epcheck.run(*gate, "--baseline", "epcheck-baseline.toml")
    assert run.status == 1
    assert "legacy has 2 Memcpy nodes (Sinh 2)" in run.output
    assert "Sinh: no kernel" not in run.output
    summary = (run.folder / "report.md").read_text()
    assert "`by operator: Hardmax 2`" in summary
    assert "Baseline: `it passed before" in summary
    assert "| `models/ranker` | `cuda-dry [dry]` | **2, fail** | - | `Hardmax 2` |" in summary
    assert "| `models/legacy` | `cuda-dry [dry]` | 2, known | - | `Sinh 2` |" in summary


def test_a_lowered_opset_does_not_split_a_finding():
    metrics = {"error": "EP_FAIL : Failed to compose the graph."}
    error = f"in load: {metrics['error']}"
    remark = "\nopset 29 lowered to 28, where its operators are the same"
    failed = [
        Result(
            f"onnx/{name}", "acme", "parity", "fail", kind="error", message=text, metrics=metrics
        )
        for name, text in (("a", error), ("b", error + remark))
    ]
    assert len(findings.group(failed)) == 1


def test_a_session_that_is_known_to_fail_does_not_keep_the_gate_red():
    def status_with(sibling):
        unrun = Result("m", "acme", "memcpy", "not_run", metrics={"budget": 0})
        run = run_of(replace(over(0, "other"), status="pass", kind=None), unrun, sibling)
        info = TargetInfo(True, offers=("device_memory",))
        return status.conclude(replace(run, targets={"acme": info}, asked={"max-memcpy": 0}))[0]

    refused = Result("m", "acme", "rebuilds", "fail", kind="error", known=True)
    assert status_with(refused) == status.OK
    assert status_with(replace(refused, kind="budget")) == status.NOT_CHECKED
    assert status_with(replace(refused, case="another")) == status.NOT_CHECKED
