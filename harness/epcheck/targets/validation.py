"""Tells whether a target's `python` is a Python, and its `library` a shared library."""

from pathlib import Path

from epcheck.errors import InputError
from epcheck.files import blaming, refuse_lfs_pointer, size_of_file
from epcheck.processes.exit_reasons import NOT_PYTHON
from epcheck.providers.stacked import members_of
from epcheck.records.messages import Installation
from epcheck.records.observations import WorkerFailure
from epcheck.records.targets import TargetSpec

# ELF, Windows, and Mach-O for one architecture or several.
_LIBRARY_MAGIC = (b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def check_python(spec: TargetSpec, installation: Installation | WorkerFailure) -> None:
    if (
        spec.python
        and isinstance(installation, WorkerFailure)
        and installation.exception == NOT_PYTHON
    ):
        said = ": ".join([installation.message, *installation.log_tail.splitlines()[-1:]])
        raise InputError(
            f"target {spec.name}: `python` must be Python 3.10 or newer, "
            f"and {spec.python} is not: {said}"
        )


def check_libraries(spec: TargetSpec) -> None:
    for library in filter(None, (member.library for member in members_of(spec))):
        with blaming(f"target {spec.name}: `library` {library}"):
            _check_library(Path(library))


def _check_library(path: Path) -> None:
    size_of_file(path)
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        if not file.read(4).startswith(_LIBRARY_MAGIC):
            raise InputError("not a shared library")
