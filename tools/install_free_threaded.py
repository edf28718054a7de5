"""Make an environment with onnx on a Python that has no GIL, for the schema races."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".tox" / "providers" / "free-threaded"
RELEASE = "3.14"


def creation() -> list[str]:
    if python := shutil.which(f"python{RELEASE}t"):
        return [python, "-m", "venv", str(FOLDER)]
    if manager := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        source = ["--override-channels", "--channel", "conda-forge"]
        wanted = [f"python-freethreading={RELEASE}", "pip"]
        return [manager, "create", "--quiet", "--yes", "--prefix", str(FOLDER), *source, *wanted]
    sys.exit(f"put python{RELEASE}t on PATH, or micromamba to fetch it from conda-forge")


if __name__ == "__main__":
    interpreter = FOLDER / "bin" / "python"
    if not interpreter.exists():
        subprocess.run(creation(), check=True)
    # Its own pip: an older one would pick the wheels that are built for the GIL.
    pip = [str(interpreter), "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "-c", str(ROOT / "constraints.txt"), "onnx"], check=True)
