"""The wheel that is built from the sdist, installed beside this environment's dependencies."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.version import Version

from epcheck.baselines import shipped_versions
from support import HEADER, NEGATE

CHECKOUT = Path(__file__).parents[2]
AWKWARD = "é [1] 5%s 模"
TRAPS = ("conftest.py", "numpy.py", "random.py", "cases/test_mine.py", "models/__init__.py")


def build(kind, project, out):
    command = [sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", out]
    subprocess.run(command, cwd=project, check=True, capture_output=True)
    (built,) = out.iterdir()
    return built


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    with tarfile.open(build("sdist", CHECKOUT, folder / "sdist")) as sdist:
        sdist.extractall(folder / "source", filter="data")
    (source,) = (folder / "source").iterdir()
    return build("wheel", source, folder / "wheel")


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """The site-packages of an environment that has the wheel, and borrows everything else."""
    root = tmp_path_factory.mktemp("installed") / AWKWARD
    venv.create(root, symlinks=True)
    folder = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
    zipfile.ZipFile(wheel).extractall(folder)
    (folder / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


@pytest.fixture
def shell(site, tmp_path):
    """Runs a command line in a project of somebody else's."""
    folder = tmp_path / f"{AWKWARD}::"
    for name in TRAPS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"raise SystemExit('{name} was imported')")
    (folder / "models/mlp.onnxtxt").write_text("not the shipped one")
    (folder / "pytest.ini").write_text("[pytest]\naddopts = --nonsense")
    env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    env |= {"LC_ALL": "C", "TMPDIR": str(folder), "EPCHECK_CACHE_DIR": str(folder / "cache")}
    env["PYTHON"] = str(site.parents[2] / "bin/python")

    def run(line):
        script = f'epcheck() {{ "$PYTHON" -P -m epcheck "$@"; }}; {line}'
        return subprocess.run(
            ["sh", "-c", script], cwd=folder, env=env, capture_output=True, encoding="utf-8"
        )

    run.folder, run.env = folder, env
    run.results = lambda: json.loads((folder / "reports/results.json").read_bytes())["results"]
    return run


def test_it_holds_the_package_and_its_data_and_nothing_else(wheel):
    homes = {"harness/epcheck": "", "cases": "data/cases", "models": "data/models"}
    wanted = {
        Path("epcheck", inside, path.relative_to(CHECKOUT / home)).as_posix()
        for home, inside in (homes | {"reports/baselines": "data/baselines"}).items()
        for path in (CHECKOUT / home).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n} == wanted


def test_a_failure_in_a_foreign_folder_is_repeated_by_the_printed_command(shell):
    shell.env |= {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (shell.folder / f"-it's {AWKWARD}.onnxtxt").write_text(HEADER + NEGATE.replace("Neg", "Nix"))
    first = shell("epcheck run ./-it* --target CPUExecutionProvider --check parity")
    (result,) = shell.results()
    assert (result["case"], result["target"]) == (f"-it's {AWKWARD}", "cpu")
    assert "Nix" in result["message"]
    again = shell("rm -r reports; " + re.search(r"repeat: (.*)", first.stdout)[1])
    assert again.returncode == first.returncode
    assert [r["message"] for r in shell.results()] == [result["message"]]


def test_known_defects_stay_known_in_a_newer_release(shell, site):
    newer = site / "onnx-99.0.0.dist-info"
    newer.mkdir()
    (newer / "METADATA").write_text("Name: onnx\nVersion: 99.0.0\n")
    done = shell("epcheck run -n 1 --target cpu -k 'emptied_domain or (parity and mlp)'")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted((r["status"], r["known"]) for r in shell.results()) == [
        ("fail", True),
        ("pass", False),
    ]
    assert "baseline is for other versions (onnx 1.24.0, not 99.0.0)" in done.stdout


def test_locked_releases_are_those_of_the_constraints():
    text = (CHECKOUT / "constraints.txt").read_text()
    pins = dict(re.findall(r"(?m)^([\w-]+)==(.*)", text))
    assert {name: pins[name] for name in shipped_versions.LOCKED} == shipped_versions.LOCKED
    for provider, versions in shipped_versions.LOCKED_BY_PROVIDER.items():
        name = provider.removesuffix("ExecutionProvider").lower()
        for library, version in versions.items():
            package = f"onnxruntime-{'ep-' * (library == 'plugin')}{name}"
            assert Version(pins[package]) == Version(version)


def test_only_a_newer_release_inherits_defects():
    assert shipped_versions.superseded({"onnxruntime": "1.20.2", "onnx": "1.24.0"}, None) == {}
    assert shipped_versions.superseded({"onnxruntime": "1.25.0"}, "CPUExecutionProvider") == {}
    assert shipped_versions.superseded({"onnxruntime": "1.25.0"}, "OpenVINOExecutionProvider") == {
        "onnxruntime": "1.24.1"
    }
