"""Describes the machine, the time and the library versions of a run, for results.json."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import epcheck
from epcheck import hardware


def library_versions() -> dict[str, str]:
    return {
        "epcheck": epcheck.__version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("onnx", "numpy")},
    }


def environment() -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": platform.platform(),
        "cpu": hardware.cpu_name(),
        "cores": hardware.usable_cores(),
        "versions": library_versions(),
    }
