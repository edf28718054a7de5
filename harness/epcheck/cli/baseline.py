"""`epcheck baseline`: writes or updates a baseline file from a run."""

import argparse
from pathlib import Path

from epcheck.cli.console import open_console, show
from epcheck.records.targets import DRY_SUFFIX
from epcheck.report import baseline, baseline_names, status, store
from epcheck.report.baseline_text import Text
from epcheck.report.baseline_update import UNREVIEWED, Update
from epcheck.report.lines import printable
from epcheck.report.merge import blended

_MOST_NAMED = 5


def main(arguments: argparse.Namespace) -> int:
    run, path = store.read(Path(arguments.results)), Path(arguments.baseline)
    run = blended(run)
    file = baseline.read(path) if path.exists() else baseline.File()
    file = baseline_names.respelt(file, {t + s for t in run.targets for s in ("", DRY_SUFFIX)})
    text = Text(path)
    update = Update(run, file, text, arguments.prune)
    update.apply()
    lines = []
    for what, keys in update.changes.items():
        names = [f"{check} of {case}" + f" on {on}" * bool(on) for case, on, check in keys]
        more = f", and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        lines += [f"{len(keys)} {what}: {', '.join(names[:_MOST_NAMED])}{more}"] if keys else []
    if waiting := sum(UNREVIEWED in table.text for table in text.named("known")):
        lines.append(f"Entries that still need a reason in place of {UNREVIEWED[:-2]!r}: {waiting}")
    if arguments.dry_run:
        lines.append(f"{path} was not written.")
    elif text.write():
        lines.append(f"Wrote {path}. Review it, and run with --baseline {path}")
    else:
        lines.append(f"{path} is up to date.")
    show(open_console(), [[(printable(line), "")] for line in lines])
    return status.OK
