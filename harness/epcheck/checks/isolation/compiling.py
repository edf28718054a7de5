"""Has a provider compile a model into EPContext nodes, and checks its handling of a damaged one."""

from collections.abc import Sequence
from pathlib import Path

from epcheck.checks import verdicts
from epcheck.checks.isolation.live_sessions import SessionTracker, TrackedSession
from epcheck.checks.isolation.metrics import IsolationMetrics
from epcheck.checks.outcomes import stop
from epcheck.model import compiled_files
from epcheck.model.types import Model, Step
from epcheck.processes.native_log import without_source_locations
from epcheck.records.results import Verdict

__tracebackhide__ = True


def compile_model(tracker: SessionTracker, model: Model, embed: bool) -> Path:
    """Returns the path of the compiled model, or ends the test if the provider compiles nothing.

    The files are moved to another folder afterwards, as a deployment would move them.
    """
    group, path = tracker.group, tracker.new_folder() / compiled_files.COMPILED_NAME
    spec = group.new_spec(model.session_path, group.worker.provider.compile_options(path, embed))
    failure = group.compile(spec, path, embed).failure
    tracker.events.append(f"asking to compile {model.name}")
    if failure:
        if failure.kind == "error" and not verdicts.stand_in_limit(group.record, failure):
            text = f"it refuses to compile: {without_source_locations(failure.message)}"
            stop(Verdict("unsupported", text))
        tracker.stop_on(failure)
    if not compiled_files.context_nodes(path):
        stop(Verdict("not_run", "the provider compiles nothing into a model"))
    return compiled_files.deploy(path, tracker.new_folder())


def check_damaged(
    tracker: SessionTracker, path: Path, original: Model, steps: Sequence[Step]
) -> None:
    """Checks that the damaged model at `path` gives the original's answer, or else an error."""
    group = tracker.group
    group.tainted = True
    spec = group.new_spec(path)
    record = opened = group.open(spec)
    if not opened.failure:
        record = group.run(spec, opened, steps[0].feeds, "its run")
    if record.failure is None:
        session = TrackedSession(spec, original, steps, opened)
        tracker.pending.add(tracker.judge_run(session, 0, record))
    elif record.failure.kind == "error":
        refusal = without_source_locations(record.failure.message)
        tracker.pending.metrics |= IsolationMetrics(refusal=refusal).as_dict()
        tracker.pending.add(Verdict("pass", "the damaged model is refused with an error"))
    else:
        stop(verdicts.of_failure(group.record, record.failure))
