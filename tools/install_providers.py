"""Give each named provider an environment of its own: onnxruntime wheels overwrite each other."""

import argparse
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {
    "openvino": ["onnxruntime-openvino"],
    "migraphx": ["onnxruntime-migraphx", "onnx"],  # onnx is for its dry driver
    "rocm": ["onnxruntime-rocm", "numpy"],  # the wheel declares no dependencies
}


def install(provider: str) -> None:
    folder = ROOT / ".tox" / "providers" / provider
    # Some distributions' Pythons can't put pip into a new environment, so ours works from outside.
    venv.create(folder, with_pip=False, symlinks=sys.platform != "win32")
    pip = [sys.executable, "-m", "pip", "--python", str(folder), "install", "--quiet"]
    subprocess.run([*pip, "-c", str(ROOT / "constraints.txt"), *PACKAGES[provider]], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("providers", nargs="+", choices=PACKAGES)
    for name in parser.parse_args().providers:
        install(name)
