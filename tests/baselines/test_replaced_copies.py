"""A baseline notices when one copy gives way to another, and not when only names change."""

from dataclasses import replace

import pytest
from stored_runs import command

from epcheck.baselines import file as baseline
from epcheck.baselines.judge import Baseline
from epcheck.records.results import Result, Results
from epcheck.records.targets import TargetInfo
from epcheck.results import store


def copy(op="Det", size=64, direction="to_host", reason="operator", name="a"):
    fields = {"dtype": "float", "shape": None, "subgraph": None, "why": ""}
    names = {"tensor": name, "node": name}
    return fields | names | {"direction": direction, "op": op, "reason": reason, "bytes": size}


def having(*copies, dims=None, target="acme"):
    to_host = sum(each["direction"] == "to_host" for each in copies)
    metrics = {"to_host": to_host, "from_host": len(copies) - to_host, "budget": 0}
    metrics |= {"copies": list(copies), "dims": dims or {"N": 4}}
    return Result("m", target, "memcpy", "fail", kind="budget", metrics=metrics)


def without_budget(result):
    metrics = {key: value for key, value in result.metrics.items() if key != "budget"}
    return replace(result, status="pass", kind=None, metrics=metrics)


def accept(capsys, folder, *results):
    targets = {result.target: TargetInfo(True) for result in results}
    store.write(Results(1, {}, targets, results), folder)
    _, output = command(capsys, "baseline", folder, "--baseline", folder / "known.toml")
    return Baseline([baseline.read(folder / "known.toml")]), output


@pytest.mark.parametrize(
    ("now", "is_new"),
    [
        (having(copy(name="renamed"), copy("Mean"), dims={"batch": 4}), False),
        (having(copy(size=128), copy("Mean", 128), dims={"N": 8}), False),
        (having(copy(size=None), copy("Mean", reason="no_kernel")), False),
        (having(copy()), False),
        (having(copy("Hardmax"), copy("Mean")), True),
        (having(copy(direction="from_host"), copy("Mean")), True),
        (having(copy(reason="dtype"), copy("Mean")), True),
        (having(copy(size=6400), copy("Mean")), True),
        (having(copy(), copy()), True),
        (having(copy("Hardmax")), True),
    ],
)
def test_what_counts_as_another_copy(capsys, tmp_path, now, is_new):
    known, _ = accept(capsys, tmp_path, having(copy(), copy("Mean")))
    assert known.judge(now, {}, {}).newly_failed == is_new
    assert known.judge(without_budget(now), {}, {}).newly_failed == is_new


def test_a_replaced_copy_is_named_and_can_be_accepted(capsys, tmp_path):
    old, new = having(copy()), having(copy("Mean", 2048))
    known, _ = accept(capsys, tmp_path, old)
    path = tmp_path / "known.toml"
    path.write_text(path.read_text().replace("Not reviewed: ", "Reviewed: "))
    change = (
        "gone: 1 to the host for Det (operator, 64 B); "
        "new: 1 to the host for Mean (operator, 2,048 B)"
    )
    judged = known.judge(without_budget(new), {}, {})
    assert change in judged.baseline
    known, output = accept(capsys, tmp_path, judged)
    assert change in " ".join(output.split())
    assert [entry.reason[:9] for entry in baseline.read(path).known] == ["Reviewed:"]
    assert known.judge(new, {}, {}).known
    assert known.judge(old, {}, {}).newly_failed


def test_an_entry_without_copies_holds_the_count_until_it_is_updated(capsys, tmp_path):
    path = tmp_path / "known.toml"
    path.write_text(
        '[[known]]\ncase = "m"\ntarget = ["acme", "other"]\ncheck = "memcpy"\nkind = "budget"\n'
        'at_most = 1\nreason = "Det"\n'
    )
    judged = Baseline([baseline.read(path)]).judge(having(copy("Mean")), {}, {})
    assert judged.known
    assert "unrecorded" not in judged.metrics
    known, _ = accept(capsys, tmp_path, having(copy()))
    assert known.judge(having(copy("Mean")), {}, {}).newly_failed
    assert known.judge(having(copy("Mean"), target="other"), {}, {}).known
