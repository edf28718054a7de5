"""What goes wrong in epcheck is no verdict: it isn't cached, green, or put in a baseline."""

import contextlib
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from small_models import (
    BASELINE,
    PARITY,
    RIGHT,
    looping,
    write,
    wrong,
)

from epcheck.oracle import cache
from epcheck.oracle.engine import source_errors
from support import descendants, wait_until

LARGE = wrong(
    end="y = Identity(p)  e = Expand(v, s)  z = Tanh(e)",
    outputs=", float[1000,1000,3] z",
    constants="<int64[3] s = {1000, 1000, 3}>",
)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="limits and signals of Linux")


@pytest.fixture(autouse=True)
def empty_cache(epcheck):
    epcheck.env["EPCHECK_CACHE_DIR"] = str(epcheck.folder / "cache")


def evaluating_worker(process):
    """The only one that imports onnx, once it has had the processor time for its imports."""
    for child in descendants(process.pid):
        with contextlib.suppress(OSError):
            has_onnx = "onnx_cpp2py_export" in Path(f"/proc/{child}/maps").read_text()
            ticks = int(Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[11])
            if has_onnx and ticks > 2 * os.sysconf("SC_CLK_TCK"):
                return child
    return None


@linux_only
def test_killed_evaluation_is_red_and_leaves_nothing_in_the_cache(epcheck):
    write(epcheck, slow=looping(1_000_000))
    with epcheck.start("slow.onnxtxt", *PARITY) as process:
        os.kill(wait_until(lambda: evaluating_worker(process)), signal.SIGKILL)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 3
    assert "slow has no reference: the float64 evaluation failed" in output
    assert not list(epcheck.folder.glob("cache/answers/*"))


@linux_only
def test_lack_of_address_space_is_not_remembered(epcheck):
    constants = "<int64[2] s = {40000000, 3}, int64 k = {7}>"
    write(epcheck, big=wrong("e = Expand(v, s)  w = Gather(e, k)", constants=constants))
    words = [sys.executable, "-m", "epcheck", "run", "big.onnxtxt", *PARITY, "--blame-time", "0"]
    limited = subprocess.run(
        ["sh", "-c", 'ulimit -v 1500000; exec "$@"', "sh", *words],
        cwd=epcheck.folder,
        env=epcheck.env,
        capture_output=True,
        check=False,
    )
    assert (limited.returncode, b"big has no reference" in limited.stdout) == (3, True)
    assert not list(epcheck.folder.glob("cache/answers/*"))


@linux_only
def test_evaluation_over_the_memory_limit_cannot_be_accepted(epcheck):
    write(epcheck, right=RIGHT, large=LARGE)
    epcheck.env["EPCHECK_MEMORY_LIMIT"] = "0.2"
    red = epcheck.run(".", *PARITY)
    assert (red.status, red.one(case="large")["metrics"]["evaluation_failed"]) == (3, True)
    epcheck("baseline")
    assert "known" not in tomllib.loads((epcheck.folder / BASELINE[1]).read_text())

    entry = (
        'case = "large"\ntarget = "cpu"\ncheck = "parity"\nstatus = "inconclusive"\nreason = "r"'
    )
    epcheck.write(BASELINE[1], f"[[known]]\n{entry}")
    assert epcheck.run(".", *PARITY, *BASELINE).status == 3

    # Sixteen replicas of its output would need more than this.
    epcheck.env["EPCHECK_MEMORY_LIMIT"] = "0.75"
    assert epcheck.run(".", *PARITY, "--blame-time", 0).one(case="large")["kind"] == "mismatch"


def test_evaluation_obeys_the_timeout(epcheck):
    write(epcheck, slow=looping(100_000), right=RIGHT)
    red = epcheck.run(".", *PARITY, "--timeout", 2, "--build-timeout", 600)
    assert (red.status, red.one(case="right")["status"]) == (3, "pass")
    assert "no answer within 4 s (--timeout)" in red.one(case="slow")["message"]  # it has two runs


@pytest.mark.parametrize(
    ("module", "function"), [("checks.parity.judge", "judge"), ("report.exports.junit", "render")]
)
def test_exception_in_epcheck_is_status_70_with_a_log(epcheck, module, function):
    write(epcheck, right=RIGHT)
    epcheck.write("conftest.py", f"import epcheck.{module} as module\nmodule.{function} = None")
    red = epcheck.pytest("--ep-path=right.onnxtxt", "--ep-target=cpu", "--ep-check=parity")
    assert red.status == 70
    assert "reports/report.errors.log" in red.output
    assert "Traceback" in (red.folder / "report.errors.log").read_text()
    assert not red.results(status="fail")

    (epcheck.folder / "conftest.py").unlink()
    assert epcheck.run("right.onnxtxt", *PARITY).status == 0
    assert not (red.folder / "report.errors.log").exists()


def wrapped(error):
    wrapper = TypeError("issues with types")
    wrapper.__cause__ = error
    return wrapper


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        wrapped(MemoryError()),
        RuntimeError("Failed to allocate memory for requested buffer of size 960000000"),
        RuntimeError("Exception during initialization: std::bad_alloc"),
    ],
)
def test_lack_of_memory_is_not_taken_for_a_missing_operator(error):
    with pytest.raises(source_errors.OutOfMemory), source_errors.ignoring_source_errors():
        raise error


def test_size_that_no_machine_has_is_the_fault_of_the_source():
    allocated = None
    with source_errors.ignoring_source_errors():
        allocated = np.zeros(1 << 58, np.uint8)
    assert allocated is None


def test_cache_stays_within_its_limit_during_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("EPCHECK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT", 100_000)
    answers = cache.AnswerCache()
    for number, size in enumerate([30_000] * 8 + [200_000]):
        answers.write(answers.path_for(number), np.zeros(size, np.uint8))
        assert sum(path.stat().st_size for path in tmp_path.glob("answers/*")) <= 100_000
    assert answers.read(answers.path_for(7)) is not None


@linux_only
def test_closed_pipe_changes_no_status(epcheck):
    write(epcheck, right=RIGHT)
    for words, status in (["run", "right.onnxtxt", *PARITY], 0), (["schema"], 0), (["rum"], 2):
        read, written = os.pipe()
        os.close(read)
        command = [sys.executable, "-m", "epcheck", *words]
        done = subprocess.run(
            command,
            cwd=epcheck.folder,
            env=epcheck.env,
            stdout=written,
            stderr=written,
            check=False,
        )
        os.close(written)
        assert done.returncode == status
