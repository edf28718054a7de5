"""epcheck's part in a pytest-xdist worker: what the worker sends to `XdistController`."""

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from epcheck.plugin.result_id import result_id_of
from epcheck.plugin.shards import Shard
from epcheck.results import store
from epcheck.results.environment import library_versions
from epcheck.run_context import RunContext


class XdistWorker:
    """A plugin that sends the worker's targets, tests and saved failures to the controller."""

    def __init__(
        self, run_context: RunContext, shard: Shard | None, from_controller: dict[str, Any]
    ) -> None:
        self._run_context, self._shard = run_context, shard
        self._channel = from_controller["channel"]
        self._remote_save_folder = from_controller.get("options", {}).get("save")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Sends the worker's summary, early enough to arrive before pytest-xdist's own message."""
        infos, specs = self._run_context.target_pool.infos, self._run_context.settings.specs
        devices = {name: specs[name].dealt_device for name in infos}
        summary = {
            "targets": infos,
            "opened": [name for name, info in infos.items() if info.available],
            "devices": {name: device for name, device in devices.items() if device is not None},
            "onnx": library_versions()["onnx"],
            "shard": self._shard.record if self._shard else None,
            "tests": [_group_and_key(item) for item in session.items],
        }
        self._channel.send(store.plain(summary))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        """Sends back the files that `--save` wrote on another host."""
        # If this raised because the controller is gone, pytest would leave its files on the host.
        with contextlib.suppress(OSError):
            if folder := self._remote_save_folder:
                for path in filter(Path.is_file, Path(folder).rglob("*")):
                    self._channel.send((path.relative_to(folder).parts, path.read_bytes()))
        with contextlib.suppress(OSError):
            yield


def _group_and_key(item: pytest.Item) -> tuple[str, tuple[str, str | None, str] | None]:
    """A test's `xdist_group`, and its result's case, target and check if it is epcheck's."""
    marks = item.iter_markers("xdist_group")
    group = "_".join(sorted(str(m.args[0] if m.args else m.kwargs.get("name")) for m in marks))
    result_id = result_id_of(item)
    return group, (result_id.case, result_id.target, result_id.check) if result_id else None
