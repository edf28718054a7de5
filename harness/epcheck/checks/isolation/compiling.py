"""Models that a provider has compiled into EPContext nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from epcheck.checks import verdicts
from epcheck.checks.isolation.live_sessions import LiveSession, Sessions
from epcheck.checks.outcomes import stop
from epcheck.checks.rebuilds.cache_folder import DAMAGES, Damage
from epcheck.model.types import Model, Step
from epcheck.processes.native_log import without_source_locations
from epcheck.records.observations import WorkerFailure
from epcheck.records.results import Verdict

__tracebackhide__ = True


@dataclass(frozen=True)
class Compiled:
    _source: Model
    _steps: Sequence[Step]
    path: Path

    def damage(self, how: Damage = "truncated") -> None:
        """Spoils the files beside the model."""
        blobs = [f for f in self.path.parent.rglob("*") if f.is_file() and f != self.path]
        if not blobs:
            stop(Verdict("not_run", "the provider keeps nothing beside its compiled model"))
        for blob in blobs:
            blob.write_bytes(DAMAGES[how](blob.read_bytes()))


class Compiling(Sessions):
    def compile(self, model: Model, /, *, embed: bool = True) -> Compiled:
        """The result is moved to another folder, as a deployment would move it."""
        steps = self._context.steps(model)
        path = self._new_folder() / "model_ctx.onnx"
        session_spec = self._session_spec(
            model, self._group.worker.provider.compile_options(path, embed)
        )
        failure = self._group.compile(session_spec, path, embed).failure
        if (
            failure
            and failure.kind == "error"
            and not verdicts.stand_in_limit(self._group.seen, failure)
        ):
            text = f"it refuses to compile: {without_source_locations(failure.message)}"
            stop(Verdict("unsupported", text))
        self._events.append(f"asking to compile {model.name}")
        if failure:
            self._stop(failure)
        nodes = onnx.load(path, load_external_data=False).graph.node if path.exists() else ()
        if not any(node.op_type == "EPContext" for node in nodes):
            stop(Verdict("not_run", "the provider compiles nothing into a model"))
        moved = path.parent.rename(self._new_folder() / "deployed")
        return Compiled(model, steps, moved / path.name)

    def load(self, compiled: Compiled, /) -> LiveSession:
        """Its answers are held to those of the model that it was compiled from."""
        session_spec = replace(self._session_spec(compiled._source), model=compiled.path)
        self._events.append(f"asking to load the compiled {compiled._source.name}")
        return self._admit(session_spec, compiled._source, compiled._steps)

    def load_or_refuse(self, compiled: Compiled, /) -> None:
        """A damaged model must give the right answer, or an error."""
        self._group.spoilt = True
        session_spec = replace(self._session_spec(compiled._source), model=compiled.path)
        seen = opened = self._group.open(session_spec)
        if not opened.failure:
            seen = self._group.run(session_spec, opened, compiled._steps[0].feeds, "its run")
        if seen.failure:
            self._pending.add(self._refusal(seen.failure))
        else:
            session = LiveSession(self, session_spec, compiled._source, compiled._steps, opened)
            self._pending.add(self._judged(session, 0, seen, self._circumstances(session)))

    def _refusal(self, failure: WorkerFailure) -> Verdict:
        if failure.kind != "error":
            stop(verdicts.of_failure(self._group.seen, failure))
        self._pending.metrics["refusal"] = without_source_locations(failure.message)
        return Verdict("pass", "the damaged model is refused with an error")
