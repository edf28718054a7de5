"""One benchmark on a device at a time, among all the runs on a machine."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from epcheck.errors import InputError
from epcheck.records.targets import TargetSpec

_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def device_of(spec: TargetSpec, on_cpu: bool) -> str:
    """The same for every provider that reaches the device."""
    if on_cpu:
        return "cpu"
    index = spec.options.get("device_id", str(spec.device))
    env = {**os.environ, **spec.env}
    visible = next((env[name].split(",") for name in _VISIBLE if env.get(name)), [])
    if index.isdecimal() and int(index) < len(visible):
        index = visible[int(index)].strip()
    return "device-" + re.sub(r"\W", "_", index)


@contextlib.contextmanager
def holding(devices: Iterable[str]) -> Iterator[None]:
    from filelock import FileLock

    folder = Path(os.environ.get("EPCHECK_LOCK_DIR") or tempfile.gettempdir())
    with contextlib.ExitStack() as locks:
        for device in sorted(set(devices)):  # in one order, so that two runs can't deadlock
            path = folder / f"epcheck-{device}.lock"
            try:
                locks.enter_context(FileLock(path, mode=0o666))
            except OSError as error:
                raise InputError(
                    f"{path}: can't lock the device: {error.strerror}; set EPCHECK_LOCK_DIR to a "
                    "folder that everyone who runs benchmarks here may write"
                ) from error
        yield
