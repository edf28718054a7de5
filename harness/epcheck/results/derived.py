"""The parts of results.json that follow from the rest. A run and a merge both end here."""

from dataclasses import replace

from epcheck.baselines import stale
from epcheck.records.results import Results
from epcheck.results import coverage, findings, missing_entries


def derive(run: Results) -> Results:
    run = replace(run, findings=tuple(each.as_data() for each in findings.group(run.results)))
    run = replace(run, coverage=coverage.of(run.results))
    return missing_entries.marked(stale.audited(run))
