"""Helpers that the tests share."""

import copy
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import forked_command
import numpy as np
import onnx
import pytest

from epcheck import dry, shipped
from epcheck.api.target import Target
from epcheck.checks.context import CheckContext
from epcheck.checks.outcomes import CheckFailed, NotChecked, PendingResult
from epcheck.config.settings import read_settings
from epcheck.config.shape_settings import ShapeSettings
from epcheck.model.types import Model
from epcheck.run_context import RunContext

HEADER = '<ir_version: 9, opset_import: ["": 17]>\n'
NEGATE = "negate (float[N,4] x) => (float[N,4] y) { a = Relu(x) y = Neg(a) }"
ENDLESS = """
    endless (float[N,4] x) => (float[N,4] y) <int64 trips = {4000000000000}, bool go = {1}> {
      y = Loop(trips, go, x) <body = b (int64 i, bool c, float[N,4] v) => (bool d, float[N,4] w) {
        d = Identity(c) w = Neg(v) }>
    }
"""
BATCHES = [4, 4, 8, 2, 8, 16, 1, 16]
MLP = shipped.MODELS / "mlp.onnxtxt"

needs_dry = pytest.mark.skipif(dry.why_unavailable() is not None, reason="no dry driver here")


def with_header(text, header=HEADER):
    return text if text.lstrip().startswith("<") else header + text


def parse(text):
    return onnx.parser.parse_model(with_header(text))


def provider_table(name):
    if name == "webgpu":
        if not _webgpu_opens():
            pytest.skip("WebGPU has no adapter here")
        return ""
    if name == "sample":
        return sample_table()
    return release_table(name, name)


def sample_table(target="sample", bug=""):
    """A target's table for the sample provider, with one of its planted bugs or none."""
    if "EPCHECK_TEST_SAMPLE_PROVIDER" not in os.environ:
        pytest.skip("EPCHECK_TEST_SAMPLE_PROVIDER is not set")
    return (
        f"[targets.{target}]\n"
        f"library = {json.dumps(os.environ['EPCHECK_TEST_SAMPLE_PROVIDER'])}\n"
        "build_log = 'sample provider compiled (?P<engine>\\S+)'\n"
        f"env = {{ SAMPLE_PROVIDER_BUG = {json.dumps(bug)} }}\n"
    )


def release_table(target, release):
    """The start of a target's table, on "old_openvino" (1.22.0), "cuda12" or a provider's wheel."""
    variable = f"EPCHECK_TEST_{release.upper()}_PYTHON"
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    return f"[targets.{target}]\npython = {json.dumps(os.environ[variable])}\n"


@functools.cache
def _webgpu_opens():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_run_context(Path(folder))) as run_context,
    ):
        run_context.target_pool.probe(["webgpu"])
        return run_context.target_pool.infos["webgpu"].available


class Bench(RunContext):
    """A workbench, used as the plugin uses it."""

    def __init__(self, settings, scratch, header):
        super().__init__(settings, scratch)
        self._header = header

    def model(self, source, beside=None):
        """ONNX text needs no header."""
        if isinstance(source, str) and "=>" in source:
            source = with_header(source, self._header)
        return super().model(source, beside or self.scratch)

    def target(self, name, pending=None):
        if name not in self.target_pool.infos:
            self.target_pool.probe([name])
        if not (info := self.target_pool.infos[name]).available:
            pytest.skip(info.cause)
        return Target(CheckContext(name, self, pending or PendingResult()))

    def verdict(self, name, case):
        """What the plugin would record of the test `case(target)`."""
        pending = PendingResult()
        target = self.target(name, pending)
        try:
            case(target)
        except (CheckFailed, NotChecked) as stopped:
            return stopped.verdict
        return pending.conclusion()

    def check(self, name, method, model, /, *args, **kwargs):
        """The verdict of one of the target's methods, on a model or the source of one."""
        model = model if isinstance(model, Model) else self.model(model)
        return self.verdict(name, lambda target: getattr(target, method)(model, *args, **kwargs))

    def explain(self, name, source, **dims):
        return self.target(name).explain_copies(self.model(source), **dims)

    def asking(self, **settings):
        """One with other settings, but the same workers."""
        other = copy.copy(self)
        other.settings = replace(self.settings, **settings)
        other.shapes = ShapeSettings(other.settings)
        return other

    def with_log(self, folder, text):
        (folder / "log.csv").write_text(text)
        return self.asking(shape_log=folder / "log.csv")


def open_run_context(folder, config="", header=HEADER, **options):
    (folder / "epcheck.toml").write_text(textwrap.dedent(config))
    flags = {name.replace("_", "-"): value for name, value in options.items()}
    return Bench(read_settings(flags, folder), folder / "scratch", header)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = []
    for task in tasks:
        with suppress(OSError):  # it has just ended
            children += map(int, task.read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


@dataclass
class Outcome:
    status: int
    output: str
    folder: Path

    @property
    def file(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads((self.folder / "results.json").read_text(), parse_constant=refuse)

    def results(self, **where):
        return [r for r in self.file["results"] if all(r[k] == v for k, v in where.items())]

    def one(self, **where):
        (result,) = self.results(**where)
        return result


def _default_signals():
    """A test run that a script put in the background inherits an ignored Ctrl-C and SIGHUP."""
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


class Epcheck:
    """The command and plain pytest, run as a user would, in a folder of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        self.env.pop("PYTHONSAFEPATH", None)  # a test that ran `epcheck run -n` in this process

    def __call__(self, *words):
        if not forked_command.is_possible(self.env):
            return self._run("epcheck", *words)
        status, output = forked_command.run(list(map(str, words)), self.folder, self.env, 600)
        return Outcome(status, output, self.folder / "reports")

    def run(self, *words):
        return self("run", *words)

    def pytest(self, *words):
        return self._run("pytest", "-p", "no:cacheprovider", "--ep-out=reports", *words)

    def start(self, *words):
        return subprocess.Popen(
            [sys.executable, "-m", "epcheck", "run", *map(str, words)],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=_default_signals,
        )

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def configure(self, text):
        with (self.folder / "epcheck.toml").open("a") as file:
            file.write(textwrap.dedent(text))

    def model(self, name, text):
        path = self.folder / f"{name}.onnx"
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(parse(text), path)
        return path

    def test_folder(self, name, text, *data_sets):
        """Each data set is a pair of dicts: inputs and outputs."""
        folder = self.model(f"{name}/model", text).parent
        for number, pair in enumerate(data_sets):
            data = folder / f"test_data_set_{number}"
            data.mkdir()
            for kind, values in zip(("input", "output"), pair, strict=True):
                for index, (key, value) in enumerate(values.items()):
                    tensor = onnx.numpy_helper.from_array(np.asarray(value), key)
                    (data / f"{kind}_{index}.pb").write_bytes(tensor.SerializeToString())
        return folder

    def _run(self, module, *words):
        done = subprocess.run(
            [sys.executable, "-m", module, *map(str, words)],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=600,
            check=False,
        )
        return Outcome(done.returncode, done.stdout, self.folder / "reports")
