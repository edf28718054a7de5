import json

import pytest
from stored_runs import HOSTILE, command, result, run, save, timed

KNOWN_RACE = {"status": "fail", "known": True, "metrics": {"intermittent": True}}


@pytest.fixture
def compare(tmp_path, capsys):
    """The exit status, the kinds of the changes, and the output."""

    def both(old, new, *words):
        paths = save(tmp_path / "old.json", old), save(tmp_path / "new", new).parent
        out = "--out", tmp_path / "out", "--format", "none"
        status, text = command(capsys, "compare", *paths, *out, *words)
        changes = json.loads((tmp_path / "out/results.json").read_text())["changes"]["changes"]
        return status, [change["kind"] for change in changes], text

    return both


def copies(to_host, **fields):
    return {"check": "memcpy", "metrics": {"to_host": to_host, "from_host": 1}, **fields}


def one_copy(op, tensor="a"):
    copy = dict.fromkeys(["dtype", "shape", "subgraph", "node"]) | {"tensor": tensor, "op": op}
    copy |= {"direction": "from_host", "bytes": 64, "reason": "operator", "why": ""}
    return {"check": "memcpy", "metrics": {"to_host": 0, "from_host": 1, "copies": [copy]}}


def builds(counts, sizes=(1, 2), seconds=None):
    metrics = {"builds": counts, "dims": sizes and {"N": sizes}, "build_seconds": seconds}
    return {"check": "rebuilds", "metrics": metrics}


def nodes(on_device, on_cpu):
    counts = {"CUDAExecutionProvider": on_device, "CPUExecutionProvider": on_cpu}
    return {"metrics": {"nodes": counts}}


@pytest.mark.parametrize(
    ("old", "new", "status", "kinds"),
    [
        ({}, {}, 0, []),
        ({}, {"status": "fail"}, 1, ["new_failure"]),
        ({}, {"status": "fail", "known": True}, 1, ["new_failure"]),
        ({"status": "fail"}, {"status": "fail"}, 0, []),
        ({"status": "fail"}, {"status": "fail", "kind": "crash"}, 1, ["new_failure"]),
        ({"status": "fail"}, {}, 0, ["fixed"]),
        ({"status": "fail"}, {"status": "fallback"}, 0, ["remark"]),
        ({"status": "fail"}, {"status": "not_run"}, 1, ["lost_coverage"]),
        *(
            ({}, {"status": status}, 1, ["lost_coverage"])
            for status in ("fallback", "unsupported", "inconclusive", "not_run")
        ),
        ({"status": "fallback"}, {}, 0, ["gained_coverage"]),
        ({}, KNOWN_RACE, 0, ["remark"]),
        (KNOWN_RACE, {}, 0, ["remark"]),
        (KNOWN_RACE, {"status": "fail", "kind": "crash"}, 1, ["new_failure"]),
        (copies(1), copies(2), 1, ["more_copies"]),
        (copies(2), copies(1), 0, ["fewer_copies"]),
        (copies(1), copies(2, ops=["Relu", "Hardmax"]), 1, ["more_copies"]),
        (one_copy("Det"), one_copy("Mean"), 1, ["replaced_copies"]),
        (one_copy("Det"), one_copy("Det", "renamed"), 0, []),
        (copies(0), one_copy("Det"), 0, []),
        (copies(1), copies(None), 1, ["lost_coverage"]),
        ({"status": "fail", "known": True}, {"status": "fail"}, 1, ["new_failure"]),
        ({"status": "fail"}, {"status": "fail", "known": True}, 0, ["remark"]),
        (builds([0, 1, 0]), builds(None), 1, ["lost_coverage"]),
        (builds([0, 1], sizes=None), builds([0, 1, 1], sizes=None), 1, ["more_builds"]),
        (builds([0, 1, 0]), builds([0, 1, 1, 0], sizes=(1, 2, 3)), 1, ["more_builds"]),
        (builds([0, 1, 0]), builds([0, 1, 0, 1], sizes=(1, 2, 3)), 0, []),
        (builds([0, 1, 0]), builds([0, 1, 0, 1]), 1, ["more_builds"]),
        (copies(0, status="fallback"), copies(2), 0, ["gained_coverage"]),
        (builds([0, 1, 0]), builds([0, 1, 1]), 1, ["more_builds"]),
        (builds([0, 1, 0]), builds([0, 1, 1], sizes=(1, 9)), 0, []),
        (builds([1], seconds=[20.0]), builds([1], seconds=[90.0]), 1, ["slower"]),
        (builds([1], seconds=[0.02]), builds([1], seconds=[0.2]), 0, []),
        (nodes(5, 0), nodes(4, 1), 1, ["lost_coverage"]),
        (nodes(5, 1), nodes(2, 1), 0, []),
        ({"status": "not_run"}, {"status": "not_run"}, 3, []),
    ],
)
def test_what_a_change_of_one_result_means(compare, old, new, status, kinds):
    assert compare(run(result(**old)), run(result(**new)))[:2] == (status, kinds)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, 1),
        ({"complete": False}, 3),
        ({"asked": {"filtered": True}}, 0),
        ({"asked": {"checks": ["parity"]}}, 0),
        ({"asked": {"checks": ["parity"], "every_check": True}}, 1),
        ({"shard": {"index": 1, "count": 2, "plan": "p"}}, 0),
    ],
)
def test_a_missing_result_is_lost_only_if_the_run_should_have_had_it(compare, fields, status):
    found, kinds, text = compare(run(result(), result(**copies(1))), run(result(), **fields))
    assert (found, kinds) == (status, ["lost_coverage"] * (status == 1))
    assert ("Not compared: 1 result" in text) == (status != 1)


