"""Runs sessions on a dry driver, in a process of its own: dry_child.py PLAN.json RESULT.json."""

import dataclasses
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

from epcheck import dry

PROVIDERS = {
    "cuda": ["CUDAExecutionProvider"],
    "tensorrt": ["TensorrtExecutionProvider", "CUDAExecutionProvider"],
    "migraphx": ["MIGraphXExecutionProvider"],
}
CPU = "CPUExecutionProvider"
evaluator_calls = {"compiles": 0, "evaluations": 0}


def quiet_options():
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return options


def compile_model(data):
    evaluator_calls["compiles"] += 1
    session = ort.InferenceSession(data, quiet_options(), providers=[CPU])

    def evaluate(feeds):
        evaluator_calls["evaluations"] += 1
        return session.run(None, feeds)

    return evaluate


def open_session(family, model, provider_options=None, options=None):
    first, *rest = PROVIDERS[family]
    providers = [(first, provider_options or {}), *rest, CPU]
    session = ort.InferenceSession(model, options or quiet_options(), providers, enable_fallback=0)
    session.disable_fallback()
    assert session.get_providers()[0] == first
    return session


def load_arrays(path):
    with np.load(path) as arrays:
        return dict(arrays)


def session_options(weights):
    options = quiet_options()
    if weights:
        options.add_external_initializers(list(weights), list(weights.values()))
    return options


def run_session(family, driver, plan):
    """Runs a session. Returns a record of its creation, followed by a record of each run."""
    steps = []

    def step(action):
        evaluator_calls.update(compiles=0, evaluations=0)
        result, error = None, None
        try:
            result = action()
        except Exception as raised:
            error = str(raised)
        report = dataclasses.asdict(driver.take_report())
        steps.append({"error": error, **report, **evaluator_calls})
        return result

    arrays = load_arrays(plan["weights"])
    weights = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()}
    options = session_options(weights)
    options.log_severity_level = 1
    session = step(lambda: open_session(family, plan["model"], plan["options"], options))
    for feeds in map(load_arrays, plan["runs"] if session else []):
        if outputs := step(lambda feeds=feeds: session.run(None, feeds)):
            reference = ort.InferenceSession(plan["model"], session_options(weights), [CPU])
            steps[-1]["shapes"] = [list(output.shape) for output in outputs]
            steps[-1]["right"] = all(map(same, outputs, reference.run(None, feeds)))
    return steps


def same(actual, expected):
    alike = (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return alike and bool(np.allclose(actual, expected, atol=1e-4))


def main():
    plan = json.loads(Path(sys.argv[1]).read_text())
    driver = dry.install(plan["family"], compile_model)
    results = []
    for session in plan["sessions"]:
        os.write(2, b"\n<session>\n")
        results.append(run_session(plan["family"], driver, session))
    Path(sys.argv[2]).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
