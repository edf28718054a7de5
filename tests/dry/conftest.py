"""Fixtures that run sessions on the dry driver, each time in a new process.

The dry driver can't be uninstalled, so it must stay out of pytest's own process.
"""

import itertools
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import epcheck

HERE = Path(__file__).parent
HEADER = '<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>'


@dataclass
class SessionOutcome:
    """What `dry_child` recorded for a session's creation and for each run, and the native log."""

    creation: SimpleNamespace
    runs: list
    log: str

    @property
    def builds(self):
        return [step.builds for step in (self.creation, *self.runs)]

    @property
    def limits(self):
        return [limit for step in (self.creation, *self.runs) for limit in step.limits]

    @property
    def right(self):
        """For each run, whether its outputs matched the CPU provider's."""
        return [getattr(step, "right", False) for step in self.runs]


class DryProcesses:
    """Describes sessions, and runs them or a script in a child process of `python`."""

    def __init__(self, folder, python):
        self._folder = folder
        self._python = python
        self._numbers = itertools.count()

    @staticmethod
    def parse(text, **weights):
        model = onnx.parser.parse_model(HEADER + text)
        for name, array in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return model

    def session(self, model, *runs, weights=None, **options):
        """Describes a session for `run`, with one dict of feeds for each of its runs.

        `model` is ONNX text, a model or a path. `weights` are passed in memory.
        """
        if not isinstance(model, Path):
            path = self._new_path(".onnx")
            onnx.save(self.parse(model) if isinstance(model, str) else model, path)
            model = path
        return {
            "model": str(model),
            "runs": [self._save(feeds) for feeds in runs],
            "weights": self._save(weights or {}),
            "options": options,
        }

    def run(self, family, *sessions, **env):
        """The outcome of each session, all in one new process."""
        plan, result = self._new_path(".json"), self._new_path(".json")
        plan.write_text(json.dumps({"family": family, "sessions": sessions}))
        child = self._start([HERE / "dry_child.py", plan, result], env)
        assert child.returncode == 0, child.stderr[-3000:]
        logs = child.stderr.split("<session>")[1:]
        results = json.loads(result.read_text(), object_hook=lambda step: SimpleNamespace(**step))
        return [
            SessionOutcome(steps[0], steps[1:], log)
            for steps, log in zip(results, logs, strict=True)
        ]

    def script(self, code, **env):
        """Runs Python source, which may import `dry_child`."""
        return self._start(["-c", textwrap.dedent(code)], env)

    def _start(self, arguments, env):
        # Only these two folders: the interpreter may be another environment's.
        path = os.pathsep.join([str(HERE), str(self._source_root())])
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("EPCHECK_DRY_")}
        # glibc then scribbles over freed memory, so that a use after free fails every time.
        inherited["MALLOC_PERTURB_"] = "165"
        return subprocess.run(
            [self._python, *arguments],
            env={**inherited, "ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": path, **env},
            cwd=self._folder,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def _source_root(self):
        """A folder that holds epcheck alone, also where it is installed beside onnxruntime."""
        root = self._folder / "source"
        if not root.exists():
            root.mkdir()
            (root / "epcheck").symlink_to(Path(epcheck.__file__).parent)
        return root

    def _save(self, arrays):
        path = self._new_path(".npz")
        np.savez(path, **arrays)
        return str(path)

    def _new_path(self, suffix):
        return self._folder / f"file{next(self._numbers)}{suffix}"


@pytest.fixture
def dry(tmp_path):
    from epcheck.dry import why_unavailable

    if reason := why_unavailable():
        pytest.skip(reason)
    return DryProcesses(tmp_path, sys.executable)


@pytest.fixture
def dry_amd(tmp_path):
    python = os.environ.get("EPCHECK_TEST_MIGRAPHX_PYTHON")
    if not python:
        pytest.skip("set EPCHECK_TEST_MIGRAPHX_PYTHON to a Python with onnxruntime-migraphx")
    return DryProcesses(tmp_path, Path(python).absolute())


@pytest.fixture
def floats():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape).astype(np.float32)
