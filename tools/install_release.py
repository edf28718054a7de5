"""Installs the released epcheck into .tox/release, with the libraries that it pinned."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "aced3f7"


def install() -> None:
    folder = ROOT / ".tox" / "release"
    venv.create(folder, with_pip=False, symlinks=sys.platform != "win32")
    with tempfile.TemporaryDirectory() as source:
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, source], check=True)
        subprocess.run(["git", "-C", source, "checkout", "--quiet", RELEASE], check=True)
        pip = [sys.executable, "-m", "pip", "--python", str(folder), "install", "--quiet"]
        subprocess.run([*pip, "-c", "constraints.txt", ".[webgpu]"], check=True, cwd=source)


if __name__ == "__main__":
    install()
