"""The rule for exit status 0: all that was asked for is proven, or accepted in a baseline.

A result is *settled* if it passed, failed, or has a status that a baseline accepts. A *gap* is a
place where the run needs a settled result and has none. `gaps` lists them, by these rules:

1. The reference answer of every case could be computed, and a fault that one case reports for the
   others is among the failures.
2. Every target that ran knew all its configured options.
3. What a baseline records as passed is there, and settled.
4. Every budget was measured.
5. The user's own models and tests are settled on each named target, and under each named check.
6. The run as a whole checked something, also for each named check and target.

Failures are not this module's concern: `status.conclude` looks at them first.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from epcheck.lines import ORT_FAULT, counted, first_line
from epcheck.records.results import Result, Results
from epcheck.records.targets import DRY_SUFFIX, Need
from epcheck.results.runners import base_name
from epcheck.suites.scopes import is_shipped, scope_of

_NEEDED_TO_COUNT: dict[str, Need] = {"memcpy": "device_memory", "rebuilds": "build_evidence"}
"""For each check that has a budget, what a target must have to measure it."""
_SESSION_FAILURES = ("error", "crash", "timeout")
_ACCEPT = "If that is expected, accept it with `epcheck baseline`, and run with --baseline."
_UPDATE = "If that is expected, accept it with `epcheck baseline`."
_CHOOSE = "Name a target that can do that, or ask for less."
_NAME_TARGETS = "`epcheck doctor` says why. To run without it, name the others with --target."


@dataclass(frozen=True)
class Gap:
    """Something that was asked for and not proven."""

    what: str
    why: str
    advice: str
    results: tuple[Result, ...] = ()
    """The results concerned. A baseline entry for one that `falls_short` closes the gap."""

    def __str__(self) -> str:
        return f"{self.what}: {self.why}" if self.why else self.what


def gaps(run: Results) -> list[Gap]:
    """All that a complete run leaves unproven. A gap about results already listed is left out."""
    listed: list[Gap] = []
    listed_keys: set[tuple[str, str, str]] = set()
    for rule in (
        _reference_gaps,
        _unreported_fault_gaps,
        _option_gaps,
        _baseline_gaps,
        _budget_gaps,
        _user_case_gaps,
    ):
        for gap in rule(run):
            keys = {result.key for result in gap.results}
            if not keys or not keys <= listed_keys:
                listed.append(gap)
            listed_keys |= keys
    if has_baseline(run):
        listed = [replace(gap, advice=_UPDATE) if gap.advice == _ACCEPT else gap for gap in listed]
    # The gaps of the whole run would mostly repeat the others in general words.
    return listed or list(_whole_run_gaps(run))


def has_baseline(run: Results) -> bool:
    """True if the run was given a baseline of the user's."""
    return "known" in run.asked or "passed" in run.asked


def falls_short(result: Result) -> bool:
    """True if the target was tried and neither passed nor failed.

    A `not_run` was tried only if its session started. Otherwise the check didn't apply.
    """
    if result.status == "not_run":
        return "phase" in result.metrics
    return result.status not in ("pass", "fail")


def _reference_gaps(run: Results) -> Iterator[Gap]:
    """Rule 1: the cases whose reference answer could not be computed."""
    by_case = defaultdict(list)
    for result in run.results:
        if result.metrics.get("evaluation_failed"):
            by_case[result.case].append(result)
    advice = "Run it again, with more memory or time if it lacked those. No baseline accepts this."
    for case, results in by_case.items():
        yield Gap(f"{case} has no reference", results[0].message, advice, tuple(results))


def _unreported_fault_gaps(run: Results) -> Iterator[Gap]:
    """Rule 1: the faults that are left to a case which the run lacks, or in which it passed."""
    if run.shard:
        return  # another shard may have that case, so the merge decides
    failed = {(r.case, r.target, r.check) for r in run.results if r.status == "fail"}
    left = {(r.metrics.get("failed_in_case"), r.target, r.check) for r in run.results}
    for case, target, check in sorted(key for key in left - failed if key[0]):
        why = f"{case} showed a fault, which no result of this run reports"
        advice = f"Add that case to the run, or give --check {check}."
        yield Gap(f"{check} was not checked in full on {target}", why, advice)