def test_runs_of_one_filter_are_whole_to_each_other(compare):
    asked = {"filtered": True, "selection": ["-k m"]}
    old, new = run(result(), result("m2"), asked=asked), run(result(), asked=asked)
    assert compare(old, new)[:2] == (1, ["lost_coverage"])


def test_a_dry_twin_is_no_substitute_in_files_of_the_bare_contract(compare):
    real, dry = (
        {"format": 1, "environment": {}, "targets": {}, "results": [result(target=name)]}
        for name in ("cuda", "cuda-dry")
    )
    status, _, text = compare(real, dry)
    assert status == 1
    assert "all of cuda: 1 result -> only its dry twin" in text
    assert compare(dry, real)[0] == 3
    assert compare(real, run(result(dry=True)))[:2] == (1, ["lost_coverage"])


def test_a_target_that_is_gone_is_one_change(compare):
    old = run(result(target="cpu"), result("a"), result("b"))
    new = run(result(target="cpu"), asked={"filtered": True})
    new["targets"]["cuda"] = {"available": False, "cause": "no driver"}
    status, kinds, text = compare(old, new)
    assert (status, kinds) == (1, ["lost_coverage"])
    assert "2 results -> gone: no driver" in text


def test_unrelated_runs_are_not_compared(compare):
    assert compare(run(result("a")), run(result("b")))[:2] == (3, [])


def test_times(compare):
    old = run(timed(1e-3), device="A100 (driver 1)")
    assert compare(old, run(timed(1.02e-3, seed=1)))[:2] == (0, [])
    assert compare(old, run(timed(0.5e-3, seed=1)))[:2] == (0, ["faster"])
    status, kinds, text = compare(old, run(timed(1.5e-3, seed=1), device="A100 (driver 2)"))
    assert (status, kinds) == (1, ["slower"])
    assert "driver 1 -> 2" in text
    assert "lacks the shape" in compare(old, run(timed(9e-3, shape="N=8")))[2]


def test_the_contracts_median_counts_whatever_the_details_say(compare):
    doubled = timed(1e-3)
    doubled["metrics"]["median_seconds"]["N=1"] *= 2
    assert compare(run(timed(1e-3)), run(doubled))[:2] == (1, ["slower"])


def test_a_model_that_changed_and_got_slower_is_slower(compare):
    status, kinds, text = compare(run(timed(1e-3)), run(timed(2e-3, ops=["Relu", "Conv"])))
    assert (status, kinds, "operators changed" in text) == (1, ["slower"], True)


@pytest.mark.parametrize(
    ("left", "dims", "kinds"),
    [
        ({}, ["N=1,8"], ["lost_coverage"] * 2),
        ({"N=1": 1e-3}, ["N=1,8"], ["lost_coverage"]),
        ({"N=1": 1e-3}, ["N=1"], []),
    ],
)
def test_a_shape_that_is_no_longer_timed_is_lost(compare, left, dims, kinds):
    old, new = (
        run(result(check="latency", metrics={"median_seconds": medians}), asked={"dims": given})
        for medians, given in (({"N=1": 1e-3, "N=8": 2e-3}, ["N=1,8"]), (left, dims))
    )
    assert compare(old, new)[1] == kinds


