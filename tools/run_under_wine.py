"""Runs epcheck under Wine, with a Windows Python and the Windows wheels.

    run_under_wine.py               compares the core suite's verdicts on `cpu` with Linux's
    run_under_wine.py --short       the same for one model
    run_under_wine.py epcheck ...   runs that command
    run_under_wine.py python ...    runs the Windows Python

The first two also run the tests in wine_faults.py. It needs wine, wine64 and micromamba on the
PATH, and a Python that has pip and epcheck. What it installs is kept in .tox/windows.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".tox" / "windows"  # tox owns .tox/wine, the folder of `tox -e wine`
PYTHON = FOLDER / "python" / "python.exe"
UV = FOLDER / "uv" / "bin" / "uv"
# Wine 8 lacks a WMI function that Python 3.12 calls, and a DLL that a later pydantic links.
RELEASE, PYDANTIC = "3.11", "pydantic==2.7.1"
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
    "WINEPREFIX": str(FOLDER / "prefix"),
    "WINEARCH": "win64",
    "WINEDEBUG": "-all",
    # numpy and ONNX Runtime crash on Wine's own C runtime, so they get that of the Python.
    "WINEDLLOVERRIDES": "ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;"
    "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=",
}
FAULTS = {
    "test_crash": ("fail", "crash", "an access violation"),
    "test_hang": ("fail", "timeout", "no answer within"),
    "test_too_much_memory": ("fail", "error", "took more than"),
    "test_next_one_runs": ("pass", None, ""),
}
"""The status, the kind and a part of the message that each test in wine_faults.py must get."""
ABSENT = ("needs Linux", "needs glibc", "this platform", "can't measure host memory")
"""A result may lack a verdict under Wine alone if its message has one of these."""

Result = dict[str, str]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, env=ENVIRONMENT)


def install() -> None:
    """Installs what is missing, and epcheck as it is now."""
    if not UV.exists():
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", FOLDER / "uv", "uv")
    if not PYTHON.exists():
        source = ["--platform", "win-64", "--override-channels", "--channel", "conda-forge"]
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(PYTHON.parent)]
        run(*create, *source, f"python={RELEASE}")
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    constraints = FOLDER / "constraints.txt"
    kept = [pin for pin in pins if not pin.startswith("pydantic")]
    constraints.write_text("\n".join([*kept, PYDANTIC]), encoding="utf-8")
    # pip would evaluate the dependencies' markers for Linux.
    pip = [str(UV), "pip", "install", "--quiet", "--python", sys.executable]
    system = ["--python-version", RELEASE, "--python-platform", "x86_64-pc-windows-msvc"]
    place = ["--target", str(PYTHON.parent / "Lib" / "site-packages")]
    run(*pip, *system, *place, "-c", constraints, "--reinstall-package", "epcheck", ROOT)


def start_wine() -> None:
    """Starts Wine's services, which would otherwise inherit a command's output and hold it open."""
    (FOLDER / "prefix").mkdir(exist_ok=True)
    for command in ["wineserver", "-p10"], ["wine", "winecfg", "-v", "win10"]:
        nowhere = subprocess.DEVNULL
        subprocess.run(command, env=ENVIRONMENT, stdin=nowhere, stdout=nowhere, stderr=nowhere)
    # The checkout gets a drive of its own. On Wine's Z:, the path /proc would lead to Linux's.
    drive = FOLDER / "prefix" / "dosdevices" / "r:"
    drive.unlink(missing_ok=True)
    drive.symlink_to(ROOT)


def windows_python(*arguments: str) -> int:
    """Runs the Windows Python, which starts only if its output is a pipe or a terminal."""
    with subprocess.Popen(
        ["wine", PYTHON, *arguments],
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        for line in process.stdout or ():
            print(line.decode(errors="replace").rstrip("\r\n"), flush=True)
    return process.returncode


def results_in(folder: str) -> dict[str, Result]:
    results = json.loads(Path(folder, "results.json").read_bytes())["results"]
    return {f"{result['check']} of {result['case']}": result for result in results}


def differences(linux: dict[str, Result], wine: dict[str, Result]) -> list[str]:
    """Describes each verdict that differs, unless Wine's says that the platform can't give one."""
    problems = [f"{name} ran on only one system" for name in sorted(linux.keys() ^ wine.keys())]
    for name in sorted(linux.keys() & wine.keys()):
        expected, got = linux[name], wine[name]
        if expected["known"] and got["known"]:  # a race may fail in several ways
            continue
        if all(expected[field] == got[field] for field in ("status", "kind", "known")):
            continue
        text = f"{name}: {expected['status']} on Linux, {got['status']} here: {got['message']}"
        no_verdict = got["status"] in ("not_run", "inconclusive")
        if no_verdict and any(words in got["message"] for words in ABSENT):
            print(text)
        else:
            problems.append(text)
    return problems


def compare_verdicts(selection: list[str]) -> list[str]:
    command = ["-m", "epcheck", "run", *selection, "--target", "cpu", "--out"]
    linux, wine = ".tox/windows/reports/linux", ".tox/windows/reports/wine"
    subprocess.run([sys.executable, *command, linux], check=True)
    status = windows_python(*command, wine)
    problems = differences(results_in(linux), results_in(wine))
    return [*problems, f"the run exited with status {status}"] if status else problems


def check_faults() -> list[str]:
    """Describes each test of wine_faults.py that doesn't get its result."""
    print("Three of the next four tests fail on purpose.", flush=True)
    out = ".tox/windows/reports/faults"
    ENVIRONMENT["EPCHECK_MEMORY_LIMIT"] = "0.5"
    options = ["-q", "--tb=line", "--confcutdir=tools"]
    own = ["--ep-target=cpu", "--ep-timeout=5", f"--ep-out={out}"]
    windows_python("-m", "pytest", "tools/wine_faults.py", *options, *own)
    results = {name.rpartition("::")[2]: result for name, result in results_in(out).items()}
    problems = []
    for name, (status, kind, words) in FAULTS.items():
        got = results.get(name)
        if not got or (got["status"], got["kind"]) != (status, kind) or words not in got["message"]:
            problems.append(f"{name} must be {status} ({kind}), but is {got}")
    return problems


def main(arguments: list[str]) -> int:
    if arguments[:1] not in ([], ["--short"], ["epcheck"], ["python"]):
        sys.exit(__doc__)
    if missing := [name for name in ("wine", "wineserver", "micromamba") if not shutil.which(name)]:
        sys.exit(f"not on the PATH: {', '.join(missing)}. Debian's Wine is in wine and wine64.")
    install()
    start_wine()
    if arguments[:1] == ["epcheck"]:
        return windows_python("-m", *arguments)
    if arguments[:1] == ["python"]:
        return windows_python(*arguments[1:])
    os.chdir(ROOT)
    shutil.rmtree(FOLDER / "reports", ignore_errors=True)
    problems = compare_verdicts(["models/mlp.onnxtxt"] if arguments else []) + check_faults()
    print("\n".join(problems) or "The verdicts agree, and each planted fault cost one result.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
