"""Runs the command in a fork of a process that has already imported epcheck.

The tests run it hundreds of times, and the imports would take a third of that time.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_PRELOADED = [
    __name__,
    "epcheck.cli.run",
    "epcheck.plugin.epcheck_plugin",
    "epcheck.checks.parity.observe",
    "epcheck.results.store",
    "epcheck.report.terminal",
    "epcheck.report.html",
    "epcheck.report.exports.markdown",
    "epcheck.report.exports.junit",
]


def _read_at_start_up(env):
    return {k: v for k, v in env.items() if k.startswith(("PYTHON", "LANG", "LC_", "LD_"))}


_OWN_VARIABLES = _read_at_start_up(os.environ)


def is_possible(env):
    """False if the variables would make a new interpreter differ from a fork."""
    return sys.platform == "linux" and _read_at_start_up(env) == _OWN_VARIABLES


def run(words, folder, env, timeout):
    """Returns the exit status and all output of `epcheck WORDS`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    with tempfile.NamedTemporaryFile() as output:
        process = context.Process(target=_main, args=(words, folder, env, output.name))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise TimeoutError(f"epcheck {' '.join(words)}")
        return process.exitcode, Path(output.name).read_text(encoding="utf-8")


def _main(words, folder, env, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in 1, 2:
        os.dup2(descriptor, stream)
    sys.argv = ["epcheck", *words]
    sys.path.insert(0, str(folder))  # as `python -m` does
    runpy.run_module("epcheck", run_name="__main__")
