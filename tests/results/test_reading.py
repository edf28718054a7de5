"""The reader completes 0.1.0's results, and lets nothing through that could crash a command."""

import pytest
from stored_runs import command, result, run, save, timed

from epcheck.records import symptoms
from epcheck.results import store
from epcheck.results.validation import _ReliedOnMetrics

pytestmark = pytest.mark.slow

LOAD, FORM = {"phase": "load"}, {"symptom": symptoms.FORM}
NAMES = [field.alias or name for name, field in _ReliedOnMetrics.model_fields.items()]
NAMES += ["median_seconds", "budget", "regressed", "lowered", "onnx_rule", "needs", "was"]


@pytest.mark.parametrize(
    ("message", "metrics", "added"),
    [
        ("in load: no\nkernel\nblame: provider: so", LOAD, {"error": "no\nkernel"}),
        ("after a: in run 1: lost (seen on the dry driver)", LOAD, {"error": "lost"}),
        ("in load: x\nopset 29 lowered to 28, where", LOAD, {"error": "x"}),
        ("in load: reworded", LOAD | {"error": "kept"}, {}),
        ("assert 1 == 2", {}, {}),
        ("output 'y' in run 0: shape [], wanted [3, 2]", FORM, {"shapes": [[], [3, 2]]}),
        ("output 'y' in run 0: type int32, wanted int64", FORM, {"dtypes": ["int32", "int64"]}),
        ("wrong\ncure: it is right to float16's precision; if", {}, {"right_in_fp16": True}),
    ],
)
def test_a_failure_of_0_1_0_gets_the_fields_that_its_message_holds(
    tmp_path, message, metrics, added
):
    file = save(tmp_path, run(result(status="fail", message=message, metrics=metrics)))
    assert store.read(file).results[0].metrics == metrics | added


def test_a_metric_of_another_type_is_kept_as_a_property(tmp_path):
    stored = store.read(save(tmp_path, run(result(metrics={"nodes": "few", "step": 1}))))
    assert (stored.results[0].metrics, stored.results[0].properties) == (
        {"step": 1},
        {"nodes": "few"},
    )
    store.write(stored, tmp_path)
    assert store.read(tmp_path) == stored


def every_command(capsys, folder, data):
    """The exit status and the output of each command that reads a results file."""
    file, out = save(folder / "in", data), ("--out", folder / "out")
    return [
        command(capsys, *words)
        for words in (
            ("report", file, "-v", "--coverage"),
            ("merge", file, *out),
            ("compare", file, folder / "out"),
            ("baseline", file, "--baseline", folder / "known.toml"),
            ("history", folder / "nights", "--add", file),
        )
    ]


@pytest.mark.parametrize(
    "value",
    [None, True, -1, 10**400, float("nan"), "x", [], [None], [[1]], [{}], {"a": None}, {"a": "b"}],
    ids=range(12),
)
def test_no_value_of_a_metric_crashes_a_command(tmp_path, capsys, value):
    results = []
    for name in NAMES:
        odd = {name: value}
        for kind in "mismatch", "error", "crash", "budget":
            case = f"edge/{kind}/{name}-18-int64-limits"
            results.append(result(case, status="fail", kind=kind, metrics=FORM | odd))
        results.append(result(name, check="memcpy", metrics=odd))
        results.append(timed(1e-3, name) | {"metrics": timed(1e-3)["metrics"] | odd})
    outcomes = every_command(capsys, tmp_path, run(*results))
    assert [status for status, _ in outcomes] == [0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("part", "field"),
    [
        ({"environment": {"cores": "many"}}, "environment.cores"),
        ({"environment": {"workers": [{"lost": "why"}]}}, "environment.workers.0.id"),
        ({"environment": {"merged": [1]}}, "environment.merged.0"),
        ({"asked": {"history": 1}}, "asked.history"),
        ({"asked": {"known": [{"file": "f", "entry": 1, "case": ["m"]}]}}, "asked.known.0"),
        ({"asked": {"passed": [{}]}}, "asked.passed.0.file"),
        ({"shard": {"index": "1", "count": 2, "plan": "p"}}, "shard.index"),
        (
            {"stale": [{"file": "f", "entry": 1, "case": [], "why": "", "missing": "case"}]},
            "stale.0",
        ),
        ({"coverage": {"cuda": {"totals": {}}}}, "coverage.cuda.operators"),
    ],
)
def test_a_damaged_part_is_refused_by_name(tmp_path, capsys, part, field):
    for status, output in every_command(capsys, tmp_path, run(result()) | part):
        assert (status, "not a results file" in output, field in output) == (2, True, True)


def test_baseline_refuses_a_check_that_it_does_not_know(tmp_path, capsys):
    file = save(tmp_path, run(result(check="toy", status="fail")))
    status, output = command(capsys, "baseline", file, "--baseline", tmp_path / "known.toml")
    assert (status, "unknown check 'toy'" in output) == (2, True)