def _option_gaps(run: Results) -> Iterator[Gap]:
    """Rule 2: the options that a target ignored."""
    ran = {result.target for result in run.results}
    for name, info in run.targets.items():
        if name not in ran:
            continue
        for why in info.unknown_options:
            yield Gap(f"{name} didn't run as configured", why, "Correct the option, or remove it.")


def _baseline_gaps(run: Results) -> Iterator[Gap]:
    """Rule 3: the recorded passes that are unsettled now, or missing from the run."""
    for result in run.results:
        if result.metrics.get("was") == "pass" and not _is_settled(result):
            what = f"{_subject(result)} passed before, and is now {_status_word(result)}"
            yield Gap(what, _reason(result), _ACCEPT, (result,))
    for entry in run.stale:
        if entry.get("missing"):
            first, *others = entry["case"]
            cases = f"{first} and {counted(len(others), 'more case')}" if others else first
            advice = _NAME_TARGETS
            if entry["missing"] == "case":
                advice = "If it is gone for good, accept that with `epcheck baseline`."
            what = f"{entry['check']} of {cases} on {entry['target'][0]} is missing"
            yield Gap(what, entry["why"], advice)


def _budget_gaps(run: Results) -> Iterator[Gap]:
    """Rule 4: the budgets that were not measured, which must not look as if they were kept.

    A target in `must_count` has to give a count. A count from one in `may_count` meets a budget.
    """
    required = {name for name, info in run.targets.items() if info.required}
    for check, need in _NEEDED_TO_COUNT.items():
        must_count = {name for name, info in run.targets.items() if need in info.offers}
        # The CPU's count of no copies is true, but meets a budget only if `cpu` was named.
        may_count = must_count | required
        if f"max-{check}" in run.asked:
            yield from _budget_flag_gaps(run, check, must_count, may_count)
        yield from _configured_budget_gaps(run, check, must_count, may_count)


def _budget_flag_gaps(
    run: Results, check: str, must_count: set[str], may_count: set[str]
) -> Iterator[Gap]:
    """Where `--max-memcpy` or `--max-rebuilds` was not measured."""
    start = f"--max-{check} was not checked"
    budgeted = [r for r in run.results if "budget" in r.metrics and r.check in (check, "custom")]
    failed_sessions = _failed_sessions(run.results)
    uncounted = [r for r in budgeted if r.target in must_count and _lacks_count(r, failed_sessions)]
    for result in uncounted:
        yield _uncounted_gap(start, result)
    for name, info in run.targets.items():
        if info.dry and info.installed and not info.available:
            yield Gap(f"{start} on {name}", "it can't be opened", _NAME_TARGETS)
    measured = any(result.target in may_count and _is_settled(result) for result in budgeted)
    if not (measured or uncounted or run.shard or run.asked.get("last_failed")):
        yield Gap(f"{start} on any target that can count them", "", _CHOOSE)


