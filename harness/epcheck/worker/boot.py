"""A worker's entry point, run as a script by an interpreter that may not have epcheck."""

from __future__ import annotations

import importlib.util
import io
import sys
from pathlib import Path


def _import_epcheck() -> None:
    """Imports the epcheck package that this file is in, without adding to `sys.path`.

    Adding the package's parent would bring the harness's whole site-packages, its onnxruntime
    included, into the vendor's environment.
    """
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("epcheck", here.parent / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["epcheck"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def _prepare_for_windows() -> None:
    """Makes Python log in UTF-8, and turns off the dialogs on which a run would wait for ever."""
    if sys.platform != "win32":
        return
    import msvcrt

    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    msvcrt.SetErrorMode(
        msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX | msvcrt.SEM_NOOPENFILEERRORBOX
    )


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("it is Python " + sys.version.split()[0])
    _prepare_for_windows()
    _import_epcheck()
    from epcheck.worker.serve import serve

    serve(parent=int(sys.argv[1]))
