"""Hands a target of the run to `diagnose`."""

from epcheck.diagnose.rerunner import RerunConfig, Rerunner
from epcheck.model.types import Model
from epcheck.run_context import RunContext


def open_rerunner(
    run_context: RunContext, target: str, model: Model, seconds: float, lasting: bool = False
) -> Rerunner:
    setting = RerunConfig(
        run_context.target_pool.workers[target],
        run_context.second_workers.executor_for(target, model),
        run_context.oracle,
        run_context.settings.timeouts,
        run_context.target_pool.infos[target].precision or "fp32",
        run_context.settings.override_for(model.name, target),
        run_context.scratch,
    )
    return Rerunner(
        setting, seconds, run_context.target_pool.rerun_workers(target) if lasting else None
    )