def _configured_budget_gaps(
    run: Results, check: str, must_count: set[str], may_count: set[str]
) -> Iterator[Gap]:
    """Where a case's configured budget was not measured. A target that it names must count."""
    start = f"the configured max_{check} was not checked"
    budgets = run.asked.get("budgets", ())
    targets_of = {b["case"]: b["targets"] for b in budgets if b["check"] == check}
    failed_sessions = _failed_sessions(run.results)
    accounted_for = set()  # cases that were measured, failed before that, or have a gap already
    for result in run.results:
        if f"max_{check}" not in result.metrics:
            continue
        named = not _names_of(result.target).isdisjoint(targets_of.get(result.case, ()))
        answered = _is_settled(result) or "failed_in" in result.metrics
        if _lacks_count(result, failed_sessions) and (named or result.target in must_count):
            yield _uncounted_gap(start, result)
            accounted_for.add(result.case)
        elif answered and (named or result.target in may_count):
            accounted_for.add(result.case)

    if run.asked.get("last_failed"):
        return  # the targets that kept the budget were not run again

    # A case with no result at all is in another shard, or was left out with -k.
    cases = {result.case for result in run.results if result.check == check} & targets_of.keys()
    for case in sorted(cases - accounted_for):
        targets = targets_of[case]
        where = "any target that can count them" if "*" in targets else " or ".join(targets)
        yield Gap(f"{start} for {case} on {where}", "", _CHOOSE)

    if not run.asked.get("filtered"):
        absent = {target for case in cases & accounted_for for target in targets_of[case]} - {"*"}
        for target in {result.target for result in run.results}:
            absent -= _names_of(target)
        for name in sorted(absent):
            yield Gap(f"{start} on {name}", "it is not in this run", _NAME_TARGETS)


def _user_case_gaps(run: Results) -> Iterator[Gap]:
    """Rule 5: the user's models and tests. Shipped suites measure coverage, and may fall short."""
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
                what = f"{_subject(result)} is {_status_word(result)}"
                yield _gap(what, _reason(result), [result])
        for check in sorted(_checks_to_settle(run, results, checks, bool(targets))):
            of_check = [result for result in results if result.check == check]
            if of_check and not _has_verdict(of_check, results):
                example = max(of_check, key=falls_short)  # one that was tried, if any was
                what = f"{check} of {case} has no verdict on any target"
                yield _gap(what, _outcome(example), of_check)


def _checks_to_settle(
    run: Results, of_one_case: Sequence[Result], named_checks: set[str], targets_named: bool
) -> set[str]:
    """The checks under which a user's case needs a verdict on at least one target."""
    tried = {result.check for result in of_one_case if _is_settled(result) or falls_short(result)}
    if scope_of(of_one_case[0].case) == "tests":
        return tried  # a test may skip itself
    only_dry_targets_chosen = run.asked.get("filtered") and "parity" not in tried
    if targets_named or only_dry_targets_chosen:
        return named_checks
    return named_checks | {"parity"}


def _is_beyond_its_target(result: Result) -> bool:
    """True if the result is inconclusive because its target can never pass the check.

    A provider such as CUDA logs no builds, and a dry run can fail `outputs` but not pass it.
    """
    if result.status != "inconclusive":
        return False
    return "suspected_stalls" in result.metrics or (result.dry and result.check == "outputs")


def _whole_run_gaps(run: Results) -> Iterator[Gap]:
    """Rule 6: nothing was checked at all, or for a named check, or on a named target."""
    if all(result.status == "not_run" and not result.accepted for result in run.results):
        yield _empty_run_gap(run)
        return
    if run.shard:
        return  # another shard may have what this one lacks, so the merge decides
    if not any(map(_says_something_of_its_target, run.results)):
        words = {ORT_FAULT if result.ort_fault else result.status for result in run.results}
        statuses = " or ".join(sorted(words - {"not_run"}))
        yield Gap("nothing was checked", f"every model that was tried is {statuses}", _CHOOSE)
        return

    filtered = run.asked.get("filtered")
    for check in sorted(_named_checks(run)):
        results = [result for result in run.results if result.check == check]
        is_unverified = any(result.metrics.get("unverified") for result in results)
        untimed = "no time was verified" if is_unverified else "nothing was timed"
        what = untimed if check == "latency" else f"nothing was checked for {check}"
        if not results and not filtered:
            advice = "Add a suite or a model that has it, or leave the check out."
            yield Gap(what, "no case of this run has that check", advice)
        elif results and not _has_verdict(results, run.results):
            yield Gap(what, _outcome(results[0]), _CHOOSE)

    for target in sorted(_named_targets(run)):
        results = [result for result in run.results if base_name(result.target or "") == target]
        what = f"nothing was checked on {target}"
        advice = "Add a check or a case that it can run, or leave the target out."
        # Rule 5 covers each of the user's models, and a check need not apply to every target.
        only_users_models = not any(scope_of(result.case) for result in results)
        if not results and not filtered:
            yield Gap(what, "", advice)
        elif not only_users_models and not any(map(_says_something_of_its_target, results)):
            first = results[0]
            yield Gap(what, f"{first.check} of {first.case}, for one: {_outcome(first)}", advice)


