"""Writes a run's failures as annotations for GitHub Actions, and keeps other text from being one.

The runner reads a command from any line of a step's output that starts with `::`, or has `##[`.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epcheck.lines import counted, joined, target_label
from epcheck.records.changes import Change
from epcheck.records.results import Result, Results
from epcheck.report.exports import visible
from epcheck.results import findings, status
from epcheck.suites.scopes import is_shipped

_MAX_ERRORS = 10
"""GitHub drops a step's further error annotations without a word."""
_MAX_MESSAGE, _MAX_TITLE = 3000, 200
_MAX_NAMED = 5
_BEFORE_END_OF_PREFIX = re.compile(r"(?:(?<![^\r\n])[^\S\r\n]*:(?=:)|##(?=\[))")


@dataclass(frozen=True)
class Annotation:
    title: str
    message: str
    case: str | None = None
    """The case whose file the annotation is shown on, if that is in the repository."""


def is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def escape_commands(stream: Any) -> None:
    r"""Makes a stream write `:\:` at the start of a line, and `##\[` anywhere."""
    write: Callable[..., Any] = stream.write
    line = ""

    def write_as_text(text: str, **keywords: Any) -> Any:
        nonlocal line
        # A prefix may arrive in pieces, so the start and the end of the line so far are kept.
        text = _BEFORE_END_OF_PREFIX.sub(r"\g<0>\\", line + text)[len(line) :]
        line = re.split(r"[\r\n]", line + text)[-1].lstrip()
        line = line if len(line) <= 3 else line[0] + "." + line[-2:]
        return write(text, **keywords)

    stream.write = write_as_text


def annotate(run: Results, project: Path) -> None:
    """Prints the run's annotations. `project` is the folder that case ids start from."""
    if is_running():
        print_commands([command(each, project) for each in annotations(run)])


def print_commands(commands: list[str]) -> None:
    """Prints workflow commands in UTF-8, and past `escape_commands`."""
    sys.stdout.flush()
    sys.stdout.buffer.write("".join(f"{line}\n" for line in commands).encode())
    sys.stdout.buffer.flush()


def annotations(run: Results) -> list[Annotation]:
    """One annotation for each reason why the run is red, as far as GitHub shows them."""
    code, reason = status.conclude(run)
    if code == status.OK:
        return []
    found = [*_unopened(run), *_failures(run), *_changes(run), *_unproven(run)]
    if len(found) > _MAX_ERRORS:
        rest = found[_MAX_ERRORS - 1 :]
        titles = "\n".join(each.title for each in rest)
        found[_MAX_ERRORS - 1 :] = [Annotation(counted(len(rest), "more problem"), titles)]
    return found or [Annotation("the run failed", reason)]


def command(annotation: Annotation, project: Path) -> str:
    """The workflow command that makes an annotation."""
    title = _escaped(_cut(f"epcheck: {annotation.title}", _MAX_TITLE), ":,")
    file = _file_in_workspace(annotation.case, project) if annotation.case else None
    place = f"file={_escaped(file, ':,')}," if file else ""
    return f"::error {place}title={title}::{_escaped(_cut(annotation.message, 4096))}"


def _failures(run: Results) -> Iterator[Annotation]:
    """Each cause of new failures, once."""
    for finding in findings.group(run.results):
        if results := [result for result in finding.results if result.newly_failed]:
            first, *others = results
            also = ", ".join(_subject(run, result) for result in others[:_MAX_NAMED])
            if len(others) > _MAX_NAMED:
                also += f" and {len(others) - _MAX_NAMED:,} more"
            message = joined(
                _cut(first.message, _MAX_MESSAGE),
                also and f"Also: {also}",
                first.repeat and f"Repeat it: {first.repeat}",
                separator="\n",
            )
            yield Annotation(f"{_subject(run, first)} failed", message, first.case)


def _unopened(run: Results) -> Iterator[Annotation]:
    for name, info in status.unopened_required_targets(run).items():
        yield Annotation(f"{name} can't be opened", joined(info.cause, info.cure, separator="\n"))


def _changes(run: Results) -> Iterator[Annotation]:
    for change in status.other_changes(run):
        subject = _subject(run, change) if change.case else target_label(run, change.target)
        message = joined(f"{change.before} before, {change.after} now", change.detail)
        yield Annotation(f"{subject} got worse", message, change.case)


def _unproven(run: Results) -> Iterator[Annotation]:
    for text in run.gaps:
        yield Annotation("the run is incomplete", text)
    for gap in status.unproven(run):
        case = gap.results[0].case if gap.results else None
        yield Annotation(f"not proven: {gap.what}", f"{gap}\n{gap.advice}", case)


def _subject(run: Results, result: Result | Change) -> str:
    where = f" on {target_label(run, result.target)}" if result.target else ""
    return f"{result.check} of {result.case}{where}"


def _file_in_workspace(case: str, project: Path) -> str | None:
    """The path of a case's model or test file from the root of the checkout, if it is in there."""
    if is_shipped(case):
        return None
    workspace = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
    names = [case + suffix for suffix in ("", ".onnx", ".onnxtxt", "/model.onnx")]
    for name in (*names, case.partition("::")[0]):
        path = Path(os.path.normpath(project.resolve() / os.path.expanduser(name)))  # noqa: PTH111
        if os.path.isfile(path) and path.is_relative_to(workspace):  # noqa: PTH113
            return path.relative_to(workspace).as_posix()
    return None


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def _escaped(text: str, also: str = "") -> str:
    """Percent-encodes what would end a command's message, and the characters in `also`."""
    return re.sub(f"[%\n{also}]", lambda match: f"%{ord(match[0]):02X}", visible(text))
