"""Words the summary's last line: the verdict, and what was proven on which targets."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from epcheck.checks.registry import CHECKS
from epcheck.lines import Line, Style, counted, joined, target_label
from epcheck.records.results import Result, Results
from epcheck.report.tables import rank
from epcheck.results import status

_LONGEST_CLAIM = 160
# A pass of these checks doesn't say that the figure is good, only that it is within any budget.
_WHAT_A_PASS_PROVES = {"memcpy": "copy counts", "rebuilds": "rebuild counts", "latency": "times"}


def closing_line(run: Results) -> Line:
    code, sentence = status.conclude(run)
    style: Style = "red"
    if code == status.OK:
        style = "green" if status.is_clean(run) else "yellow"
    if sentence.partition(" ")[0] not in CHECKS:  # a check's name stays as it is typed
        sentence = sentence[0].upper() + sentence[1:]
    proven = _proven(run) or ("" if code == status.OK else "Nothing was proven.")
    known = sum(result.state == "known" for result in run.results)
    remaining = counted(known, "known failure remains.", "known failures remain.") if known else ""
    rest: Line = [(f" {text}", "") for text in (status.why_partial(run), remaining, proven) if text]
    return [(f"{sentence}.", style), *rest]


def _proven(run: Results) -> str:
    passes = status.passes(run)
    if not passes:
        return ""
    cases = {result.case for result in run.results}
    claim = _by_check(run, passes, one_case=len(cases) == 1)
    others = [result for result in passes if result.check != "parity"]
    if len(claim) > _LONGEST_CLAIM and others:
        parity = _by_check(run, [r for r in passes if r.check == "parity"], len(cases) == 1)
        checks = ", ".join(sorted({result.check for result in others}, key=rank))
        results = counted(len(others), "result")
        claim = joined(parity, f"{results} of {checks} on {_name_targets(run, others, 2)}")
    text = "Proven" if run.complete else "Proven so far"
    text += f" for {passes[0].case}: {claim}." if len(cases) == 1 else f": {claim}."
    if weak := sum(bool(result.metrics.get("warnings")) for result in passes):
        text += f" {counted(weak, 'pass proves', 'passes prove')} little."
    if all(result.dry for result in passes):
        text += " A dry run proves no outputs."
    return text


def _by_check(run: Results, passes: Sequence[Result], one_case: bool) -> str:
    """Each check with the targets on which it passed, and for how many cases."""
    cases = Counter((result.check, result.target) for result in passes)
    groups: dict[str, dict[int, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in passes:
        groups[result.check][cases[result.check, result.target]].append(result)
    checks_by_scope = defaultdict(list)
    for check in sorted(groups, key=rank):
        scopes = []
        for count, group in sorted(groups[check].items(), reverse=True):
            where = f"on {_name_targets(run, group, 4 if check == 'parity' else 2)}"
            scopes.append(where if one_case else f"of {counted(count, 'case')} {where}")
        checks_by_scope[" and ".join(scopes)].append(_WHAT_A_PASS_PROVES.get(check, check))
    return "; ".join(f"{', '.join(checks)} {scope}" for scope, checks in checks_by_scope.items())


def _name_targets(run: Results, results: Sequence[Result], most: int) -> str:
    """Names the results' targets, or counts them and the dry ones if they are over `most`."""
    is_dry = {result.target: result.dry for result in results}
    if len(is_dry) <= most:
        ordered = sorted(is_dry, key=[*run.targets, *is_dry].index)
        return ", ".join(target_label(run, target) for target in ordered)
    is_dry.pop(None, None)
    dry = sum(is_dry.values())
    if dry == len(is_dry):
        return f"{dry} dry targets"
    return f"{len(is_dry)} targets" + (f" ({dry} dry)" if dry else "")
