"""Checks that a target's `python` is a Python interpreter, and each library a shared library."""

from pathlib import Path

from epcheck.config.file import Config
from epcheck.errors import InputError
from epcheck.files import blaming, refuse_lfs_pointer, size_of_file
from epcheck.processes.exit_reasons import NOT_PYTHON
from epcheck.providers.stacked import members_of
from epcheck.records.messages import CUSTOM_OPS_KEY, Installation
from epcheck.records.observations import WorkerFailure
from epcheck.records.targets import TargetSpec

# The first bytes of ELF, Windows, and Mach-O for one architecture or for several.
_LIBRARY_MAGIC = (b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def check_python(spec: TargetSpec, installation: Installation | WorkerFailure) -> None:
    """Raises `InputError` if starting the target's `python` showed that it is no usable Python."""
    if not spec.python or not isinstance(installation, WorkerFailure):
        return
    if installation.exception == NOT_PYTHON:
        details = ": ".join([installation.message, *installation.log_tail.splitlines()[-1:]])
        raise InputError(
            f"target {spec.name}: `python` must be Python 3.10 or newer, "
            f"and {spec.python} is not: {details}"
        )


def check_libraries(spec: TargetSpec) -> None:
    """Raises `InputError` if the `library` of the target or of a member is no shared library."""
    for member in members_of(spec):
        if member.library:
            with blaming(f"target {spec.name}: `library` {member.library}"):
                _check_library(Path(member.library))


def check_custom_op_libraries(config: Config) -> None:
    """Raises `InputError` if one of the libraries of custom operators is no shared library."""
    for library in config.custom_op_libraries:
        with blaming(f"{config.path}: `{CUSTOM_OPS_KEY}`: {library}"):
            _check_library(Path(library))


def _check_library(path: Path) -> None:
    size_of_file(path)  # raises unless this is a regular file
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        if not file.read(4).startswith(_LIBRARY_MAGIC):
            raise InputError("not a shared library")
