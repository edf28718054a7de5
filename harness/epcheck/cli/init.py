"""`epcheck init`: writes an epcheck.toml for some models, and tries it once.

The trial shows which targets decline a model, and gives the counts for the budgets.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from epcheck.baselines.file import BaselineFile
from epcheck.baselines.text import BaselineText
from epcheck.checks.rebuilds.observe import has_one_stored_shape
from epcheck.cli.console import open_console, show
from epcheck.cli.init_text import Draft, ModelDraft, as_toml
from epcheck.config.case_ids import with_ids
from epcheck.config.case_settings import CaseSettings
from epcheck.config.case_tables import CaseTable
from epcheck.config.file import Config, find_config
from epcheck.config.settings import read_settings
from epcheck.errors import InputError
from epcheck.files import blaming
from epcheck.lines import counted, first_line, printable_lines
from epcheck.loading.discover import Case
from epcheck.model.types import Model, Step
from epcheck.options import DEFAULT_BASELINE
from epcheck.records.results import Result, Results
from epcheck.results import status, store
from epcheck.results.baseline_update import BaselineUpdate
from epcheck.run_context import RunContext

_FILE = Path("epcheck.toml")


def main(arguments: argparse.Namespace) -> int:
    _refuse_to_replace()
    with tempfile.TemporaryDirectory(prefix="epcheck-") as scratch:
        draft, one_shape = _first_draft(arguments.path, Path(scratch))
        text = as_toml(draft)
        with blaming(_FILE), _FILE.open("x", encoding="utf-8") as file:
            file.write(text)
        quick = [name for name in draft.targets if name not in draft.untried]
        _print(f"Trying {counted(len(draft.models), 'model')} on {', '.join(quick)}.")
        run = _try(quick, Path(scratch) / "out")
    _revise(draft, run, one_shape)
    store.replace_file(_FILE, as_toml(draft).encode())

    _print(f"Wrote {_FILE}, with the targets {', '.join(draft.targets)}.")
    for name, why in draft.left_out.items():
        _print(f"Left out {name}: {why}")
    if draft.baseline:
        _print(f"Wrote {draft.baseline}, with what is accepted as it is today. Review it.")
    if failed := sum(result.newly_failed for result in run.results):
        _print(f"{counted(failed, 'check fails', 'checks fail')} today. `epcheck run` says why.")
    if unjudged := sorted({result.case for result in run.results} - _judged_cases(run)):
        which = unjudged[0] + (f" and {len(unjudged) - 1} more" if unjudged[1:] else "")
        _print(f"The outputs of {which} get no verdict today. `epcheck run` says why.")
    if any(model.dims for model in draft.models):
        _print("The sizes in it are guesses: put in those of your traffic.")
    _print("Next: epcheck run")
    return status.OK


def _print(text: str) -> None:
    show(open_console(), printable_lines([[(text, "")]]))


def _refuse_to_replace() -> None:
    """Refuses a folder that has a configuration, or that one further up applies to."""
    path = _FILE if os.path.lexists(_FILE) else find_config(None, Path.cwd())[0]
    if path is None:
        return
    if path.absolute().parent == Path.cwd():
        raise InputError(f"{path.name} configures epcheck already: edit it, or move it away first")
    _print(f"note: in this folder, the new file takes the place of {path}")


def _first_draft(paths: list[str], scratch: Path) -> tuple[Draft, set[str]]:
    """Reads the models and probes the targets, with no configuration.

    Also returns the dynamic models whose stored data has one shape.
    """
    settings = read_settings({"path": paths, "config": os.devnull}, Path.cwd())
    cases = with_ids(settings.cases, Path.cwd())  # the new file makes this folder the project's
    with closing(RunContext(replace(settings, cases=tuple(cases)), scratch)) as run_context:
        models = [_describe(case, cases, run_context) for case in cases]
        one_shape = {case.id for case in cases if _has_one_shape(run_context.load(case))}
        pool = run_context.target_pool
        pool.choose(())
    opened = {name: info for name, info in pool.infos.items() if info.available}
    if not opened:
        raise InputError("no target opens here; `epcheck doctor` says why")
    real = [name for name, info in opened.items() if not info.dry]
    slow = [name for name in real if pool.workers[name].provider.slow_builds]
    unopened = {
        name: f"it can't be opened here ({first_line(info.cause or '', 200)})"
        for name, info in pool.infos.items()
        if info.required and not info.available
    }
    return Draft(list(map(_as_written, paths)), opened, slow, unopened, models), one_shape


def _has_one_shape(model: Model) -> bool:
    return bool(model.stored) and has_one_stored_shape(model, model.stored)


def _as_written(path: str) -> str:
    """A path for the file: relative if it is in this folder, and with forward slashes."""
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its name)
    inside = absolute.is_relative_to(Path.cwd())
    text = (absolute.relative_to(Path.cwd()) if inside else Path(path)).as_posix()
    if not text.isprintable() and text != text.encode(errors="replace").decode():
        raise InputError(f"{text}: a TOML file can't hold this name, which is not Unicode")
    return f"./{text}" if text.startswith("~") else text


def _describe(case: Case, cases: list[Case], run_context: RunContext) -> ModelDraft:
    """A model's inputs, and the sizes that a run without a configuration would give it."""
    model = run_context.load(case)
    table = CaseSettings(case.id, CaseTable(), Config(), (), {}, None)
    is_unique = [each for each in cases if table.matches(each.id, each.path)] == [case]
    draft = ModelDraft(case.id, model.inputs, is_unique)
    steps = run_context.steps(model, {}, with_stored=False)
    for name in model.dims:
        if all(name in step.dims for step in steps):
            draft.dims[name] = [step.dims[name] for step in steps]
    if model.stored:
        draft.why_no_dims = "it runs on its stored data sets; sizes would add generated runs"
    elif model.decoder:
        draft.why_no_dims = "it runs as a decoder, with its outputs fed back; sizes would end that"
    elif draft.dims and not _gives_the_same_runs(model, draft.dims, steps, run_context):
        draft.why_no_dims = "its default runs vary more than these names can"
    return draft


