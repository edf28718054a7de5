"""How workers on other hosts are reached, and what it means when one can't be."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import execnet
import pytest

from epcheck.errors import InputError

# Without these, ssh waits for hours on a host that has lost its power or its network. It takes the
# first value of an option, so those in the specification win.
_PATIENCE = " -o ConnectTimeout=60 -o ServerAliveInterval=15 -o ServerAliveCountMax=4"
_SENT_BY_XDIST = ("pytest", "_pytest")
_FORMS = "ssh=HOST//python=PATH, socket=HOST:PORT or popen"
_KINDS = ("ssh", "socket", "popen", "vagrant_ssh", "via")


def prepare(manager: Any, specs: Sequence[Any]) -> None:
    """`manager` is pytest-xdist's, before it has started a worker."""
    for spec in specs:
        if not any(getattr(spec, kind) for kind in _KINDS) or True in (spec.ssh, spec.socket):
            raise InputError(f"--tx needs {_FORMS}")
        if spec.ssh:
            spec.ssh += _PATIENCE
    # A host that has epcheck has a pytest that fits its own plugins. Copying ours would also empty
    # any folder of that name in `chdir`.
    installed = Path(pytest.__file__).resolve().parent.parent
    unwanted = [installed / name for name in _SENT_BY_XDIST]
    manager.roots = [root for root in manager.roots if root not in unwanted]


def name_of(spec: Any) -> str:
    """Without its `env:` parts, which may be secret."""
    if spec.ssh:
        return f"ssh={spec.ssh.removesuffix(_PATIENCE)}"
    return f"socket={spec.socket}" if spec.socket else "popen"


def own_folder(spec: Any, current: str) -> str:
    """The one that the user named, or else where the login or the server began."""
    named = not spec.chdir or any(part.startswith("chdir=") for part in str(spec).split("//"))
    return current if named else str(PurePosixPath(current).parent)


def why_unreachable(spec: Any, error: BaseException) -> str:
    """ssh and the host's shell have written their own complaints to the terminal."""
    if isinstance(error, execnet.RemoteError):
        return str(error).strip().rpartition("\n")[2]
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
    text = str(error).strip().rpartition("\n")[2]
    if text != "Not properly terminated":  # all that pytest-xdist knows
        return text
    return "its process ended" + " or its connection broke" * (not spec.popen)
