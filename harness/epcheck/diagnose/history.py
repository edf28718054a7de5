"""Whether a failure needs what came before it, in its session or in its worker."""

from collections.abc import Sequence
from dataclasses import replace

from epcheck.diagnose.failure import Failure
from epcheck.diagnose.lab import Lab
from epcheck.diagnose.minimal import minimal
from epcheck.trials.observer import Visit


def needs_earlier_run(lab: Lab, failure: Failure) -> bool:
    if not failure.step or failure.verdict.kind == "timeout":
        return False
    verdict = replace(failure.verdict, metrics=failure.verdict.metrics | {"step": 0})
    lab.set_apart()
    return lab.rerun(replace(failure, steps=[failure.steps[failure.step]], verdict=verdict)).gone


def earlier_cases_needed(lab: Lab, failure: Failure) -> list[str]:
    """For a failure that a fresh process doesn't have: the cases that bring it back."""

    def returns_after(visits: Sequence[Visit]) -> bool:
        lab.restart()
        return bool(visits) and all(map(lab.observe, visits)) and lab.rerun(failure).same

    if not returns_after(failure.earlier):
        return []
    return list(dict.fromkeys(v.model.name for v in minimal(failure.earlier, returns_after)))


def repeats_in_its_worker(lab: Lab, failure: Failure) -> bool:
    """That worker may hold what can't be replayed, such as the work of a test's `call`."""
    # Trouble ends a worker, so only a mismatch leaves one to ask.
    if failure.trial.trouble or not lab.affords(failure.trial.seconds):
        return False
    trial = lab.setting.observer.observe(failure.model, failure.steps, failure.depth)
    return lab.judge(failure, trial).same
