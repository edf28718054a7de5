"""Loads a compiled model in each way that a deployment may, and records what every call gave."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from epcheck.checks.compiled.saving import Form, Saved
from epcheck.checks.isolation.session_group import SessionGroup, SessionSpec
from epcheck.execution.record_builder import Feeds, SessionStoppedError
from epcheck.records.messages import CONTEXT_PATH, Options
from epcheck.records.observations import SessionRecord

SECOND = "as the second model in a folder"
_WEIGHTS_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


def loader_name(form: Form) -> str:
    """Names a spare worker. Each form has its own, or a cached payload could hide a missing one."""
    return f"loader of {form} models"


@dataclass(frozen=True)
class LoadedCall:
    """The creation, one run or the destruction of a session of a compiled model."""

    saved: Saved
    how: str
    """How the session came about, in words for a message."""
    step: int | None
    """The index of the run's inputs. None if the call is no run."""
    record: SessionRecord
    """Has the call's failure, or else the outputs of a run."""
    builds: int | None


@dataclass(frozen=True)
class _OpenSession:
    """A session of a compiled model."""

    saved: Saved
    spec: SessionSpec
    opened: SessionRecord


class Loader:
    """Makes the calls in a process that has compiled nothing, until one of them fails."""

    def __init__(self, group: SessionGroup, feeds: Sequence[Feeds], options: Options) -> None:
        self._group, self._feeds, self._options = group, feeds, options
        self._calls: list[LoadedCall] = []
        self._builds = 0

    def calls(self, saved: Saved, twin: Saved | None) -> list[LoadedCall]:
        """`twin` is a compiled model with the same names as `saved`, but other weights."""
        with contextlib.suppress(SessionStoppedError):
            if twin and twin.path.parent == saved.path.parent:
                self._load_from_one_folder(saved, twin)
            else:
                self._load_in_each_way(saved, twin)
        return self._calls

    def _load_from_one_folder(self, saved: Saved, twin: Saved) -> None:
        for each, how in (saved, "after another model was saved into its folder"), (twin, SECOND):
            session = self._open(each, self._from_file(each), how)
            self._run(session, 0, how)
            self._close(session, how)
        self._add(twin, SECOND, None, session.opened.but(failure=self._group.forget().failure))

    def _load_in_each_way(self, saved: Saved, twin: Saved | None) -> None:
        last = len(self._feeds) - 1
        how = "loaded from another folder"
        first = self._open(saved, self._from_file(saved), how)
        for step in range(len(self._feeds)):
            self._run(first, step, how)

        if twin:
            how = "as a model with other weights, loaded beside one with the same names"
            other = self._open(twin, self._from_file(twin), how)
            self._run(other, 0, how)
            self._run(first, 0, "after a model with the same names and other weights was loaded")
            self._close(other, how)

        # This session starts with other inputs, and outlives one that it may share a payload with.
        how = "in a second session from the same file"
        second = self._open(saved, self._from_file(saved), how)
        self._run(second, last, how)
        self._close(first, how)
        self._run(second, 0, f"{how}, once the first is closed")
        self._close(second, how)

        how = "loaded from bytes"
        from_bytes = self._open(saved, self._from_bytes(saved), how)
        self._run(from_bytes, 0, how)
        self._close(from_bytes, how)
        self._add(saved, how, None, from_bytes.opened.but(failure=self._group.forget().failure))

    def _from_file(self, saved: Saved) -> SessionSpec:
        return self._group.new_spec(saved.path, self._options)

    def _from_bytes(self, saved: Saved) -> SessionSpec:
        """The spec of a session that is told the model's path only if it has other files."""
        if saved.self_contained:
            return replace(self._from_file(saved), from_bytes=True)
        options = self._options | self._group.worker.provider.context_path_options(saved.path)
        entries = {CONTEXT_PATH: str(saved.path), _WEIGHTS_FOLDER_ENTRY: str(saved.path.parent)}
        return replace(self._group.new_spec(saved.path, options), entries=entries, from_bytes=True)

    def _open(self, saved: Saved, spec: SessionSpec, how: str) -> _OpenSession:
        opened = self._group.open(spec)
        self._add(saved, how, None, opened)
        return _OpenSession(saved, spec, opened)

    def _run(self, session: _OpenSession, step: int, how: str) -> None:
        record = self._group.run(session.spec, session.opened, self._feeds[step], "")
        self._add(session.saved, how, step, record)

    def _close(self, session: _OpenSession, how: str) -> None:
        failure = self._group.close(session.spec).failure
        self._add(session.saved, how, None, session.opened.but(failure=failure))

    def _add(self, saved: Saved, how: str, step: int | None, record: SessionRecord) -> None:
        """Records a call, with the builds since the one before."""
        total = self._group.builds
        builds = None if total is None else total - self._builds
        self._builds = total or 0
        record = record.but(driver=self._group.record.driver)
        self._calls.append(LoadedCall(saved, how, step, record, builds))
        if record.failure:
            raise SessionStoppedError
