"""Prepares the connections to pytest-xdist's workers, and explains why one failed.

A `spec` here is execnet's parsed form of one `--tx` value, such as `ssh=HOST//python=PATH`.
"""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import execnet
import pytest

from epcheck.errors import InputError
from epcheck.plugin import compat

# Without these, ssh waits for hours on a host that has lost its power or its network. It takes the
# first value of an option, so the user's own values win.
_SSH_TIMEOUTS = " -o ConnectTimeout=60 -o ServerAliveInterval=15 -o ServerAliveCountMax=4"
_CONNECTION_KINDS = ("ssh", "socket", "popen", "vagrant_ssh", "via")


def prepare(config: pytest.Config, specs: Sequence[Any]) -> None:
    """Checks the specs, gives ssh timeouts, and keeps pytest-xdist from copying pytest itself."""
    for spec in specs:
        lacks_host = spec.ssh is True or spec.socket is True
        if lacks_host or not any(getattr(spec, kind) for kind in _CONNECTION_KINDS):
            raise InputError("--tx needs ssh=HOST//python=PATH, socket=HOST:PORT or popen")
        if spec.ssh:
            spec.ssh += _SSH_TIMEOUTS
    # A host that has epcheck has a pytest that fits its own plugins. Copying ours would also empty
    # any folder of that name in `chdir`.
    installed = Path(pytest.__file__).resolve().parent.parent
    folders = compat.copied_folders(config)
    folders[:] = [f for f in folders if f not in (installed / "pytest", installed / "_pytest")]


def name_of(spec: Any) -> str:
    """Names a worker's connection in messages, without its `env:` parts, which may be secret."""
    if spec.ssh:
        return f"ssh={spec.ssh.removesuffix(_SSH_TIMEOUTS)}"
    return f"socket={spec.socket}" if spec.socket else "popen"


def base_folder(spec: Any, current: str) -> str:
    """The folder for relative paths on a host: the user's `chdir`, or where its process began.

    `current` is the worker's folder, which is one level down if pytest-xdist chose the `chdir`.
    """
    user_chose = any(part.startswith("chdir=") for part in str(spec).split("//"))
    return current if user_chose or not spec.chdir else str(PurePosixPath(current).parent)


def why_unreachable(spec: Any, error: BaseException) -> str:
    """Says why a worker didn't start. ssh and the host's shell have printed their own errors."""
    if isinstance(error, execnet.RemoteError):
        return _last_line(error)
    if isinstance(error, InputError) or not (spec.ssh or spec.popen):
        return str(error)
    if isinstance(error, execnet.HostNotFound):
        return "ssh could not connect or log in, for the reason that it gives above"
    python = spec.python or "python"
    if isinstance(error, AssertionError):
        return (
            f"something printed before {python} began; "
            "a login script must print nothing when ssh is given a command"
        )
    return (
        f"{python} didn't run as Python there, or the connection closed; "
        "give the interpreter that has epcheck as //python=PATH"
    )


def why_lost(spec: Any, error: object) -> str:
    """Says why a running worker went away."""
    if _last_line(error) != "Not properly terminated":  # which is all that pytest-xdist knows
        return _last_line(error)
    return "its process ended" if spec.popen else "its process ended or its connection broke"


def _last_line(error: object) -> str:
    return str(error).strip().rpartition("\n")[2]
