"""Give each named provider an environment of its own: onnxruntime wheels overwrite each other."""

import argparse
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The libraries that the CUDA provider links, and nvrtc, which cuDNN loads.
CUDA_12 = (
    "nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12 nvidia-cudnn-cu12 "
    "nvidia-cufft-cu12 nvidia-curand-cu12"
)
# The wheel, and what a worker needs beside it: numpy, and onnx for a dry driver or `schemas`.
PACKAGES = {
    "openvino": ("onnxruntime-openvino", "onnx"),
    "migraphx": ("onnxruntime-migraphx", "onnx"),
    "rocm": ("onnxruntime-rocm", "onnx"),
    "directml": ("onnxruntime-directml", "onnx"),
    "qnn": ("onnxruntime-qnn", "onnx onnxruntime"),  # a plugin, for the wheel without CUDA
    # 1.26 is the last release for CUDA 12.
    "cuda-1.26": ("onnxruntime-gpu==1.26.0", f"onnx {CUDA_12}"),
    "tensorrt-1.26": ("onnxruntime-gpu==1.26.0", f"onnx {CUDA_12} tensorrt-cu12-libs"),
    "openvino-1.22": ("onnxruntime-openvino==1.22.0", "numpy"),
    "cuda12": ("onnxruntime-gpu==1.23.2", "onnx"),  # for the dry drivers only
    "backend-test": ("onnxruntime", "onnx pytest"),  # the peer in benchmarks/speed.py
}


def install(provider: str) -> None:
    folder = ROOT / ".tox" / "providers" / provider
    # Some distributions' Pythons can't put pip into a new environment, so ours works from outside.
    venv.create(folder, with_pip=False, symlinks=sys.platform != "win32")
    pip = [sys.executable, "-m", "pip", "--python", str(folder), "install", "--quiet"]
    locked = ["-c", str(ROOT / "constraints.txt")]
    wheel, beside = PACKAGES[provider]
    subprocess.run([*pip, "--no-warn-conflicts", *locked, *beside.split()], check=True)
    # The wheels' own dependencies serve only their tools, and sympy is slow to install.
    subprocess.run([*pip, "--no-deps", *([] if "==" in wheel else locked), wheel], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("providers", nargs="+", choices=PACKAGES)
    for name in parser.parse_args().providers:
        install(name)
