"""Builds the sample provider into .tox/sample-provider, and prints the library's path.

It needs g++, and micromamba to fetch ONNX Runtime's headers from conda-forge.
"""

import hashlib
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "tools" / "sample_provider"
FOLDER = ROOT / ".tox" / "sample-provider"
LIBRARY = FOLDER / "libsample_provider.so"
PACKAGE = FOLDER / "onnxruntime"
HEADERS = PACKAGE / "include" / "onnxruntime" / "core" / "session"
# Only the kernels are worth optimizing. They are linked first, so that the linker keeps their
# copies of the inline functions that both parts have.
OPTIMIZATION = {"operators": ["-O2", "-fvect-cost-model=dynamic"], "runtime": ["-O0"]}


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"put {name} on PATH to build the sample provider")


def fetch_headers() -> None:
    create = [program("micromamba"), "create", "--quiet", "--yes", "--prefix", str(PACKAGE)]
    source = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, *source, "--no-deps", "onnxruntime-cpp=1.24.2=*cpu*"], check=True)


def compile_part(part: str) -> Path:
    """Compiles a folder's files as one unit, which parses their headers only once."""
    unit = "".join(f'#include "{path}"\n' for path in sorted((SOURCE / part).glob("*.cc")))
    bugs = tomllib.loads((SOURCE / "bugs.toml").read_text())["bugs"]
    names = ",".join(f'"{bug["name"]}"' for bug in bugs)
    flags = ["-std=c++17", "-fPIC", "-fvisibility=hidden", *OPTIMIZATION[part]]
    flags += ["-isystem", str(HEADERS), f"-DBUG_NAMES={names}"]
    result = FOLDER / f"{part}.o"
    command = [program("g++"), *flags, "-x", "c++", "-c", "-", "-o", str(result)]
    subprocess.run(command, input=unit, text=True, check=True)
    return result


def source_digest() -> str:
    paths = [Path(__file__), SOURCE / "bugs.toml", *SOURCE.rglob("*.h"), *SOURCE.rglob("*.cc")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


def build() -> None:
    """Builds the library, unless it is up to date."""
    stamp = FOLDER / "source.sha256"
    digest = source_digest()
    if LIBRARY.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    if not HEADERS.exists():
        fetch_headers()
    objects = [str(compile_part(part)) for part in OPTIMIZATION]
    subprocess.run([program("g++"), "-shared", *objects, "-o", str(LIBRARY)], check=True)
    stamp.write_text(digest)


if __name__ == "__main__":
    build()
    print(LIBRARY)
