"""An output that nothing writes is wrong, even where fresh memory would be right."""

import subprocess
import sys

import numpy as np
import pytest

from epcheck.checks.parity.unwritten import count_unwritten

# The CPU's kernel returns early. So large an output comes straight from the system, zeroed.
NO_TERMS = (
    "g (uint8[1024,0] a, uint8[0,1024] b) => (int32[1024,1024] y) { y = MatMulInteger(a, b) }"
)


def test_an_unwritten_output_is_no_pass_for_zeros_and_its_script_fails_too(epcheck):
    epcheck.model("no_terms", NO_TERMS)
    run = epcheck("run", "no_terms.onnx", "--target=cpu", "--check=parity", "--save=saved")
    assert run.status == 1, run.output
    assert "1048576 of them never written" in " ".join(run.output.split())
    (script,) = (epcheck.folder / "saved").rglob("repro.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.stdout.endswith("wrong\n"), done.stderr


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
def test_only_the_filled_elements_count(dtype):
    expected = np.ones((3, 4), dtype)
    got = expected + 1
    assert count_unwritten(got, expected) == 0
    got[1].view(np.uint8)[:] = 0x5A
    assert count_unwritten(got, expected) == 4
    assert count_unwritten(got, got) == 0


def test_a_stray_90_among_bytes_is_chance():
    assert count_unwritten(np.uint8([90, 1, 90, 90, 2, 90]), np.zeros(6, np.uint8)) == 0