def _empty_run_gap(run: Results) -> Gap:
    if not run.results and run.asked.get("filtered") and not run.shard:
        advice = "A run of all the tests with -v lists their names."
        return Gap("nothing was checked", "no test matches the selection", advice)
    return Gap("nothing was checked", "", _CHOOSE)


def _is_settled(result: Result) -> bool:
    return result.status in ("pass", "fail") or result.accepted


def _says_something_of_its_target(result: Result) -> bool:
    return _is_settled(result) and not result.ort_fault


def _has_verdict(results: Sequence[Result], others: Sequence[Result]) -> bool:
    """True if a result is settled, or didn't run because its session failed among `others`."""
    if any(map(_is_settled, results)):
        return True
    failed_sessions = _failed_sessions(others)
    return any((r.case, r.target) in failed_sessions and "failed_in" in r.metrics for r in results)


def _failed_sessions(results: Sequence[Result]) -> set[tuple[str, str | None]]:
    """The case and target of each error, crash or timeout."""
    return {
        (r.case, r.target) for r in results if r.status == "fail" and r.kind in _SESSION_FAILURES
    }


def _lacks_count(result: Result, failed_sessions: set[tuple[str, str | None]]) -> bool:
    """True if a result with a budget has no count, and no excuse for that."""
    if _is_settled(result):
        return False
    if result.status == "fallback":
        return not is_shipped(result.case)
    if result.status == "not_run":
        return (result.case, result.target) not in failed_sessions
    return True


def _named_targets(run: Results) -> set[str]:
    """The targets that were given with `--target`."""
    selection = run.asked.get("selection", ())
    return {name for name in map(base_name, run.targets) if f"target {name.lower()}" in selection}


def _named_checks(run: Results) -> set[str]:
    """The checks that were given with `--check`."""
    words = run.asked.get("selection", ())
    names = {word.removeprefix("check ") for word in words if word.startswith("check ")}
    return (names | set(run.asked.get("checks", ()))) - {"default"}


def _names_of(target: str | None) -> set[str]:
    """The names by which a configured budget may refer to a target."""
    name = target or ""
    return {name, base_name(name), base_name(name).removesuffix(DRY_SUFFIX)}


def _gap(what: str, why: str, results: Sequence[Result]) -> Gap:
    """A gap about results, with the advice to accept them if a baseline could."""
    advice = _ACCEPT if any(map(falls_short, results)) else _CHOOSE
    return Gap(what, why, advice, tuple(results))


def _uncounted_gap(start: str, result: Result) -> Gap:
    """The gap of a result that has a budget but no count."""
    why = _outcome(result).removeprefix(f"on {result.target} ")
    return _gap(f"{start} for {result.case} on {result.target}", why, [result])


def _subject(result: Result) -> str:
    where = f" on {result.target}" if result.target else ""
    return f"{result.check} of {result.case}{where}"


def _status_word(result: Result) -> str:
    if result.ort_fault:
        return ORT_FAULT
    return "a fallback" if result.status == "fallback" else result.status.replace("_", " ")


def _outcome(result: Result) -> str:
    """A result in words, as in `on cuda it is a fallback (took no node)`."""
    where = f"on {result.target} " if result.target else ""
    reason = f" ({_reason(result)})" if result.message else ""
    return f"{where}it is {_status_word(result)}{reason}"


def _reason(result: Result) -> str:
    return first_line(result.message, 200)
