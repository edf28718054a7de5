"""`epcheck baseline`: writes or updates a baseline file from a run."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from epcheck.baselines import file as baseline
from epcheck.baselines import names as baseline_names
from epcheck.baselines.case_names import own_models
from epcheck.baselines.text import BaselineText
from epcheck.cli.console import open_console, show
from epcheck.config.case_ids import project_folder
from epcheck.config.file import Config
from epcheck.lines import printable
from epcheck.records.results import Result
from epcheck.records.targets import DRY_SUFFIX
from epcheck.results import status, store
from epcheck.results.baseline_update import UNREVIEWED, BaselineUpdate
from epcheck.results.merge import without_runners

_MAX_NAMED = 5
_BUDGET_ADVICE = (
    "A pass without a budget stays a pass when its copies or rebuilds grow. To hold the counts, "
    "make this run and later ones with --max-memcpy 0 --max-rebuilds 0."
)


def main(arguments: argparse.Namespace) -> int:
    source = store.locate(Path(arguments.results))
    run = without_runners(store.read(source))
    path = Path(arguments.baseline)
    file = baseline.read(path) if path.exists() else baseline.BaselineFile()
    dry_names = [name + DRY_SUFFIX for name in run.targets]
    file = baseline_names.respelt(file, {*run.targets, *dry_names})
    text = BaselineText(path)
    cases = {result.case for result in run.results}
    config = arguments.configuration
    project = project_folder(Path.cwd(), config)
    ids = baseline_names.full_ids(file, own_models(cases), cases, project)
    file = _with_full_ids(file, text, ids)
    update = BaselineUpdate(run, file, text, arguments.prune)
    update.apply()
    lines = [f"Read {source}."]
    for what, keys in update.changes.items():
        if keys:
            lines.append(f"{len(keys)} {what}: {_listed(keys)}")
    if waiting := sum(UNREVIEWED in table.text for table in text.named("known")):
        lines.append(f"Entries that still need a reason in place of {UNREVIEWED[:-2]!r}: {waiting}")
    has_user_models = any(str(word).startswith("path ") for word in run.asked.get("selection", ()))
    if has_user_models and any(map(_passed_without_budget, run.results)):
        lines.append(_BUDGET_ADVICE)
    if arguments.dry_run:
        lines.append(f"{path} was not written.")
    elif text.write():
        lines.append(f"Wrote {path}. Review it{_how_to_use(path, config)}")
    else:
        lines.append(f"{path} is up to date.")
    show(open_console(), [[(printable(line), "")] for line in lines])
    return status.OK


def _how_to_use(path: Path, config: Config) -> str:
    """The end of the sentence about a baseline that was written."""
    if path.resolve() in [config.locate(name).resolve() for name in config.run.get("baseline", ())]:
        return "."
    if config.path and config.run and path.resolve().parent == config.path.parent.resolve():
        return f', and set baseline = "{path.name}" under [run] in {config.path.name}'
    return f", and run with --baseline {path}"


def _listed(keys: Sequence[tuple[str, str | None, str]]) -> str:
    """Names the first few results, each given by its case, target and check."""
    names = []
    for case, target, check in keys[:_MAX_NAMED]:
        names.append(f"{check} of {case} on {target}" if target else f"{check} of {case}")
    if len(keys) > _MAX_NAMED:
        names.append(f"and {len(keys) - _MAX_NAMED} more")
    return ", ".join(names)


def _with_full_ids(
    file: baseline.BaselineFile, text: BaselineText, ids: Mapping[str, str]
) -> baseline.BaselineFile:
    """Replaces short names by case ids, in `text` too. A short name may later fit another model."""
    renamed = baseline_names.renamed(file, ids)
    for name in "known", "passed":
        tables = zip(getattr(file, name), getattr(renamed, name), text.named(name), strict=True)
        for before, after, table in tables:
            for key in "case", "failing":
                if getattr(before, key, None) != getattr(after, key, None):
                    table.set(key, getattr(after, key), renamed=ids)
    return renamed


def _passed_without_budget(result: Result) -> bool:
    is_count = result.check in ("memcpy", "rebuilds") and result.status == "pass"
    return is_count and "budget" not in result.metrics
