"""Computes the parts of results.json that follow from the results, for a run or a merge."""

from dataclasses import replace

from epcheck.baselines import stale
from epcheck.records.results import Results
from epcheck.results import coverage, findings, missing_entries


def derive(run: Results) -> Results:
    """Returns the run with its findings, its coverage, and what it shows of the baselines."""
    run = replace(run, findings=tuple(finding.as_data() for finding in findings.group(run.results)))
    run = replace(run, coverage=coverage.of(run.results))
    return missing_entries.marked(stale.audited(run))
