"""The rule for exit status 0: all that was asked for is proven, or accepted in a baseline.

A result is a verdict if it is `pass` or `fail`. `gaps` lists where one is needed and missing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from epcheck.lines import counted
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX, Need
from epcheck.results.runners import base_name
from epcheck.suites.scopes import is_shipped, scope_of

_COUNTED_BY: dict[str, Need] = {"memcpy": "device_memory", "rebuilds": "build_evidence"}
_OF_A_SESSION = ("error", "crash", "timeout")
_ACCEPT = "If that is expected, accept it with `epcheck baseline`, and run with --baseline."
_CHOOSE = "Name a target that can do that, or ask for less."
_NAME_TARGETS = "`epcheck doctor` says why. To run without it, name the others with --target."


@dataclass(frozen=True)
class Gap:
    """Something that was asked for and not proven."""

    what: str
    why: str
    advice: str
    results: tuple[Result, ...] = ()
    """Those that it is about. A baseline entry for one that `falls_short` closes the gap."""

    def __str__(self) -> str:
        return f"{self.what}: {self.why}" if self.why else self.what


def gaps(run: Results) -> list[Gap]:
    """All that a complete run leaves unproven. Of gaps about the same results, the first."""
    found: list[Gap] = []
    seen: set[tuple[str, str, str]] = set()
    for rule in _of_evaluations, _of_options, _of_baselines, _of_budgets, _of_own_cases:
        for gap in rule(run):
            keys = {result.key for result in gap.results}
            if not keys or not keys <= seen:
                found.append(gap)
            seen |= keys
    # The gaps of the whole run mostly say the same in general words.
    return found or list(_of_the_whole_run(run))


def falls_short(result: Result) -> bool:
    """Whether the target was tried and gave no verdict. A check that doesn't apply wasn't tried."""
    if result.status == "not_run":
        return "phase" in result.metrics
    return result.status not in ("pass", "fail")


def _of_evaluations(run: Results) -> Iterator[Gap]:
    by_case = defaultdict(list)
    for result in run.results:
        if result.metrics.get("evaluation_failed"):
            by_case[result.case].append(result)
    advice = "Run it again, with more memory or time if it lacked those. No baseline accepts this."
    for case, results in by_case.items():
        yield Gap(f"{case} has no reference", results[0].message, advice, tuple(results))


def _of_options(run: Results) -> Iterator[Gap]:
    ran = {result.target for result in run.results}
    for name, info in run.targets.items():
        for why in info.unknown_options if name in ran else ():
            yield Gap(f"{name} didn't run as configured", why, "Correct the option, or remove it.")


def _of_baselines(run: Results) -> Iterator[Gap]:
    """A recorded pass must pass again."""
    for result in run.results:
        if result.metrics.get("was") == "pass" and not _is_settled(result):
            what = f"{_subject(result)} passed before, and is now {_state(result)}"
            yield Gap(what, _first_line(result), _ACCEPT, (result,))
    for entry in run.stale:
        if entry.get("missing"):
            first, *others = entry["case"]
            cases = f"{first} and {counted(len(others), 'more case')}" if others else first
            advice = _NAME_TARGETS
            if entry["missing"] == "case":
                advice = "If it is gone for good, accept that with `epcheck baseline`."
            what = f"{entry['check']} of {cases} on {entry['target'][0]} is missing"
            yield Gap(what, entry["why"], advice)


def _of_own_cases(run: Results) -> Iterator[Gap]:
    """The user's models and tests. The shipped suites measure coverage, and may fall short."""
    targets, checks = _named_targets(run), _named_checks(run)
    by_case: dict[str, list[Result]] = defaultdict(list)
    for result in run.results:
        if not is_shipped(result.case):
            by_case[result.case].append(result)
    for case, results in by_case.items():
        for result in results:
            on_named_target = base_name(result.target or "") in targets
            asked_for = result.check in checks or not _is_beyond_its_target(result)
            if on_named_target and asked_for and falls_short(result) and not result.accepted:
                yield _gap(f"{_subject(result)} is {_state(result)}", _first_line(result), [result])
        for check in _checks_that_need_a_verdict(run, results, checks, bool(targets)):
            own = [result for result in results if result.check == check]
            if own and not _has_verdict(own, results):
                example = max(own, key=falls_short)
                yield _gap(f"{check} of {case} has no verdict on any target", _told(example), own)


