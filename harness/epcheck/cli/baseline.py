"""`epcheck baseline`: writes or updates a baseline file from a run."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from epcheck.baselines import file as baseline
from epcheck.baselines import names as baseline_names
from epcheck.baselines.case_names import own_models
from epcheck.baselines.text import BaselineText
from epcheck.cli.console import open_console, show
from epcheck.config.case_ids import project_folder
from epcheck.lines import printable
from epcheck.records.results import Result
from epcheck.records.targets import DRY_SUFFIX
from epcheck.results import status, store
from epcheck.results.baseline_update import UNREVIEWED, BaselineUpdate
from epcheck.results.merge import blended

_MOST_NAMED = 5
_UNBOUNDED = (
    "A pass without a budget stays a pass when its copies or rebuilds grow. To hold the counts, "
    "make this run and later ones with --max-memcpy 0 --max-rebuilds 0."
)


def main(arguments: argparse.Namespace) -> int:
    run, path = store.read(Path(arguments.results)), Path(arguments.baseline)
    run = blended(run)
    file = baseline.read(path) if path.exists() else baseline.BaselineFile()
    file = baseline_names.respelt(file, {t + s for t in run.targets for s in ("", DRY_SUFFIX)})
    text = BaselineText(path)
    cases = {result.case for result in run.results}
    ids = baseline_names.full_ids(file, own_models(cases), cases, project_folder(Path.cwd()))
    file = _with_full_ids(file, text, ids)
    update = BaselineUpdate(run, file, text, arguments.prune)
    update.apply()
    lines = []
    for what, keys in update.changes.items():
        names = [f"{check} of {case}" + f" on {on}" * bool(on) for case, on, check in keys]
        more = f", and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        lines += [f"{len(keys)} {what}: {', '.join(names[:_MOST_NAMED])}{more}"] if keys else []
    if waiting := sum(UNREVIEWED in table.text for table in text.named("known")):
        lines.append(f"Entries that still need a reason in place of {UNREVIEWED[:-2]!r}: {waiting}")
    paths = any(str(word).startswith("path ") for word in run.asked.get("selection", ()))
    if paths and any(map(_is_unbounded, run.results)):
        lines.append(_UNBOUNDED)
    if arguments.dry_run:
        lines.append(f"{path} was not written.")
    elif text.write():
        lines.append(f"Wrote {path}. Review it, and run with --baseline {path}")
    else:
        lines.append(f"{path} is up to date.")
    show(open_console(), [[(printable(line), "")] for line in lines])
    return status.OK


def _with_full_ids(
    file: baseline.BaselineFile, text: BaselineText, ids: Mapping[str, str]
) -> baseline.BaselineFile:
    """Writes the ids in place of short names, which could come to stand for other models."""
    renamed = baseline_names.renamed(file, ids)
    for name in "known", "passed":
        tables = zip(getattr(file, name), getattr(renamed, name), text.named(name), strict=True)
        for before, after, table in tables:
            for key in "case", "failing":
                if getattr(before, key, None) != getattr(after, key, None):
                    table.set(key, getattr(after, key), renamed=ids)
    return renamed


def _is_unbounded(result: Result) -> bool:
    counts = result.check in ("memcpy", "rebuilds") and result.status == "pass"
    return counts and "budget" not in result.metrics
