"""`rebuilds`, across processes: what a provider does with its own engine cache."""

import re
from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks import verdicts
from epcheck.checks.rebuilds import build_evidence
from epcheck.processes.native_log import without_source_locations
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Verdict

NO_CACHE = "needs a provider with an engine cache; a target declares one with `cache_option`"

_NAMES_THE_CAUSE = re.compile(r"cache|deserializ|corrupt|damaged|migraphx_load", re.IGNORECASE)


def count_builds(record: SessionRecord, log_tells: bool) -> list[int]:
    """The most that any witness saw: "nothing was built" must convince them all."""
    counts = []
    for index, stage in enumerate(record.stages):
        logged = len(stage.builds or ()) if log_tells else 0
        driven = record.driver[index].builds if record.dry else 0
        counts.append(max(logged, driven, stage.engines_written or 0))
    return counts


def of_filling(record: SessionRecord, files: Sequence[str], glob: str) -> Verdict | None:
    """Why later starts would prove nothing, after one that found the folder empty."""
    if not files:
        text = "the provider ignored its cache option: it ran the model, and left the folder empty"
        return Verdict("fail", text, "invariant", "unknown")
    if not any(stage.engines_written for stage in record.stages):
        return verdicts.lost_evidence(f"no file matches {glob!r}; the cache has {files[0]}", {})
    doubt = build_evidence.lost(record)
    return Verdict("inconclusive", doubt) if doubt else None


def of_engines_run(record: SessionRecord, without_cache: SessionRecord) -> Verdict | None:
    """A dry driver computes nothing that counts, but it knows what each engine was built from."""
    pairs = zip(record.driver[1:], without_cache.driver[1:], strict=False)
    for step, (got, wanted) in enumerate(pairs):
        if wanted.engines_run and (stale := sorted({*got.engines_run} - {*wanted.engines_run})):
            text = (
                f"a stale engine was loaded: run {step} used that of {' and '.join(stale)}, and "
                f"needs that of {' and '.join(wanted.engines_run)}{verdicts.SEEN_DRY}"
            )
            return Verdict("fail", text, "invariant", "provider", {"step": step})
    return None


def of_damage(record: SessionRecord, failure: WorkerFailure, damaged: Sequence[str]) -> Verdict:
    """A pass if the provider refused the `damaged` files with an error that points to them."""
    if excuse := verdicts.stand_in_limit(record, failure):
        return Verdict("not_run", excuse)
    # The same session worked before the damage, and the stand-in reads its files with checks.
    failed = verdicts.failed_verdict(failure)
    seen = verdicts.SEEN_DRY if record.dry else ""
    if failure.kind != "error" or failure.exception is None:
        return replace(failed, message=f"on a damaged cache, {failed.message}{seen}")
    said = without_source_locations(failure.message)
    if _NAMES_THE_CAUSE.search(said) or any(name in said for name in damaged):
        return Verdict("pass", f"refused {failed.message}")
    text = f"the error doesn't point to the damaged cache: {failed.message}{seen}"
    return replace(failed, message=text)


def of_fallback(record: SessionRecord, damaged: bool) -> Verdict | None:
    verdict = verdicts.unless_provider_ran(record, Verdict("pass"))
    if damaged and verdict.status == "fallback":
        return Verdict("fail", f"on a damaged cache, {verdict.message}", "invariant", "provider")
    return None if verdict.status == "pass" else verdict


def of_numbers(parity: Verdict, filling: bool, damaged: bool) -> Verdict | None:
    if parity.status == "pass":
        return None
    source = "an empty cache" if filling else "a damaged cache" if damaged else "a cached engine"
    what = "a wrong answer" if parity.status == "fail" else "no verdict on the answer"
    return replace(parity, message=f"{what} with {source}: {parity.message}")
