from dataclasses import replace

import pytest

from epcheck.baselines import file as baseline
from epcheck.baselines.judge import apply
from epcheck.errors import InputError
from epcheck.records.results import Result
from support import MLP, needs_dry

ENTRY = """
    [[known]]
    case = "conv[*]"
    target = "tensorrt-dry"
    check = "rebuilds"
    kind = "error"
    versions = { onnxruntime = "1.32.*" }
    reason = "why"
"""
FAILURE = Result("conv[3]", "tensorrt-dry", "rebuilds", "fail", kind="error")


def judged(folder, result, version="1.32.1", text=ENTRY):
    (folder / "known.toml").write_text(text)
    entries = baseline.read(folder / "known.toml").known
    return apply(entries, result, {"onnxruntime": version})


@pytest.mark.parametrize(
    ("change", "known"),
    [
        ({}, True),
        ({"kind": "crash"}, False),
        ({"case": "conv3"}, False),
        ({"check": "parity"}, False),
        ({"target": "cuda-dry"}, False),
    ],
)
def test_entry_excuses_exactly_what_it_names(tmp_path, change, known):
    result = judged(tmp_path, replace(FAILURE, **change))
    assert (result.status, result.known) == ("fail", known)


def test_entry_holds_for_its_versions_only(tmp_path):
    result = judged(tmp_path, FAILURE, "1.33.0")
    assert not result.known
    assert "known only for onnxruntime==1.32.*" in result.baseline


def test_defect_seen_dry_holds_for_the_real_target(tmp_path):
    assert judged(tmp_path, replace(FAILURE, target="tensorrt")).baseline == "why (seen dry)"


def test_known_failure_that_passes_is_fixed(tmp_path):
    passed, text = replace(FAILURE, status="pass", kind=None), ENTRY.replace("[*]", "[3]")
    assert judged(tmp_path, passed, text=text).fixed
    assert not judged(tmp_path, passed, text=text + "intermittent = true").fixed


def test_entry_needs_a_reason(tmp_path):
    with pytest.raises(InputError, match=r"known\.0\.reason"):
        judged(tmp_path, FAILURE, text=ENTRY.replace('"why"', '" "'))


@needs_dry
def test_users_baseline_turns_the_run_green(epcheck):
    text = ENTRY.replace("conv[*]", "mlp").replace('"error"', '"budget"').replace("1.32.*", ">=1")
    words = [MLP, "--target", "tensorrt-dry", "--max-rebuilds", 0]
    run = epcheck.run(*words, "--baseline", epcheck.write("known.toml", text))
    assert run.status == 0
    assert run.one(status="fail")["known"]
