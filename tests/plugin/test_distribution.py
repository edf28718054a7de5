import os
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from epcheck.cli import main
from epcheck.config.file import load_config
from epcheck.config.targets import catalogue
from epcheck.plugin.shards import assign_shards
from epcheck.results import store
from support import NEGATE, Epcheck, needs_dry, provider_table, wait_until

pytestmark = pytest.mark.slow

WORDS = ("models", "--target", "cpu", "--baseline", "known.toml", "--blame-time", 0)
ONE = "g (float[1] x) => (float[1] y) { y = Neg(x) }"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Models, configuration and a baseline, and the results of a serial run."""
    epcheck = Epcheck(tmp_path_factory.mktemp("project"))
    for name in "a", "b", "c/a":
        epcheck.model(f"models/{name}", NEGATE)
    wrong = {"x": np.float32([1])}, {"y": np.float32([5])}
    for name in "known", "new":
        epcheck.test_folder(f"models/{name}", ONE, wrong)
    np.save(epcheck.folder / "x.npy", np.ones((3, 4), np.float32))
    epcheck.configure('[cases.b]\ninputs = { x = "x.npy" }')
    entry = 'case = ["known", "gone"]\ntarget = "cpu"\ncheck = "parity"\nkind = "mismatch"'
    epcheck.write("known.toml", f'[[known]]\n{entry}\nreason = "Planted."')
    serial = epcheck.run(*WORDS).file
    assert Counter(r["known"] for r in serial["results"] if r["kind"]) == {True: 1, False: 1}
    assert serial["stale"][0]["case"] == ["gone"]
    return epcheck, essence(serial)


def essence(file):
    results = [{k: v for k, v in r.items() if k != "metrics"} for r in file["results"]]
    return results, file["complete"], file["stale"], file["coverage"], file["targets"]


@pytest.fixture
def host(tmp_path):
    """Starts a socket worker on loopback, with a folder, cache and temp folder of its own."""
    servers = []

    def start(**variables):
        home = tmp_path / f"host{len(servers)}"
        (home / "tmp").mkdir(parents=True)
        env = (
            os.environ
            | variables
            | {"TMPDIR": str(home / "tmp"), "EPCHECK_CACHE_DIR": str(home / "cache")}
        )
        words = [sys.executable, "-um", "execnet.script.socketserver", "127.0.0.1:0"]
        with (home / "log").open("w") as log:
            servers.append(subprocess.Popen(words, cwd=home, env=env, stdout=log, stderr=log))
        port = wait_until(lambda: re.search(r"'127.0.0.1', (\d+)", (home / "log").read_text()))
        return f"--tx=socket=127.0.0.1:{port[1]}"

    yield start
    for server in servers:
        server.kill()
        server.wait()


def test_shards_merge_into_the_serial_run(project, capsys):
    epcheck, serial = project
    one, two = (str(epcheck.folder / name) for name in ("one", "two"))
    epcheck.run(*WORDS, "--shard", "1/2", "--out", one)
    epcheck.run(*WORDS, "--shard", "2/2", "--out", two)
    assert epcheck("merge", one, two).status == 1
    assert essence(epcheck("report").file) == serial
    assert main(["merge", one, "--out", f"{one}-merged"]) != 0
    assert store.read(epcheck.folder / "one-merged").gaps == ("missing shard 2/2",)
    assert main(["merge", one, two, one, "--out", f"{one}-merged"]) == 2
    assert "duplicate shard 1/2" in capsys.readouterr().err


def test_shards_are_balanced_and_a_new_case_moves_few():
    cases = [("onnx", f"onnx/test_{n}") for n in range(2228)] + [("models", n) for n in "abcde"]
    shards, more = (
        assign_shards(cases, 4),
        assign_shards([("onnx", "onnx/new"), *reversed(cases)], 4),
    )
    assert sorted(Counter(shards.values()).values()) == [558, 558, 558, 559]
    assert sum(shards[case] != more[case] for case in cases) < 50


def test_socket_workers_give_the_serial_results(project, host, tmp_path):
    epcheck, serial = project
    source = Epcheck(tmp_path / "source")
    source.write("onnxruntime/__init__.py", "raise ImportError('not built')")
    own = source.write("pytest/own.txt", "")
    run = epcheck.run(*WORDS, host(), f"{host()}//chdir={source.folder}")
    assert run.status == 1, run.output
    assert own.exists()
    assert essence(run.file) == serial
    assert [worker["targets"] for worker in run.file["environment"]["workers"]] == [["cpu"]] * 2
    assert not list(tmp_path.glob("host*/tmp/epcheck-mirror-*"))


@pytest.mark.skipif(sys.platform == "win32", reason="a shell script stands in for ssh")
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("head -n 1 >/dev/null; exit 255", "ssh could not connect or log in"),
        ("head -n 1 >/dev/null; exit 127", "venv/python didn't run as Python there"),
        ("echo Welcome; head -n 1 >/dev/null", "something printed before venv/python"),
    ],
)
def test_an_unreachable_host_gets_one_message(epcheck, script, cause):
    epcheck.write("bin/ssh", f'#!/bin/sh\necho "$@" > words\n{script}').chmod(0o755)
    epcheck.env["PATH"] = f"{epcheck.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    run = epcheck.run(epcheck.model("a", NEGATE), "--tx", "ssh=gpu1//python=venv/python")
    assert (run.status, len(run.output.splitlines())) == (2, 1), run.output
    assert f"worker ssh=gpu1 can't be started: {cause}" in run.output
    assert "ServerAliveInterval" in (epcheck.folder / "words").read_text()


def test_a_test_goes_to_the_host_that_opens_its_target(epcheck, host, tmp_path):
    provider_table("webgpu")
    epcheck.model("a", NEGATE)
    hosts = host(VK_DRIVER_FILES=str(tmp_path / "no-driver.json")), host()
    asked = "--ep-path", "a.onnx", "--ep-check", "parity", "--ep-target", "webgpu"
    run = epcheck.pytest(*asked, "--ep-target=cpu", "--dist=loadgroup", *hosts)
    assert run.status == 0, run.output
    assert sorted(r["target"] for r in run.results(status="pass")) == ["cpu", "webgpu"]
    assert "webgpu can't be opened on socket=127.0.0.1" in run.output


@needs_dry
def test_each_worker_has_a_device_and_a_lost_ones_test_is_run_again(epcheck):
    epcheck.configure("[targets.cuda]\ndevices = [3, 5]")
    epcheck.write(
        "test_own.py",
        """
        import os, pathlib, pytest

        def visible():
            return os.environ["CUDA_VISIBLE_DEVICES"]

        @pytest.mark.parametrize("n", range(6))
        def test_device(target, n, record_property):
            if n == 0 and not os.path.exists("died"):
                pathlib.Path("died").touch()
                os._exit(1)
            record_property("device", target.call(visible))
        """,
    )
    epcheck.env.pop("CUDA_VISIBLE_DEVICES", None)
    run = epcheck.pytest("--ep-target=cuda-dry", "-n2", "--dist=loadgroup")
    assert run.status == 0, run.output
    assert len(run.results(status="pass")) == 6
    assert {r["metrics"]["device"] for r in run.results()} <= {"3", "5"}
    workers = run.file["environment"]["workers"]
    assert [worker["devices"]["cuda-dry"] for worker in workers[:2]] == ["3", "5"]
    assert "was lost" in run.output


def test_visible_devices_are_dealt_without_configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,6")
    envs = [catalogue(load_config(None, tmp_path), slot)["cuda"].env for slot in (None, 0, 1, 2)]
    assert [env.get("CUDA_VISIBLE_DEVICES") for env in envs] == [None, "2", "6", "2"]
