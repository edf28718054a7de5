"""The code for Windows that runs on any system: logs, exit codes, command lines and DLLs."""

import ctypes
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pip
import pytest

from epcheck.model import native
from epcheck.processes import command_lines, exit_reasons, forked_call, native_log
from epcheck.records.results import Result, Results
from epcheck.results.run_warnings import warnings_of
from epcheck.worker.windows_dlls import imported_dlls

LINE = "2026-01-02 03:04:05.6789012 [I:onnxruntime:, a.cc:7 f] node né节点😀 一\u0a41一\n"


def test_log_mixes_utf16_and_utf8_at_any_offset():
    wide = f"\x1b[0;93m{LINE}\nx\n  more\n"
    log = b"odd\r\n" + wide.encode("utf-16-le") + "é 节".encode() + LINE.encode("utf-16-le")
    text = native_log.decode(log)
    assert text == f"odd\n{wide}é 节{LINE}"
    assert len(list(native_log.entries(text))) == 2


def test_log_that_a_crash_cut_short():
    log = (LINE + "last words").encode("utf-16-le")[:-1]
    assert native_log.decode(log) == f"{LINE}last word\ufffd"


def test_utf8_log_with_null_bytes_stays_utf8():
    assert native_log.decode("a\0b\0 é\n".encode()) == "a\0b\0 é\n"


@pytest.mark.parametrize(
    ("status", "words", "signal"),
    [
        (3221225477, "died of an access violation (0xC0000005)", "SIGSEGV"),
        (0xC00000FD, "died of a stack overflow (0xC00000FD)", "SIGSEGV"),
        (0xC0001234, "died of an exception (0xC0001234)", None),
        (3, "exited with status 3", None),
    ],
)
def test_exit_codes_are_named(status, words, signal):
    failure = exit_reasons.of_exit_status(status, "run", "")
    assert (failure.kind, failure.message) == ("crash", f"the worker {words}")
    assert failure.signal == signal


@pytest.mark.parametrize("word", ["my models\\", 'a "b\\" c', "\\\\host\\a b\\c", "", "it's x"])
def test_words_are_quoted_as_windows_programs_read_them(word):
    command = command_lines.join(["run", word, "-v"], windows=True)
    assert command == subprocess.list2cmdline(["run", word, "-v"])
    assert command_lines.split(command, windows=True) == ["run", word, "-v"]


def test_what_cmd_or_powershell_would_interpret_is_quoted():
    words = ["C:\\m\\a.onnx", "--dim", "N=4,8", "--ep-target=cpu", "t[a]", "a&b", "-a.b"]
    expected = 'C:\\m\\a.onnx --dim "N=4,8" --ep-target=cpu "t[a]" "a&b" "-a.b"'
    assert command_lines.join(words, windows=True) == expected


def test_imports_of_a_real_windows_program():
    launcher = Path(pip.__file__).parent / "_vendor" / "distlib" / "t64.exe"
    assert imported_dlls(launcher) == ["KERNEL32.dll", "SHLWAPI.dll"]


@pytest.mark.parametrize(
    ("platform", "count"),
    [("Windows-10-10.0.19045-SP0", 2), ("macOS-15.1-arm64", 2), ("Linux-6.1-x86_64", 0)],
)
def test_a_run_says_what_its_system_cannot_check(platform, count):
    passed = Result(case="mlp", target="cpu", check="state", status="pass")
    run = Results(format=1, environment={"platform": platform}, targets={}, results=(passed,))
    assert len(warnings_of(run)) == count


def test_without_fork_a_worker_contains_native_code(monkeypatch):
    monkeypatch.setattr(forked_call, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(forked_call.NativeCrashError, match=r"it crashed on it .*SIGSEGV"):
        forked_call.call_isolated("it", partial(ctypes.string_at, 0), 0)
    model = native.parse_text("<ir_version: 10> g (float x) => (float y) { y = Relu(x) }")
    assert model.graph.node[0].op_type == "Relu"
    with pytest.raises(native.NativeError, match="ParseError"):
        native.parse_text("not a model")
    forked_call._worker().stop()
