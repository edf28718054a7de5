"""Tests the tolerance of a saved repro.py, on a provider that may use Winograd's algorithm."""

import os
import subprocess
import sys

from support import sample_table

BUG = "conv_strips_without_halo"
WIDE_CONV = """
    wide (float[1,4,4,264] x, float[4,4,3,3] w) => (float[1,4,4,264] y) {
      y = Conv<pads = [1, 1, 1, 1]>(x, w)
    }
"""


def last_word(script, bug="", noise=0.0):
    """What the script says of the sample provider, with random noise added to the output."""
    disturb = f"got = got + np.float32(np.random.default_rng(0).normal(0, {noise}, got.shape))"
    changed = script.with_name("changed.py")
    changed.write_text(script.read_text().replace("\nright = ", f"\n{disturb}\nright = ", 1))
    env = os.environ | {"SAMPLE_PROVIDER_BUG": bug}
    command = [sys.executable, changed]
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    return done.stdout.split()[-1], done.returncode


def test_a_wrong_convolution_is_wrong_until_it_is_fixed_even_by_a_noisier_algorithm(epcheck):
    epcheck.configure(sample_table(bug=BUG))
    epcheck.model("wide", WIDE_CONV)
    words = "--target", "sample", "--check", "parity", "--blame-time", "0", "--save", "saved"
    assert epcheck.run("wide.onnx", *words).status == 1
    (script,) = (epcheck.folder / "saved").rglob("repro.py")
    assert last_word(script, bug=BUG) == ("wrong", 1)
    assert last_word(script) == ("right", 0)
    # The first is too much for a direct convolution, and the second for any.
    assert last_word(script, noise=1e-5) == ("right", 0)
    assert last_word(script, noise=1e-2) == ("wrong", 1)
