import json
from pathlib import Path

import pytest

from support import open_run_context

PLANTED = json.dumps(str(Path(__file__).parent / "planted"))
CONFIG = "".join(
    f"[targets.{name}]\nenv = {{ PYTHONPATH = {PLANTED} }}\n"
    for name in ("cpu", "webgpu", "cuda", "tensorrt")
)
CONFIG += """
[targets.mixed]
stack = ["webgpu", "cuda-dry"]

[targets.cpu-first]
stack = ["cpu", "webgpu"]

[targets.unified]
package = "onnxruntime_ep_webgpu"
options = { forceCpuNodeNames = "kept" }
wraps = ["webgpu"]

[targets.faulty-unified]
package = "onnxruntime_ep_webgpu"
wraps = ["unified"]
"""
CONFIG += f"env = {{ PYTHONPATH = {PLANTED} }}\n"


class PlantedTargets:
    """Targets with planted faults, which the name of a model's graph sets off."""

    def __init__(self, run_context):
        self.run_context = run_context

    def model(self, name, body="a = Relu(x) i = Identity(a) y = Add(i, x)"):
        text = f"{name} (float[2,4,4] x) => (float[2,4,4] y) {{ {body} }}"
        return self.run_context.model(text)

    def verdict(self, name, case):
        return self.run_context.verdict(name, case)

    def in_process(self, name, case):
        def with_process(target):
            with target.process() as process:
                case(process)

        return self.verdict(name, with_process)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    run_context = open_run_context(tmp_path_factory.mktemp("planted"), CONFIG)
    yield PlantedTargets(run_context)
    run_context.close()
