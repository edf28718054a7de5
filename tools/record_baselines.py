"""Adds to the shipped baselines what record of their failures was in the given runs.

    python tools/record_baselines.py reports/results.json ...

It adds no entry, since record needs a verified cause. To record a case anew, delete its line first.
"""

import sys
from pathlib import Path

from epcheck import shipped
from epcheck.baselines import file as baseline
from epcheck.baselines.recorded_failures import RecordedFailure, as_toml, difference, record_of
from epcheck.baselines.text import BaselineText
from epcheck.records.results import Result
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
            print(f"{now.case} on {result.target}: {now.model_dump(exclude_none=True)}")
            records.append(now)
    return records


def main() -> None:
    runs = [store.read(Path(path)) for path in sys.argv[1:]]
    failures = [result for run in runs for result in run.results if result.status == "fail"]
    for path in sorted(shipped.BASELINES.glob("*.toml")):
        text = BaselineText(path)
        for entry, table in zip(baseline.read(path).known, text.named("known"), strict=True):
            # Nothing says how a failure that varies, or a provider that we lack, will show.
            if entry.varies or "*" in entry.target:
                continue
            if (records := records_of(entry, failures)) != entry.recorded:
                table.set("recorded", as_toml(records))
        text.write()


if __name__ == "__main__":
    main()
