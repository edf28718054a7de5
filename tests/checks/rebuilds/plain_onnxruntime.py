"""A script that passes advised options to onnxruntime as a user would, but on the dry driver.

Reads jobs as JSON, and prints the driver's own count of builds at creation and in each run.
"""

import json
import sys

import numpy as np
import onnxruntime as ort

from epcheck import dry
from epcheck.worker.sessions import compile_silently

driver = dry.install("tensorrt", compile_silently)
counts = []
for job in json.load(sys.stdin):
    providers = [("TensorrtExecutionProvider", job["options"]), "CUDAExecutionProvider"]
    session = ort.InferenceSession(job["model"], providers=providers, enable_fallback=0)
    session.disable_fallback()
    builds = [driver.take_report().builds]
    for step in job["steps"]:
        session.run(None, {name: np.ones(shape, dtype) for name, (shape, dtype) in step.items()})
        builds.append(driver.take_report().builds)
    counts.append(builds)
print(json.dumps(counts))
