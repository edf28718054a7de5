"""The advice for an NVIDIA driver or GPU that is too old for the provider."""

import os
import subprocess

import pytest

from epcheck.hardware import NvidiaDriver
from epcheck.targets.cuda_compatibility import mismatch
from support import needs_dry, release_table

PASCAL, VOLTA, TURING, BLACKWELL = (6, 1), (7, 0), (7, 5), (12, 0)
OLD_DRIVER = "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version"
NO_CODE = "cudaErrorNoKernelImageForDevice:no kernel image is available for execution on the device"
NVML = """
#include <cstdio>
extern "C" {
int nvmlInitWithFlags(unsigned) { return 0; }
int nvmlSystemGetDriverVersion(char* out, unsigned n) { snprintf(out, n, "550.54.15"); return 0; }
int nvmlSystemGetCudaDriverVersion(int* out) { *out = 12040; return 0; }
int nvmlDeviceGetCount_v2(unsigned* out) { *out = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned, void** out) { *out = out; return 0; }
int nvmlDeviceGetCudaComputeCapability(void*, int* a, int* b) { *a = 8; *b = 0; return 0; }
}
"""


def advice(driver_cuda, gpus, wheel_cuda, evidence=""):
    explanation = mismatch(NvidiaDriver("1.2", driver_cuda, tuple(gpus)), wheel_cuda, evidence)
    return explanation and "; ".join(explanation)


@pytest.mark.parametrize(
    ("machine", "said", "not_said"),
    [
        ((12, [TURING], 13), ["to 580 or newer", "<1.27"], "cudnn-cu12"),
        ((11, [TURING], 13), ["to 580 or newer"], "<1.27"),
        ((11, [TURING], 12), ["525.60.13", "528.33 on Windows"], "<1.27"),
        ((13, [TURING], 14), ["needs CUDA 14", "update the driver"], "or newer"),
        ((12, [VOLTA], 13), ["has 7.0", "<1.27", "cudnn-cu12<9.11"], "update the driver"),
        ((11, [VOLTA], 13), ["<1.27", "525.60.13"], "580"),
        ((13, [PASCAL, TURING], 13, NO_CODE), ["has 6.1 and 7.5", "<1.27"], "driver"),
        ((13, [BLACKWELL], 12, NO_CODE), ["no kernels for compute capability 12.0"], "<1.27"),
        ((12, [TURING], None, OLD_DRIVER), ["too old for the provider"], "<1.27"),
    ],
)
def test_the_cure_suits_the_machine(machine, said, not_said):
    text = advice(*machine)
    assert [words for words in said if words not in text] == []
    assert not_said not in text


@pytest.mark.parametrize(
    "machine",
    [
        (13, [TURING], 13),
        (13, [VOLTA], 12),
        (12, [TURING], None),
        (13, [], 13),
        (13, [PASCAL, TURING], 13),
    ],
)
def test_another_failure_is_not_blamed_on_age(machine):
    assert advice(*machine, "Unknown provider option") is None


@needs_dry  # for Linux and onnxruntime-gpu
def test_doctor_compares_the_driver_with_each_wheel(epcheck):
    source, library = epcheck.write("nvml.cc", NVML), epcheck.folder / "libnvidia-ml.so.1"
    subprocess.run(["g++", "-shared", "-fPIC", "-o", library, source], check=True)
    epcheck.env["LD_LIBRARY_PATH"] = f"{epcheck.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    # The option keeps the targets from opening on a machine with a GPU too.
    unusable = "options = { device_id = 99 }\n"
    epcheck.configure(f"[targets.cuda]\n{unusable}{release_table('tensorrt', 'cuda12')}{unusable}")
    shown = epcheck._run("epcheck", "doctor", "--target", "cuda", "--target", "tensorrt")
    for_cuda_13, _, for_cuda_12 = " ".join(shown.output.split()).partition("tensorrt unavailable")
    assert shown.status == 3
    assert "550.54.15 runs CUDA 12 at most, and this onnxruntime needs CUDA 13" in for_cuda_13
    assert "cure: " in for_cuda_12
    assert "550.54.15" not in for_cuda_12
