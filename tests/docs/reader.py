"""Follows a guide's commands, as a reader would, in a folder of their own.

Every `epcheck` and `pytest` command really runs. To keep that quick:

- installs and tox environments are only parsed, by test_docs_pages.py, and other shell is left out;
- `small`, if given, stands for every suite and every suite's case;
- a run takes one process, reruns nothing for blame, and times nothing;
- the commands that open no session run in this process.

A command whose comment starts with "red" or "a failure" must exit 1, and any other 0.
"""

import contextlib
import io
import re

from docs import pages
from epcheck import cli
from support import Outcome


def own_commands(page):
    return [each for each in pages.commands(page) if each.words[0] in ("epcheck", "pytest")]


def narrowed(words, small):
    if words[1] == "validate":
        words = [words[0], "run", "--suite", "vendor", *words[2:]]
    kept, rest = [], iter(words)
    for word in rest:
        if word in ("--suite", "-n"):
            next(rest)
        elif word == "latency":
            kept.append("parity")
        else:
            kept.append(small if word.startswith(("onnx/", "edge/")) else word)
    if "--suite" in words:
        kept.insert(2, small)
    return [*kept, "--blame-time=0"] if words[1] == "run" else kept


def _carry_out(epcheck, program, *words):
    if program == "pytest":
        return epcheck.pytest(*words)
    if words[0] in ("run", "reduce", "doctor"):
        return epcheck(*words)
    with contextlib.chdir(epcheck.folder), contextlib.redirect_stdout(io.StringIO()) as output:
        return Outcome(cli.main(words), output.getvalue(), epcheck.folder / "reports")


def follow(epcheck, command, *more, small=None, status=None):
    outcome = _carry_out(epcheck, *narrowed(command.words, small), *more)
    if status is None:
        status = int(bool(re.search(r"# (red|a failure)\b", command.line)))
    assert outcome.status == status, f"{command.line}\n{outcome.output}"
    assert_shown(command.shown, outcome.output)
    return outcome


def assert_shown(lines, output):
    assert pages.unseen(lines, output) == [], output
