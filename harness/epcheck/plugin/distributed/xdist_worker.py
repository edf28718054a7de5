"""A pytest-xdist worker's side: it tells the controller what it has opened and collected."""

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from epcheck.plugin.epcheck_plugin import EpcheckPlugin
from epcheck.plugin.selection import identity_of
from epcheck.plugin.shards import Shard
from epcheck.results import store
from epcheck.results.environment import library_versions


class XdistWorker:
    def __init__(self, run: EpcheckPlugin, shard: Shard | None, brief: dict[str, Any]) -> None:
        self._run, self._shard, self._brief = run, shard, brief

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """First, so that it has arrived when pytest-xdist's own message does."""
        infos, specs = self._run.run_context.target_pool.infos, self._run.run_context.settings.specs
        devices = {name: specs[name].dealt_device for name in infos}
        hello = {
            "targets": infos,
            "opened": [name for name, info in infos.items() if info.available],
            "devices": {name: device for name, device in devices.items() if device is not None},
            "onnx": library_versions()["onnx"],
            "shard": self._shard and self._shard.record,
            "tests": [self._described(item) for item in session.items],
        }
        self._brief["line"].send(store.plain(hello))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """If this raised for a lost controller, pytest would leave its files on the host."""
        with contextlib.suppress(OSError):
            self._hand_back_saved()
        with contextlib.suppress(OSError):
            yield

    def _hand_back_saved(self) -> None:
        if folder := self._brief.get("options", {}).get("save"):
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                self._brief["line"].send((path.relative_to(folder).parts, path.read_bytes()))

    def _described(self, item: pytest.Item) -> tuple[str, tuple[str, str | None, str] | None]:
        marks = item.iter_markers("xdist_group")
        group = "_".join(sorted(str(m.args[0] if m.args else m.kwargs.get("name")) for m in marks))
        who = identity_of(item)
        return group, (who.case, who.target, who.check) if who else None