def _checks_that_need_a_verdict(
    run: Results, of_one_case: Sequence[Result], named: set[str], targets_named: bool
) -> list[str]:
    tried = {result.check for result in of_one_case if _is_settled(result) or falls_short(result)}
    if scope_of(of_one_case[0].case) == "tests":
        return sorted(tried)  # a test may skip itself
    only_dry_targets_chosen = run.asked.get("filtered") and "parity" not in tried
    if targets_named or only_dry_targets_chosen:
        return sorted(named)
    return sorted(named | {"parity"})


def _is_beyond_its_target(result: Result) -> bool:
    """A provider such as CUDA logs no builds, and a dry run can fail `outputs` but not pass it."""
    if result.status != "inconclusive":
        return False
    return "suspected_stalls" in result.metrics or (result.dry and result.check == "outputs")


def _of_the_whole_run(run: Results) -> Iterator[Gap]:
    if all(result.status == "not_run" and not result.accepted for result in run.results):
        yield Gap("nothing was checked", "", _CHOOSE)
        return
    if run.shard:
        return  # another shard may have what this one lacks, so the merge decides
    if not any(map(_is_settled, run.results)):
        statuses = " or ".join(sorted({result.status for result in run.results} - {"not_run"}))
        yield Gap("nothing was checked", f"every model that was tried is {statuses}", _CHOOSE)
        return
    filtered = run.asked.get("filtered")
    for check in sorted(_named_checks(run)):
        own = [result for result in run.results if result.check == check]
        what = "nothing was timed" if check == "latency" else f"nothing was checked for {check}"
        if not own and not filtered:
            advice = "Add a suite or a model that has it, or leave the check out."
            yield Gap(what, "no case of this run has that check", advice)
        elif own and not _has_verdict(own, run.results):
            yield Gap(what, _told(own[0]), _CHOOSE)
    for target in sorted(_named_targets(run)):
        own = [result for result in run.results if base_name(result.target or "") == target]
        # Each of the user's models answers for itself, and a check need not apply to every target.
        only_own_models = own and not any(scope_of(result.case) for result in own)
        if (own or not filtered) and not only_own_models and not any(map(_is_settled, own)):
            why = f"{own[0].check} of {own[0].case}, for one: {_told(own[0])}" if own else ""
            advice = "Add a check or a case that it can run, or leave the target out."
            yield Gap(f"nothing was checked on {target}", why, advice)


def _of_budgets(run: Results) -> Iterator[Gap]:
    """A budget that was not measured must not look as if it had been kept."""
    for check, need in _COUNTED_BY.items():
        able = {name for name, info in run.targets.items() if need in info.offers}
        # The CPU's count of no copies is true, but is an answer only if the CPU was asked for.
        telling = able | {name for name, info in run.targets.items() if info.required}
        if f"max-{check}" in run.asked:
            yield from _of_a_budget_flag(run, check, able, telling)
        yield from _of_configured_budgets(run, check, able, telling)


def _of_a_budget_flag(run: Results, check: str, able: set[str], telling: set[str]) -> Iterator[Gap]:
    start = f"--max-{check} was not checked"
    budgeted = [r for r in run.results if "budget" in r.metrics and r.check in (check, "custom")]
    excused = _failed_sessions(run.results)
    uncounted = [r for r in budgeted if r.target in able and _lacks_count(r, excused)]
    for result in uncounted:
        yield _gap(f"{start} for {result.case} on {result.target}", _told(result), [result])
    for name, info in run.targets.items():
        if info.dry and info.installed and not info.available:
            yield Gap(f"{start} on {name}", "it can't be opened", _NAME_TARGETS)
    measured = any(result.target in telling and _is_settled(result) for result in budgeted)
    if not (measured or uncounted or run.shard):
        yield Gap(f"{start} on any target that can count them", "", _CHOOSE)


