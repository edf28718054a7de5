"""Installing the dry driver: its settings, why it may be unavailable, and its own faults."""

import platform

import pytest

from epcheck.dry import install, why_unavailable
from epcheck.dry.builds import BuildSimulator
from epcheck.dry.call_counts import CallCounts
from epcheck.dry.errors import FAULT_EXIT, FAULT_MARK, DryUnavailable
from epcheck.dry.settings import DrySettings, read_settings

SIMPLE = "g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }"


def last_error(child):
    return child.stderr.splitlines()[-1].removeprefix("epcheck.dry.errors.")


def test_importing_is_light(dry):
    child = dry.script("""
        import sys
        import epcheck.dry, epcheck.dry.elf_reader
        print(sorted({"numpy", "onnx", "onnxruntime"} & set(sys.modules)))
    """)
    assert child.stdout == "[]\n"


def test_cuda_needs_neither_onnx_nor_a_real_library(dry):
    model = dry.session(SIMPLE)["model"]
    child = dry.script(f"""
        import sys
        sys.modules["onnx"] = None
        from dry_child import *
        dry.install("cuda", None)
        open_session("cuda", {model!r}).run(None, {{"x": np.ones((1, 4), np.float32)}})
        print(Path("/proc/self/maps").read_text())
    """)
    assert child.returncode == 0, child.stderr
    mapped = [line for line in child.stdout.splitlines() if "/libcu" in line]
    assert mapped
    assert all("epcheck-dry-" in line for line in mapped)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("dry.install('rocm', None)", "there is no dry driver 'rocm'"),
        ("dry.install('migraphx', None)", "it comes with onnxruntime-migraphx"),
        ("sys.modules['onnx'] = None; dry.install('tensorrt', None)", "needs onnx"),
        ("dry.install('cuda', None); dry.install('cuda', None)", "already installed"),
        ("tempfile.tempdir = 'missing'; dry.install('cuda', None)", "point TMPDIR at another"),
    ],
)
def test_install_names_the_cause(dry, code, cause):
    message = last_error(dry.script(f"import sys, tempfile; from epcheck import dry; {code}"))
    assert message.startswith("DryUnavailable")
    assert cause in message


def test_a_real_library_that_would_shadow_the_stubs_is_noticed(dry):
    child = dry.script("""
        import ctypes, pathlib
        from epcheck import dry
        from epcheck.dry.elf_writer import write_library
        pathlib.Path("libreal.so").write_bytes(write_library("libreal.so", ["cudaMalloc"]).data)
        ctypes.CDLL("./libreal.so", ctypes.RTLD_GLOBAL)
        dry.install("cuda", None)
    """)
    assert "a real library that defines cudaMalloc" in last_error(child)


def test_other_platforms_get_a_reason(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert "this is Darwin" in why_unavailable()
    with pytest.raises(DryUnavailable, match="Linux x86-64 with glibc"):
        install("cuda", None)


def test_a_bug_in_the_dry_driver_ends_the_process_with_its_mark(dry):
    model = dry.session(SIMPLE)["model"]
    child = dry.script(f"""
        from dry_child import *
        from epcheck.dry.tensorrt import parser
        parser.declined_nodes = lambda *arguments: 1 / 0
        dry.install("tensorrt", compile_model)
        open_session("tensorrt", {model!r})
    """)
    assert child.returncode == FAULT_EXIT
    assert any(line.startswith(FAULT_MARK) for line in child.stderr.splitlines())
    assert "ZeroDivisionError" in child.stderr


def test_a_session_may_outlive_the_interpreter(dry):
    model = dry.session(SIMPLE)["model"]
    child = dry.script(f"""
        from dry_child import *
        dry.install("tensorrt", compile_model)
        session = open_session("tensorrt", {model!r})
        session.run(None, {{"x": np.ones((1, 4), np.float32)}})
    """)
    assert (child.returncode, child.stderr) == (0, "")


def test_settings_are_read():
    assert read_settings({}) == DrySettings()
    assert read_settings(
        {
            "EPCHECK_DRY_BUILD_SECONDS": "0.25",
            "EPCHECK_DRY_DECLINE": "Relu, Neg,",
            "EPCHECK_DRY_FAIL_BUILDS": "0,2",
        }
    ) == DrySettings(0.25, frozenset({"Relu", "Neg"}), frozenset({0, 2}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("EPCHECK_DRY_BUILD_SECONDS", "soon"),
        ("EPCHECK_DRY_BUILD_SECONDS", "-1"),
        ("EPCHECK_DRY_BUILD_SECONDS", "nan"),
        ("EPCHECK_DRY_DECLINE", "Relu;Neg"),
        ("EPCHECK_DRY_FAIL_BUILDS", "1,-2"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(DryUnavailable, match=f"{name}='{value}'"):
        read_settings({name: value})


def test_a_build_sleeps_as_long_as_asked(monkeypatch):
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    with BuildSimulator(DrySettings(build_seconds=90), CallCounts()).attempt():
        assert slept == [90]
