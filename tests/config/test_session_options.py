"""A target's session configuration entries, and what its log adds to an error."""

import subprocess
import sys
from contextlib import closing

import pytest

import epcheck as api
from epcheck.config.file import load_config
from epcheck.config.targets import catalogue
from epcheck.errors import InputError
from epcheck.processes import native_log
from support import NEGATE, open_run_context

GELU = """g (float[4,8] x) => (float[4,8] y)
    <float r = {1.4142135}, float o = {1}, float h = {0.5}, float[8] b = {1,1,1,1,1,1,1,1}>
    { z = Add(x, b) a = Div(z, r) e = Erf(a) c = Add(e, o) m = Mul(z, c) y = Mul(m, h) }"""


def test_entries_reach_the_sessions_the_results_and_the_script(epcheck):
    epcheck.configure("""
        [targets.rough]
        provider = "CPUExecutionProvider"
        session_options.optimization.enable_gelu_approximation = true
        session_options."ep.acme.license_key" = "hunter2hunter2"
    """)
    targets = "--target", "cpu", "--target", "rough"
    run = epcheck.run(epcheck.model("gelu", GELU), *targets, "--check", "parity", "--save", "saved")
    assert run.one(target="cpu")["status"] == "pass"
    assert run.one(target="rough")["metrics"]["pass"] == "GeluApproximation"
    assert run.file["targets"]["rough"]["session_options"] == {
        "optimization.enable_gelu_approximation": "1",
        "ep.acme.license_key": "${EP_ACME_LICENSE_KEY}",
    }
    written = [f for name in ("reports", "saved") for f in (epcheck.folder / name).rglob("*.*")]
    assert not any(b"hunter2" in file.read_bytes() for file in written)
    (script,) = epcheck.folder.rglob("repro.py")
    env = epcheck.env | {"EP_ACME_LICENSE_KEY": "x"}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, check=False)
    assert (done.returncode, b"wanted" in done.stdout + done.stderr) == (1, True)


def entries(path, keys):
    options = api.open_session(path).get_session_options()
    return [options.get_session_config_entry(key) for key in keys]


def test_a_compiled_model_is_not_written_beside_the_users(tmp_path):
    table = "session_options = { ep.context_enable = 1, session.intra_op.allow_spinning = true }"
    with closing(open_run_context(tmp_path, f"[targets.cpu]\n{table}")) as run_context:
        keys = ["session.intra_op.allow_spinning", "ep.context_file_path"]
        spins, path = run_context.target("cpu").call(entries, run_context.model(NEGATE).path, keys)
    assert (spins, "epcheck-context-" in path) == ("1", True)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("intra_op_num_threads = 1", "no configuration entry"),
        ("session.disable_cpu_ep_fallback = 1", "supports"),
        ("a.b = [1]", "session_options"),
        ('a.b = 2\n[targets.both]\nstack = ["cuda", "webgpu"]', "set a.b differently"),
    ],
)
def test_unusable_entries_are_refused(tmp_path, table, cause):
    first = "[targets.cuda]\nsession_options.a.b = 1\n"
    (tmp_path / "epcheck.toml").write_text(f"{first}[targets.webgpu.session_options]\n{table}")
    with pytest.raises(InputError, match=cause):
        catalogue(load_config(None, tmp_path))


def logged(level, text):
    return f"2026-01-02 03:04:05.678 [{level}:onnxruntime:, acme.cc:12 Compile] {text}\n"


def test_only_what_the_log_adds_to_an_error_is_kept():
    usual = logged("W", "Mapped weights are off") + logged("V", "a dump:\n  error_mode=1")
    warned, echo = logged("W", "Conv failed validation"), logged("E", "Exception: no graph")
    cause = logged("E", "tile too wide") + "acme-cc: fatal: 3 registers short\n"
    assert native_log.complaints(usual + echo, "no graph") == ()
    assert native_log.complaints(usual + warned + echo, "no graph") == ("Conv failed validation",)
    assert native_log.complaints(warned + cause + usual * 50 + echo, "no graph") == (
        "tile too wide",
        "acme-cc: fatal: 3 registers short",
    )


def test_an_error_comes_with_what_the_provider_printed(epcheck):
    epcheck.write(
        "site/sitecustomize.py",
        """
        import os, onnxruntime

        create = onnxruntime.InferenceSession.__init__

        def refusing(self, model, *args, **kwargs):
            if isinstance(model, str):  # a probe is bytes
                os.write(2, b"acme: error: seat hunter2hunter2 has expired\\n")
                raise RuntimeError("compilation stopped")
            create(self, model, *args, **kwargs)

        onnxruntime.InferenceSession.__init__ = refusing
        """,
    )
    epcheck.configure(f"""
        [targets.cpu.env]
        PYTHONPATH = {str(epcheck.folder / "site")!r}
        SEAT = "hunter2hunter2"
    """)
    run = epcheck.run(
        epcheck.model("a", NEGATE), "--target=cpu", "--check=parity", "--blame-time=0"
    )
    assert "logged: acme: error: seat ${SEAT} has expired" in run.output