def _of_configured_budgets(
    run: Results, check: str, able: set[str], telling: set[str]
) -> Iterator[Gap]:
    """As for a flag, but case by case. A target that a budget names must measure it."""
    start = f"the configured max_{check} was not checked"
    asked = {b["case"]: b["targets"] for b in run.asked.get("budgets", ()) if b["check"] == check}
    excused = _failed_sessions(run.results)
    reported = set()
    for result in (result for result in run.results if f"max_{check}" in result.metrics):
        named = not _names_of(result.target or "").isdisjoint(asked.get(result.case, ()))
        if _lacks_count(result, excused) and (named or result.target in able):
            yield _gap(f"{start} for {result.case} on {result.target}", _told(result), [result])
            reported.add(result.case)
        elif (_is_settled(result) or "failed_in" in result.metrics) and (
            named or result.target in telling
        ):
            reported.add(result.case)
    # A case with no result at all is in another shard, or was left out with -k.
    cases = {result.case for result in run.results if result.check == check} & asked.keys()
    for case in sorted(cases - reported):
        where = "any target that can count them" if "*" in asked[case] else " or ".join(asked[case])
        yield Gap(f"{start} for {case} on {where}", "", _CHOOSE)
    wanted = {target for case in cases & reported for target in asked[case]} - {"*"}
    ran = {name for target in {r.target for r in run.results} for name in _names_of(target or "")}
    for target in () if run.asked.get("filtered") else sorted(wanted - ran):
        yield Gap(f"{start} on {target}", "it is not in this run", _NAME_TARGETS)


def _is_settled(result: Result) -> bool:
    return result.status in ("pass", "fail") or result.accepted


def _has_verdict(results: Sequence[Result], others: Sequence[Result]) -> bool:
    """A check that didn't run because its session failed shares the verdict of that failure."""
    if any(map(_is_settled, results)):
        return True
    excused = _failed_sessions(others)
    return any((r.case, r.target) in excused and "failed_in" in r.metrics for r in results)


def _failed_sessions(results: Sequence[Result]) -> set[tuple[str, str | None]]:
    return {(r.case, r.target) for r in results if r.status == "fail" and r.kind in _OF_A_SESSION}


def _lacks_count(result: Result, failed_sessions: set[tuple[str, str | None]]) -> bool:
    if _is_settled(result) or (result.status == "fallback" and is_shipped(result.case)):
        return False
    return result.status != "not_run" or (result.case, result.target) not in failed_sessions


def _named_targets(run: Results) -> set[str]:
    selection = run.asked.get("selection", ())
    return {name for name in map(base_name, run.targets) if f"target {name.lower()}" in selection}


def _named_checks(run: Results) -> set[str]:
    words = run.asked.get("selection", ())
    names = {word.removeprefix("check ") for word in words if word.startswith("check ")}
    return (names | set(run.asked.get("checks", ()))) - {"default"}


def _names_of(target: str) -> set[str]:
    """Those by which a budget may name it."""
    return {target, base_name(target), base_name(target).removesuffix(DRY_SUFFIX)}


def _gap(what: str, why: str, results: Sequence[Result]) -> Gap:
    advice = _ACCEPT if any(map(falls_short, results)) else _CHOOSE
    return Gap(what, why, advice, tuple(results))


def _subject(result: Result) -> str:
    where = f" on {result.target}" if result.target else ""
    return f"{result.check} of {result.case}{where}"


def _state(result: Result) -> str:
    return "a fallback" if result.status == "fallback" else result.status.replace("_", " ")


def _told(result: Result) -> str:
    where = f"on {result.target} " if result.target else ""
    cause = f" ({_first_line(result)})" if result.message else ""
    return f"{where}it is {_state(result)}{cause}"


def _first_line(result: Result) -> str:
    return result.message.partition("\n")[0][:200]