def _gives_the_same_runs(
    model: Model, dims: dict[str, list[int]], steps: tuple[Step, ...], run_context: RunContext
) -> bool:
    def shapes(runs: tuple[Step, ...]) -> list[list[object]]:
        return [[getattr(value, "shape", None) for value in run.feeds.values()] for run in runs]

    try:
        return shapes(run_context.steps(model, dims, with_stored=False)) == shapes(steps)
    except InputError:  # such as a size for a dimension that follows from others
        return False


def _try(targets: list[str], out: Path) -> Results:
    """Runs the first draft on these targets, and returns the results."""
    words = [sys.executable, "-P", "-m", "epcheck", "run", f"--out={out}", "--format=none"]
    words += ["--blame-time=0", *(f"--target={name}" for name in targets)]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if not store.locate(out).is_file():
        raise InputError(f"{_FILE} was written, but it doesn't run: {done.stderr.strip()}")
    return store.read(store.locate(out))


def _revise(draft: Draft, run: Results, one_shape: set[str]) -> None:
    """Leaves out the targets that prove nothing, accepts what others can't, and sets budgets."""
    unproven = [result for gap in status.unproven(run) for result in gap.results]
    useful = {result.target for result in run.results if result.status in ("pass", "fail")}
    # With no parity verdict at all, the gate would be green and prove nothing.
    judged = _judged_cases(run)
    unproven = [result for result in unproven if result.case in judged]
    has_baseline = os.path.lexists(DEFAULT_BASELINE)
    for result in unproven:
        if result.target in draft.targets and (result.target not in useful or has_baseline):
            del draft.targets[result.target]
            draft.left_out[result.target] = f"for {result.case}, {first_line(result.message, 200)}"
    accepted = [result for result in unproven if result.target in draft.targets]

    models = {model.id: model for model in draft.models}
    for result in run.results:
        if result.target not in draft.targets or (count := _count(result, run)) is None:
            continue
        if result.check == "rebuilds" and result.case in one_shape:
            continue  # one shape can't show that a budget is kept, so the gate would be red
        if result.check == "memcpy" and count and not has_baseline:
            # Unlike a budget, an entry also notices a copy that takes the place of another.
            accepted.append(replace(result, status="fail", kind="budget", blame="model"))
        else:
            models[result.case].budgets.setdefault(result.check, {})[result.target] = count

    if accepted:
        text, part = BaselineText(Path(DEFAULT_BASELINE)), replace(run, results=tuple(accepted))
        BaselineUpdate(part, BaselineFile(), text, prune=False).apply()
        draft.baseline = DEFAULT_BASELINE if text.write() else None


def _judged_cases(run: Results) -> set[str]:
    return {r.case for r in run.results if r.check == "parity" and r.status in ("pass", "fail")}


def _count(result: Result, run: Results) -> int | None:
    """The copies or rebuilds of a pass, on a target that can have any."""
    offers, metrics = run.targets[result.target or ""].offers, result.metrics
    if result.status != "pass":
        return None
    if result.check == "memcpy" and "device_memory" in offers:
        return int(metrics["to_host"] + metrics["from_host"])
    if result.check == "rebuilds" and "build_evidence" in offers:
        return metrics.get("rebuilds")
    return None
