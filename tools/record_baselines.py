"""Records in the shipped baselines' entries what their failures were in the given runs.

    python tools/record_baselines.py reports/results.json ...

A run may be older than the entries. The failures that no entry excuses are listed, and make the
status 1. No entry is added, since each needs a verified cause. To record a case anew, delete its
line first.
"""

import sys
from pathlib import Path

from epcheck import shipped
from epcheck.baselines import file as baseline
from epcheck.baselines.judge import Baseline
from epcheck.baselines.recorded_failures import RecordedFailure, as_toml, difference, record_of
from epcheck.baselines.text import BaselineText
from epcheck.lines import counted, first_line
from epcheck.records.results import Result, Results
from epcheck.results import store


def records_of(entry: baseline.KnownEntry, failures: list[Result]) -> list[RecordedFailure]:
    """The entry's records, and a new one for each of its failures that none of them matches."""
    records = list(entry.recorded)
    for result in failures:
        # The reason is matched, since a failure on another target may be known of this one.
        is_excused_by_entry = entry.reason in (result.baseline or "") and result.kind in entry.kind
        now = record_of(result) if is_excused_by_entry else None
        if now is None or not any(baseline.matches(name, now.case) for name in entry.case):
            continue
        if all(difference(record, now) for record in records if record.case == now.case):
            records.append(now)
    return records


def judged_failures(runs: list[Results], paths: list[Path]) -> list[Result]:
    """The runs' failures, with the baseline files applied to those that were new."""
    known = Baseline([], [baseline.read(path) for path in paths])
    failures = []
    for run in runs:
        for result in run.results:
            if result.newly_failed:
                info = run.targets.get(result.target or "")
                versions = run.environment["versions"] | (info.versions if info else {})
                failures.append(known.judge(result, versions, {}))
            elif result.known:
                failures.append(result)
    return failures


def main() -> int:
    runs = [store.read(Path(path)) for path in sys.argv[1:]]
    paths = sorted(shipped.BASELINES.glob("*.toml"))
    failures = judged_failures(runs, paths)
    for path in paths:
        text = BaselineText(path)
        for entry, table in zip(baseline.read(path).known, text.named("known"), strict=True):
            # Nothing says how a failure that varies, or a provider that we lack, will show.
            if entry.varies or "*" in entry.target:
                continue
            if (records := records_of(entry, failures)) != entry.recorded:
                table.set("recorded", as_toml(records))
        if text.write():
            print(f"updated {path.name}")
    left = [result for result in judged_failures(runs, paths) if result.newly_failed]
    for result in left:
        why = result.baseline or first_line(result.message)
        print(f"{result.case} ({result.target}, {result.check}, {result.kind}): {why}")
    print(f"{counted(len(left), 'failure')} left")
    return 1 if left else 0


if __name__ == "__main__":
    sys.exit(main())
