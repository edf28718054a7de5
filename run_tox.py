"""Runs tox with these arguments on a machine that has only Python and pip.

The pinned tox is installed under .tox/, so this needs neither root nor a virtual environment.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
CONSTRAINTS = ROOT / "constraints.txt"


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("epcheck needs Python 3.11 or newer")
    pins = hashlib.sha256(CONSTRAINTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    home = ROOT / ".tox" / f"bootstrap-{pins}"
    if not home.is_dir():
        partial = home.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        install = ["install", "--quiet", "--target", str(partial), "-c", str(CONSTRAINTS), "tox"]
        if status := subprocess.call([sys.executable, "-m", "pip", *install]):
            return status
        partial.rename(home)
    # Without the site module, packages that the machine happens to have can't get in the way.
    tox = [sys.executable, "-S", "-m", "tox", *sys.argv[1:]]
    os.chdir(ROOT)
    os.environ["PYTHONPATH"] = str(home)
    if sys.platform != "win32":
        os.execv(tox[0], tox)  # so that the signal of a cancelled CI job reaches tox
    return subprocess.call(tox)


if __name__ == "__main__":
    sys.exit(main())
