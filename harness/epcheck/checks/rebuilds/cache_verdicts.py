"""Judges what a provider does with its engine cache, one session at a time.

A function that may return None does so when it finds nothing wrong.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks import verdicts
from epcheck.checks.metrics import SessionMetrics
from epcheck.checks.rebuilds import build_counts
from epcheck.processes.native_log import without_source_locations
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

NO_CACHE = "needs a provider with an engine cache; a target declares one with `cache_option`"

_MENTIONS_CACHE = re.compile(r"cache|deserializ|corrupt|damaged|migraphx_load", re.IGNORECASE)


def count_builds(record: SessionRecord, trust_log: bool) -> list[int]:
    """Each stage's builds: the most that the log, the dry driver or the cache's files show.

    So a count of zero means that none of them saw a build.
    """
    counts = []
    for index, stage in enumerate(record.stages):
        in_log = len(stage.builds or ()) if trust_log else 0
        in_driver = record.driver[index].builds if record.dry else 0
        counts.append(max(in_log, in_driver, stage.engines_written or 0))
    return counts


def judge_filling(record: SessionRecord, files: Sequence[str], glob: str) -> Verdict | None:
    """Checks that a session on an empty cache left engines there, for later ones to load."""
    if not files:
        text = "the provider ignored its cache option: it ran the model, and left the folder empty"
        return Verdict("fail", text, "invariant", "unknown")
    if not any(stage.engines_written for stage in record.stages):
        return verdicts.lost_evidence(f"no file matches {glob!r}; the cache has {files[0]}", {})
    why = build_counts.why_log_is_incomplete(record)
    return Verdict("inconclusive", why) if why else None


def judge_engines_run(record: SessionRecord, without_cache: SessionRecord) -> Verdict | None:
    """Fails a dry session that ran another engine than the same session does without a cache.

    A dry driver's outputs mean nothing, but it knows what each engine was built from.
    """
    pairs = zip(record.driver[1:], without_cache.driver[1:], strict=False)
    for step, (got, expected) in enumerate(pairs):
        if expected.engines_run and (stale := sorted({*got.engines_run} - {*expected.engines_run})):
            text = (
                f"a stale engine was loaded: run {step} used that of {' and '.join(stale)}, and "
                f"needs that of {' and '.join(expected.engines_run)}{verdicts.SEEN_DRY}"
            )
            return SessionMetrics(step=step).added_to(
                Verdict("fail", text, "invariant", "provider")
            )
    return None


def judge_refusal(record: SessionRecord, failure: WorkerFailure, damaged: Sequence[str]) -> Verdict:
    """A pass if the provider refused the `damaged` files with an error that points to them."""
    if limit := verdicts.stand_in_limit(record, failure):
        return Verdict("not_run", limit)
    # Even a crash on the dry driver counts here: the same session worked before the damage, and
    # the dry driver checks the files that it reads.
    failed = verdicts.failed_verdict(failure)
    suffix = verdicts.SEEN_DRY if record.dry else ""
    if failure.kind != "error" or failure.exception is None:
        return replace(failed, message=f"on a damaged cache, {failed.message}{suffix}")
    error = without_source_locations(failure.message)
    if _MENTIONS_CACHE.search(error) or any(name in error for name in damaged):
        return Verdict("pass", f"refused {failed.message}")
    text = f"the error doesn't point to the damaged cache: {failed.message}{suffix}"
    return replace(failed, message=text)


def judge_placement(record: SessionRecord, damaged: bool) -> Verdict | None:
    """Checks that the provider took a node. On a damaged cache, a silent fallback is a failure."""
    verdict = verdicts.unless_provider_ran(record, Verdict("pass"))
    if damaged and verdict.status == "fallback":
        return Verdict("fail", f"on a damaged cache, {verdict.message}", "invariant", "provider")
    return None if verdict.status == "pass" else verdict


def judge_answers(parity: Verdict, was_empty: bool, damaged: bool) -> Verdict | None:
    """A parity verdict other than a pass, with the state of the cache added to its message."""
    if parity.status == "pass":
        return None
    if was_empty:
        source = "an empty cache"
    elif damaged:
        source = "a damaged cache"
    else:
        source = "a cached engine"
    what = "a wrong answer" if parity.status == "fail" else "no verdict on the answer"
    return replace(parity, message=f"{what} with {source}: {parity.message}")
