"""`epcheck reduce`: shrinks a model that fails, and saves the files for a bug report."""

import argparse
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from typing import Any

import onnx

from epcheck import debug_log
from epcheck.api.target import Target
from epcheck.checks.context import CheckContext
from epcheck.checks.outcomes import CheckFailed, ModelFailure, NotChecked, PendingResult
from epcheck.cli.console import open_console, show
from epcheck.config.settings import read_settings
from epcheck.diagnose.blame import BlameResult, blame
from epcheck.diagnose.locate import Location, locate
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.save_failure import folder_for, save
from epcheck.diagnose.script import SCRIPT, saved_model_name
from epcheck.diagnose.shrink import Shrinker
from epcheck.diagnose.smallest_graph import can_shrink, input_elements
from epcheck.errors import InputError
from epcheck.lines import Style, printable
from epcheck.loading.discover import Case, discover, shipped_cases
from epcheck.loading.load import load
from epcheck.model.subgraphs import GraphSlicer
from epcheck.model.types import Model
from epcheck.option_values import time_allowed
from epcheck.records.results import Verdict
from epcheck.results import status, store
from epcheck.run_context import RunContext
from epcheck.suites import suite_case
from epcheck.textfiles import unknown_name

_DEFAULT_SECONDS = 1800.0
_SHOWN_NODES = 12


def main(arguments: argparse.Namespace) -> int:
    given = {k.replace("_", "-"): v for k, v in vars(arguments).items() if v is not None}
    if len(arguments.target) > 1:
        raise InputError(f"reduce takes one --target: choose from {', '.join(arguments.target)}")
    if arguments.debug:
        debug_log.start(Path(arguments.debug))
    case = _find_case(arguments.path)
    settings = read_settings(given | {"path": [] if case.suite else [case.path]}, Path.cwd())
    settings = replace(settings, cases=(case,))  # this case's short id also names the saved folder
    with tempfile.TemporaryDirectory(prefix="epcheck-") as scratch:
        run_context = RunContext(settings, Path(scratch))
        try:
            return _reduce(run_context, case, given)
        finally:
            run_context.close()


def _print(text: str, style: Style = "") -> None:
    show(open_console(), ([(printable(line), style)] for line in text.splitlines()))


def _find_case(given: str) -> Case:
    """Finds the one model that a path, a shipped model's name or a suite's case id stands for."""
    shipped = {case.id: case for case in shipped_cases()}
    if not Path(given).exists():
        if given in shipped:
            return shipped[given]
        if case := suite_case(given):
            return case
        if given.isidentifier():
            raise InputError(f"no such file, and {unknown_name('model', given, shipped)}")
    cases = discover([Path(given)])
    if len(cases) > 1:
        raise InputError(f"{given}: holds {len(cases)} models; name one")
    return cases[0]


def _reduce(run_context: RunContext, case: Case, given: Mapping[str, Any]) -> int:
    """Reproduces the failure, finds its blame, shrinks the model and saves it."""
    seconds = time_allowed(given, "time-limit", _DEFAULT_SECONDS)
    model = None if case.per_target else run_context.load(case)
    run_context.check_dims()
    run_context.target_pool.refuse_wrong_files(run_context.settings.targets)
    (target,) = run_context.target_pool.choose(run_context.settings.targets)
    model = model or run_context.load(case.on(target))
    folder = folder_for(Path(given["out"]), case.id, target)
    if model.session_path.parent.resolve() == folder.resolve():
        raise InputError(f"{folder}: saving would overwrite the model; give another --out")
    info = run_context.target_pool.infos[target]
    if not info.available:
        _print(f"{target} can't be opened: {info.cause}\n  cure: {info.cure}", "red")
        return status.NOT_CHECKED
    failure = _check_model(run_context, target, model)
    if isinstance(failure, Verdict):
        how = failure.status.replace("_", " ") + (f": {failure.message}" if failure.message else "")
        _print(f"{case.id} doesn't fail on {target}, so there is nothing to reduce ({how}).")
        return status.OK if failure.status == "pass" else status.NOT_CHECKED
    store.check_writable(folder.parent)
    run_context.executors[target].restart()  # a device may admit only one process
    _print(f"FAIL ({failure.verdict.kind}) {case.id} on {target}", "red")
    _print(indent(failure.verdict.message, "  "))
    with Rerunner(run_context, target, model, seconds) as rerunner:
        finding = blame(rerunner, failure)
        _print(f"  {finding}")
        shrinker = Shrinker(rerunner, failure, finding)
        try:
            if given["shrink"]:
                _shrink(rerunner, shrinker, finding)
        finally:  # Ctrl-C leaves the smallest so far
            versions = ", ".join(f"{name} {number}" for name, number in info.versions.items())
            save(rerunner, shrinker.best, folder, [str(finding), f"Seen with {versions}."])
            _print(f"Saved in {folder}: `epcheck run` takes the folder, and {SCRIPT} runs alone.")
    if not _saved_folder_fails(run_context, target, shrinker.best, folder):
        _print("warning: the saved folder didn't fail in the same way when it was run", "yellow")
    return status.FAILED


def _check_model(run_context: RunContext, name: str, model: Model) -> ModelFailure | Verdict:
    """Checks the model's parity, and returns a failure that can be rerun, or else the verdict."""
    pending = PendingResult()
    target = Target(CheckContext(name, run_context, pending))
    try:
        if target.dry:
            target.sweep(model)  # a dry target has no numbers, but may still raise or hang
        target.check_parity(model)
    except NotChecked as stopped:
        return stopped.verdict
    except CheckFailed as failed:
        return pending.failure_to_blame or failed.verdict
    return pending.conclusion()


def _shrink(rerunner: Rerunner, shrinker: Shrinker, finding: BlameResult) -> None:
    """Shrinks the failing model, and prints the nodes that are left."""
    failure = shrinker.best
    if not can_shrink(finding):
        _print("Not reduced: that needs a fault which repeats, and isn't the model's own.")
        return
    graph = GraphSlicer(onnx.load(failure.model.path))
    location = Location(()) if failure.record.failure else locate(rerunner, failure, graph)
    for remark in location.remarks:
        _print(f"  {remark}")
    shrinker.shrink(graph, location)
    best = shrinker.best
    nodes = onnx.load(best.model.path, load_external_data=False).graph.node
    early = " The time ran out, so it may shrink further." if rerunner.ran_out_of_time else ""
    runs = f"runs: {len(failure.steps)} -> {len(best.steps)}"
    _print(f"Nodes: {len(graph.nodes)} -> {len(nodes)}; {runs}.{early}", "bold")
    _print(f"Elements fed: {input_elements(failure):,} -> {input_elements(best):,}.")
    for node in nodes[:_SHOWN_NODES]:
        _print(f"  {', '.join(node.output)} = {node.op_type}({', '.join(node.input)})")
    if len(nodes) > _SHOWN_NODES:
        _print("  ...")
    if best is not failure:
        _print(indent(best.verdict.message, "  "))


def _saved_folder_fails(
    run_context: RunContext, target: str, failure: ModelFailure, folder: Path
) -> bool:
    """True if the saved folder fails with the same kind of failure as the original."""
    if failure.verdict.kind == "timeout":
        return True  # not worth another wait
    case = Case(failure.model.name, folder / saved_model_name(failure.model))
    again = _check_model(run_context, target, load(case, run_context.scratch))
    return isinstance(again, ModelFailure) and again.verdict.kind == failure.verdict.kind
