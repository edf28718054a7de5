"""Models that a provider has compiled into EPContext nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from epcheck.api.outcomes import stop
from epcheck.api.process.sessions import LiveSession, Sessions
from epcheck.checks import common
from epcheck.corpus.model import Model, Step
from epcheck.records.observations import Trouble
from epcheck.records.results import Verdict
from epcheck.runner.native_log import without_source_locations
from epcheck.trials.cache_folder import DAMAGES, Damage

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
        steps = self._judges.steps(model, {})
        path = self._new_folder() / "model_ctx.onnx"
        guest = self._guest(model, self._company.station.provider.compile_options(path, embed))
        trouble = self._company.compile(guest, path, embed).trouble
        if (
            trouble
            and trouble.kind == "error"
            and not common.stand_in_limit(self._company.seen, trouble)
        ):
            text = f"it refuses to compile: {without_source_locations(trouble.message)}"
            stop(Verdict("unsupported", text))
        self._events.append(f"asking to compile {model.name}")
        if trouble:
            self._stop(trouble)
        nodes = onnx.load(path, load_external_data=False).graph.node if path.exists() else ()
        if not any(node.op_type == "EPContext" for node in nodes):
            stop(Verdict("not_run", "the provider compiles nothing into a model"))
        moved = path.parent.rename(self._new_folder() / "deployed")
        return Compiled(model, steps, moved / path.name)

    def load(self, compiled: Compiled, /) -> LiveSession:
        """Its answers are held to those of the model that it was compiled from."""
        guest = replace(self._guest(compiled._source), model=compiled.path)
        self._events.append(f"asking to load the compiled {compiled._source.name}")
        return self._admit(guest, compiled._source, compiled._steps)

    def load_or_refuse(self, compiled: Compiled, /) -> None:
        """A damaged model must give the right answer, or an error."""
        self._company.spoilt = True
        guest = replace(self._guest(compiled._source), model=compiled.path)
        seen = opened = self._company.open(guest)
        if not opened.trouble:
            seen = self._company.run(guest, opened, compiled._steps[0].feeds, "its run")
        if seen.trouble:
            self._notes.add(self._refusal(seen.trouble))
        else:
            session = LiveSession(self, guest, compiled._source, compiled._steps, opened)
            self._notes.add(self._judged(session, 0, seen, self._circumstances(session)))

    def _refusal(self, trouble: Trouble) -> Verdict:
        if trouble.kind != "error":
            stop(common.of_trouble(self._company.seen, trouble))
        self._notes.metrics["refusal"] = without_source_locations(trouble.message)
        return Verdict("pass", "the damaged model is refused with an error")
