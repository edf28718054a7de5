"""File locks that let only one run on a machine time a device, or fill the memory, at once."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from epcheck.errors import InputError
from epcheck.records.targets import TargetSpec


def device_of(spec: TargetSpec, on_cpu: bool) -> str:
    """The name of a target's physical device, which is the same for every provider that uses it."""
    if on_cpu:
        return "cpu"
    index = spec.options.get("device_id", str(spec.device))
    env = {**os.environ, **spec.env}
    listed = env.get("CUDA_VISIBLE_DEVICES") or env.get("HIP_VISIBLE_DEVICES")
    visible = listed.split(",") if listed else []
    if index.isdecimal() and int(index) < len(visible):
        index = visible[int(index)].strip()
    return "device-" + re.sub(r"\W", "_", index)


@contextlib.contextmanager
def holding(devices: Iterable[str]) -> Iterator[None]:
    """Waits for the lock of each device, and holds them all."""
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