def test_a_failure_in_both_runs_is_not_passed_over(compare):
    failing = run(result(status="fail"))
    assert "1 result still fails" in compare(failing, failing)[2].splitlines()[-1]


def test_times_of_unlike_hardware_are_refused_and_the_rest_compared(compare):
    old = run(timed(1e-3), result())
    status, kinds, text = compare(old, run(timed(9e-3), result(), device="T4"))
    assert (status, kinds) == (0, [])
    assert "the device differs (A100, then T4)" in text
    assert "refused to compare 1 timing" in text.splitlines()[-1]
    new = run(timed(9e-3), result(status="fail"), device="T4")
    assert compare(old, new)[:2] == (1, ["new_failure"])


def test_a_runs_own_hardware_counts_beside_that_of_its_times(compare):
    old, new = timed(1e-3), timed(9e-3)
    old["metrics"]["conditions"] = new["metrics"]["conditions"] = {"threads": 1}
    assert "the device differs" in compare(run(old), run(new, device="T4"))[2]


def test_two_targets_of_one_run(tmp_path, capsys):
    both = timed(1e-3, target="old", group="g"), timed(1.1e-3, target="new", group="g", seed=1)
    file = save(tmp_path, run(*both))
    status, text = command(capsys, "compare", file, "--target", "old", "--target", "new")
    assert (status, "interleaved" in text) == (1, True)
    assert command(capsys, "compare", file, "--target", "new", "--target", "old")[0] == 0
    assert command(capsys, "compare", file, "--target", "old", "--target", "nwe")[0] == 2
    assert command(capsys, "compare", file)[0] == 2


def test_names_do_not_steer_the_terminal(compare):
    text = compare(run(result(HOSTILE)), run(result(HOSTILE, status="fail", message=HOSTILE)))[2]
    assert "\\x1b[31m" in text
    assert not {"\x1b", "\x00", "\u202e"} & set(text)


def test_a_users_own_metrics_of_the_same_names_do_no_harm(compare):
    names = "to_host from_host builds build_seconds nodes cpu_ops median_seconds conditions dims"
    for value in "x", ["x"], {"x": "y"}, None:
        odd = result(check="custom", metrics=dict.fromkeys(names.split(), value))
        assert compare(run(odd), run(odd))[:2] == (0, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 2, "results": 1}', "format 2 needs a newer epcheck"),
        ('{"format": "1", "results": []}', "not a results file"),
        ('{"format": 1, "results": [{"case": 1}]}', "not a results file"),
        ("[]", "not a results file"),
        ('{"format": 1', "not JSON"),
    ],
)
def test_every_command_refuses_what_it_cannot_read(tmp_path, capsys, content, cause):
    bad, good = tmp_path / "bad.json", save(tmp_path / "good.json", run(result()))
    bad.write_text(content)
    out = "--out", tmp_path / "out"
    for words in (
        ("compare", good, bad),
        ("report", bad),
        ("merge", good, bad, *out),
        ("baseline", bad, *out),
        ("history", tmp_path / "out", "--add", good, bad),
    ):
        status, text = command(capsys, *words)
        assert (status, f"{bad}: {cause}" in text) == (2, True), words
    assert sorted(tmp_path.iterdir()) == [bad, good]


@pytest.mark.parametrize(
    ("check", "seconds", "factor", "kinds"),
    [
        ("latency", 1e-3, 1.5, ["slower"]),
        ("latency", 1e-3, 1.3, []),
        ("rebuilds", 60, 2, ["slower"]),
        ("rebuilds", 2, 2, []),
    ],
)
def test_one_bare_time_among_many(compare, check, seconds, factor, kinds):
    def measured(case, time):
        metrics = {"median_seconds": {"N=1": time}}
        fields = {"check": check, "metrics": metrics}
        return result(case, **fields if check == "latency" else builds([1], seconds=[time]))

    rest = [measured(f"m{n}", seconds) for n in range(50)]
    old, new = (run(measured("m", time), *rest) for time in (seconds, seconds * factor))
    assert compare(old, new)[1] == kinds
