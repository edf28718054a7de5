"""What a user should know of a run, though it doesn't change the verdict. Every report has it."""

from collections.abc import Iterator

from epcheck.baselines import shipped_versions
from epcheck.checks.registry import CHECKS
from epcheck.records.results import Results
from epcheck.results import missing_entries, status

_MAX_STALE = 8


def warnings_of(run: Results) -> list[str]:
    """The warnings about the run itself, its baselines, its targets and its checks, each once."""
    texts = [*run.gaps, *_about_workers(run), *_about_system(run)]
    takes_a_profile = any(
        info.available and "explicit_profiles" in info.offers for info in run.targets.values()
    )
    if run.asked.get("profiles") and not takes_a_profile:
        texts.append(
            "no target of this run builds with the profile that you gave; "
            "add --target tensorrt-profiles or tensorrt-profiles-dry"
        )
    counts = [r for r in run.results if r.check == "memcpy" and r.status in ("pass", "fail")]
    has_budget = any(result.metrics.get("budget") is not None for result in counts)
    if has_budget and all(status.has_nothing_to_count(run, result) for result in counts):
        texts.append(
            "the budget of copies can't fail on a provider without device memory; "
            "add a target such as cuda-dry"
        )
    texts += _about_baselines(run)
    for info in run.targets.values():
        texts += info.warnings
    for check in CHECKS.values():
        texts += check.warnings(run.results)
    return list(dict.fromkeys(texts))


def _about_workers(run: Results) -> Iterator[str]:
    workers = run.environment.get("workers", ())
    for worker in workers:
        if "lost" in worker:
            yield f"worker {worker['id']} ({worker['at']}) was lost: {worker['lost']}"
    for worker in workers:
        if "onnx" in worker:
            where = worker["at"]
            yield f"{where} has another onnx, {worker['onnx']}, so its suites have other cases"


def _about_system(run: Results) -> Iterator[str]:
    """The checks that are weaker on the run's operating system than their passes suggest."""
    system = str(run.environment.get("platform")).partition("-")[0]
    passed = {result.check for result in run.results if result.status == "pass"}
    if system not in ("Windows", "macOS"):
        return
    if passed & {"parity", "state"}:
        yield (
            f"on {system}, new memory isn't filled with a pattern, so an output that is never "
            "written may pass where zeros are right"
        )
    if passed & {"isolation", "state"}:
        yield f"on {system}, leaks of the heap, threads and handles are not measured"


def _about_baselines(run: Results) -> Iterator[str]:
    yield from shipped_versions.warnings(run)
    yield from run.asked.get("baseline_slips", ())
    yield from missing_entries.warnings(run)
    stale = [entry for entry in run.stale if not entry.get("missing")]
    for entry in stale[:_MAX_STALE]:
        cases = entry["case"]
        names = ", ".join(cases) if len(cases) <= 2 else f"{cases[0]} and {len(cases) - 1} more"
        yield f"stale entry {entry['entry']} of {entry['file']}, for {names}: {entry['why']}"
    if len(stale) > _MAX_STALE:
        yield f"{len(stale) - _MAX_STALE} more stale entries are in results.json"
