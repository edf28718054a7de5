"""The parts of the `state` check that need one session: other orders of runs, and guard bytes."""

from dataclasses import replace

from epcheck.checks.outputs.bound_runs import BindingPlan, BoundRuns
from epcheck.checks.outputs.judge import OutputsObservation, judge_findings
from epcheck.checks.outputs.metrics import OutputsMetrics
from epcheck.checks.outputs.observe import memories_of
from epcheck.checks.state.faults import TITLES, Fault
from epcheck.checks.state.trial import Trial
from epcheck.processes.worker import request
from epcheck.records.state_runs import GuardedRun

__tracebackhide__ = True

_GUARDS = (0xFF, 0x7B, 0xFB)
"""As floats: NaN, which spoils a sum or a product with 0, and numbers that win a Max and a Min."""


def run_in_another_order(trial: Trial) -> None:
    """Runs the steps backwards from another shape, and compares them with the shared session's.

    That ran them forwards. So each step has two histories, and two steps have had a fresh session.
    """
    count = len(trial.steps)
    others = [step for step in range(count) if trial.shapes(step) != trial.shapes(0)]
    first = others[-1] if others else count - 1
    order = [(first - turn) % count for turn in range(count)]
    order += [order[-1], first]
    trial.activity = "history", f"in the runs {', '.join(map(str, order))}"
    shared = trial.seen.record.runs
    for turn, run in enumerate(_run_guarded(trial, [(step, 0) for step in order])):
        step, how = order[turn], _after(order[:turn])
        if step in trial.alone:
            earlier = trial.alone[step], _after(order[: order.index(step)])
        elif step < len(shared):
            earlier = shared[step].outputs, _after(list(range(step)))
        else:
            earlier = run.outputs, how
        trial.add(trial.difference("history", step, (run.outputs, earlier[0]), (how, earlier[1])))
        trial.alone.setdefault(step, run.outputs)


def run_between_other_bytes(trial: Trial) -> None:
    """Changes the bytes around the inputs, which must not change the result."""
    trial.activity = "overread", "with other bytes around the inputs"
    for step in _guarded_steps(trial):
        before, *runs, after = _run_guarded(trial, [(step, each) for each in (0, *_GUARDS, 0)])
        twice = "in one run", "in the same run a little later"
        if unsteady := trial.difference("history", step, (before.outputs, after.outputs), twice):
            trial.add(unsteady)
            continue
        for guard, run in zip(_GUARDS, runs, strict=True):
            how = f"with bytes of {guard:#x} around the inputs", "with zeros around them"
            trial.add(trial.difference("overread", step, (run.outputs, before.outputs), how))


def run_on_own_buffers(trial: Trial) -> None:
    """Runs into filled buffers between guard bytes, as the check `outputs` does."""
    context, model, steps = trial.context, trial.model, trial.steps
    trial.activity = "buffers", "with outputs bound to the caller's buffers"
    written = tuple(spec.name for spec in model.outputs if spec.name not in model.input_names)
    skipped = frozenset(range(len(steps))) - set(_guarded_steps(trial))
    runs = BoundRuns(
        BindingPlan(memories_of(context, None), written, skipped=skipped), model, steps
    )
    runs(trial.session)
    verdict = judge_findings(
        OutputsObservation(
            model,
            trial.seen.record,
            runs,
            lambda step: context.answer(model, [steps[step]])[0],
            context.settings.override_for(model.name, context.name),
        )
    )
    metrics = OutputsMetrics.read(verdict.metrics)
    name = next((name for name in TITLES if name in metrics.faults), "buffers")
    fault = Fault(name, verdict.message, verdict.kind, {"output": metrics.output})
    if verdict.status == "unsupported":
        trial.seen.untested.append(f"writes to outputs ({verdict.message})")
    elif verdict.status != "pass":
        trial.add(replace(fault, text="; ".join(fault.text.splitlines())))
    if not all(run.guarded for step in runs.bound_steps for run in step.runs):
        trial.seen.untested.append("overruns on the device (its buffers have no guard bytes)")


def look_at_returned_outputs(trial: Trial) -> None:
    """Adds a fault if an output of the main session has changed since its run returned it."""
    for label in trial.ask(request("worker.live.overwritten"))[:1]:
        trial.add(Fault("output_changed", f"{label} changed in its caller's hands"))


def _run_guarded(trial: Trial, order: list[tuple[int, int]]) -> list[GuardedRun]:
    """Runs each pair of a step and a guard byte, and adds a fault for an input that changed."""
    feeds = {step: trial.feeds(step) for step, _ in order}
    runs: list[GuardedRun] = trial.ask(request("worker.state_runs.run_guarded", feeds, order))
    for (step, _), run in zip(order, runs, strict=True):
        changed = [name for name in run.changed_inputs if name not in trial.model.updated_inputs]
        for name in changed[:1]:
            text = f"run {step} wrote to the memory of input {name!r}, or next to it"
            trial.add(Fault("input_changed", text, metrics={"step": step}))
    return runs


def _guarded_steps(trial: Trial) -> list[int]:
    """The first step of each shape. A suite's case has many, so it gets the first and last."""
    shapes = [trial.shapes(step) for step in range(len(trial.steps))]
    steps = [step for step, shape in enumerate(shapes) if shape not in shapes[:step]]
    return sorted({steps[0], steps[-1]}) if trial.model.fixed else steps


def _after(steps: list[int]) -> str:
    """Describes a run by those that its session made before it."""
    if not steps:
        return "in a fresh session"
    return f"after run{'s' if len(steps) > 1 else ''} {', '.join(map(str, steps))}"
