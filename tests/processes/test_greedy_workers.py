"""A worker that takes too much memory or garbles its replies is stopped, and fails one request."""

import os

import pytest

from epcheck.api.throwaway import call_request
from epcheck.processes import memory
from epcheck.processes.worker import Worker

MIB = 1 << 20


@pytest.fixture
def call(monkeypatch):
    monkeypatch.setenv(memory.VARIABLE, "0.25")
    worker = Worker()
    yield lambda function: worker.ask(call_request(function, (), {}), "call", 60)
    worker.stop()


def allocate():
    import time

    held = b"x" * (300 << 20)
    time.sleep(60)
    return len(held)


def allocate_in_a_child():
    return os.wait() if os.fork() else allocate()


def map_as_a_gpu_driver_does():
    import mmap
    import time

    with mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE, prot=0) as reserved:
        time.sleep(0.2)
        return len(reserved)


def send_a_large_reply():
    return bytes(100 << 20)


def write_to_every_descriptor():
    import contextlib

    for descriptor in range(3, 10):
        with contextlib.suppress(OSError):
            os.write(descriptor, b"a line of a native log\n")


def test_each_excess_fails_only_its_own_request(call):
    causes = {
        allocate: "took more than 0.25 GiB of memory",
        allocate_in_a_child: "took more than 0.25 GiB of memory",
        send_a_large_reply: "sent a reply of 0.10 GiB",
        write_to_every_descriptor: "sent a garbled reply",
    }
    for function, cause in causes.items():
        assert cause in call(function).failure.message
    assert call(map_as_a_gpu_driver_does).value == 1 << 40


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "cached"),
    [
        ("0::/job/step", "job", "max", "current", "inactive_file"),
        ("4:memory:/on/host", "memory", "limit_in_bytes", "usage_in_bytes", "total_inactive_file"),
    ],
)
def test_container_limit(tmp_path, monkeypatch, line, folder, limit, usage, cached):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    def stop_reason_when(size, used):
        write("7/statm", f"0 {size * MIB // os.sysconf('SC_PAGESIZE')} 0")
        write(f"{folder}/memory.{usage}", used * MIB)
        return watchdog.stop_reason()

    write("meminfo", "MemTotal: 99000000 kB\nMemAvailable: 90000000 kB")
    write("self/cgroup", line)
    write(f"{folder}/memory.{limit}", 2048 * MIB)
    write(f"{folder}/memory.stat", f"{cached} {200 * MIB}")
    monkeypatch.delenv(memory.VARIABLE, raising=False)
    for name in "_PROC", "_CGROUPS":
        monkeypatch.setattr(memory, name, tmp_path)
    for name in "total", "_cgroups":
        monkeypatch.setattr(memory, name, getattr(memory, name).__wrapped__)
    watchdog = memory.MemoryWatchdog(lambda: memory.resident_bytes(7), memory.worker_limit())
    assert stop_reason_when(100, used=2048) is None  # other processes hold the memory
    assert stop_reason_when(900, used=1900) is None  # cached files will give way
    assert stop_reason_when(900, used=2048) is None  # it has stopped growing
    assert "ran out of memory" in stop_reason_when(1000, used=2048)
    assert "more than 1.6 GiB" in stop_reason_when(1700, used=1700)
