"""Whether a failure needs what came before it, in its session or in its worker."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.ddmin import minimal
from epcheck.diagnose.rerunner import Rerunner
from epcheck.execution.executor import SessionRequest


def needs_earlier_run(rerunner: Rerunner, failure: ModelFailure) -> bool:
    if not failure.step or failure.verdict.kind == "timeout":
        return False
    verdict = replace(failure.verdict, metrics=failure.verdict.metrics | {"step": 0})
    rerunner.set_apart()
    return rerunner.rerun(
        replace(failure, steps=[failure.steps[failure.step]], verdict=verdict)
    ).gone


def earlier_cases_needed(rerunner: Rerunner, failure: ModelFailure) -> list[str]:
    """For a failure that a fresh process doesn't have: the cases that bring it back."""

    def returns_after(visits: Sequence[SessionRequest]) -> bool:
        rerunner.restart()
        return bool(visits) and all(map(rerunner.observe, visits)) and rerunner.rerun(failure).same

    if not returns_after(failure.earlier):
        return []
    return list(dict.fromkeys(v.model.name for v in minimal(failure.earlier, returns_after)))


def repeats_in_its_worker(rerunner: Rerunner, failure: ModelFailure) -> bool:
    """That worker may hold what can't be replayed, such as the work of a test's `call`."""
    # Trouble ends a worker, so only a mismatch leaves one to ask.
    if failure.record.failure or not rerunner.affords(failure.record.seconds):
        return False
    record = rerunner.setting.executor.observe(failure.model, failure.steps, failure.depth)
    return rerunner.judge(failure, record).same
