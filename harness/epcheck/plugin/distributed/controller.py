"""epcheck's part in a pytest-xdist controller: it sets up each worker, and accounts for lost ones.

Each worker has a channel to the controller, on which `XdistWorker` sends a summary of its targets
and tests after collection, and any saved failures at the end. pytest-xdist calls a worker a node.
"""

import contextlib
import socket
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import execnet
import pytest

import epcheck
from epcheck import shipped
from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.options import OPTIONS
from epcheck.plugin import compat
from epcheck.plugin.compat import Node
from epcheck.plugin.distributed import connections
from epcheck.plugin.distributed.remote_files import RemoteFiles
from epcheck.plugin.distributed.scheduler import Scheduler
from epcheck.plugin.invocation import (
    STARTED_BY_COMMAND,
    given_options,
    last_failed,
    refusing_bad_input,
)
from epcheck.plugin.recorder import TARGET_INFOS, Recorder
from epcheck.records.results import Result
from epcheck.records.targets import TargetInfo
from epcheck.results import merge, store
from epcheck.results.environment import library_versions

_START_ERRORS = (
    OSError,
    EOFError,
    AssertionError,  # execnet asserts that the first byte from a worker is its own
    execnet.HostNotFound,
    execnet.RemoteError,
    InputError,
)
_MAX_REPLACED_WORKERS = 32
_ENVIRONMENT_HINT = "(that host doesn't get this shell's variables, only the target's `env`)"


class XdistController:
    """A pytest plugin that gives workers their devices and files, and merges what they report."""

    def __init__(self, config: pytest.Config, settings: Settings, recorder: Recorder) -> None:
        self._config, self._settings, self._recorder = config, settings, recorder
        self._invocation, self._given = config.invocation_params, given_options(config)
        self._unstarted_specs: list[Any] = []
        self._remote_files: dict[str, RemoteFiles] = {}
        """By gateway id, for the workers that don't share this machine's files."""
        self._worker_inputs: dict[str, dict[str, Any]] = {}
        """By gateway id, what each worker gets from `controller_input`."""
        self._slots: dict[Node, tuple[str, int]] = {}
        """Each live worker's host, and its number on that host, which decides its device."""
        self._starting: set[Node] = set()
        self._summaries: dict[Node, Any] = {}
        self._targets: dict[str, TargetInfo] = {}
        self._result_keys: dict[str, Any] = {}
        """The case, target and check of each of epcheck's tests, by node id."""
        self._workers: dict[Node, dict[str, Any]] = {}
        """The entries of `environment.workers` in results.json."""
        self._scheduler: Scheduler | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        """Turns a worker that can't be started into one message and exit status 2."""
        with refusing_bad_input(self._config):
            compat.wrap_node_replacement(self._config, self._replace_if_possible)
            try:
                return (yield)
            except _START_ERRORS as error:
                if not self._unstarted_specs:
                    raise
                compat.stop_nodes(self._config)
                name = connections.name_of(self._unstarted_specs[0])
                why = connections.why_unreachable(self._unstarted_specs[0], error)
                raise InputError(f"worker {name} can't be started: {why}") from error
            except (ValueError, AttributeError) as error:  # how execnet refuses a specification
                raise InputError(f"--tx: {error}") from error

    def _replace_if_possible(self, node: Node, replace_node: Callable[[Node], object]) -> None:
        """Replaces a lost worker. pytest-xdist would end the whole run if that failed."""
        lost = sum("lost" in worker for worker in self._workers.values())
        if node in self._summaries and lost <= _MAX_REPLACED_WORKERS:
            with contextlib.suppress(*_START_ERRORS):
                replace_node(node)

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        connections.prepare(self._config, specs)
        self._unstarted_specs = list(specs)

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        """Opens a worker's channel. A remote worker also gets the run's files, and new paths."""
        worker_input = self._worker_inputs[gateway.id] = {"channel": gateway.newchannel()}
        worker_input["last_failed"] = last_failed(self._config)
        if gateway.spec.popen and not (gateway.spec.chdir or gateway.spec.via):
            return
        remote = self._remote_files[gateway.id] = RemoteFiles(gateway, epcheck.__version__)
        worker_input["options"] = remote.send(self._given, self._settings, self._invocation.dir)
        worker_input["mirror"] = remote.mirror
        worker_input["started_by_command"] = STARTED_BY_COMMAND in self._config.stash
        # The host has its own test files, and pytest-xdist refuses a path that it doesn't copy.
        # So those paths leave the command line, which `pytest_configure_node` restores.
        here, there = str(shipped.CASES), remote.shipped_cases
        uncopied = [] if compat.copied_folders(self._config) else self._config.args
        test_paths, other_args = [], []
        for word in _with_values_attached(self._invocation.args):
            if word.startswith(here) or word in uncopied:
                test_paths.append(word.replace(here, there, 1))
            else:
                other_args.append(word.replace(f"={here}", f"={there}"))
        worker_input["test_paths"] = test_paths
        self._config.invocation_params = replace(self._invocation, args=tuple(other_args))

    @pytest.hookimpl(trylast=True)
    def pytest_configure_node(self, node: Node) -> None:
        """Gives a worker its input, with the lowest slot that is free on its host."""
        self._config.invocation_params = self._invocation
        self._unstarted_specs = self._unstarted_specs[1:]
        remote = self._remote_files.get(node.gateway.id)
        host = remote.host if remote else socket.gethostname()
        slot = 0
        while (host, slot) in self._slots.values():
            slot += 1
        self._slots[node] = host, slot
        self._starting.add(node)
        connection = connections.name_of(node.gateway.spec)
        self._workers[node] = {"id": node.gateway.id, "at": connection, "host": host}
        node.workerinput["epcheck"] = self._worker_inputs[node.gateway.id] | {"slot": slot}
        if remote:  # these mean something only on this machine
            node.workerinput.pop("epcheck_scratch", None)
            node.workerinput.pop("epcheck_controller", None)

    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> Scheduler | None:
        if config.getoption("dist") == "loadgroup":
            self._scheduler = Scheduler(self._starting, self._summaries)
        return self._scheduler

    def pytest_xdist_node_collection_finished(self, node: Node, ids: Sequence[str]) -> None:
        """Receives a worker's summary, and merges its targets into the run's."""
        self._starting.discard(node)
        summary = self._summaries[node] = self._worker_inputs[node.gateway.id]["channel"].receive()
        summary["targets"] = TARGET_INFOS.validate_python(summary["targets"])
        for test_id, (_, key) in zip(ids, summary["tests"], strict=True):
            if key:
                self._result_keys[test_id] = key
        self._workers[node] |= {"targets": summary["opened"], "devices": summary["devices"]}
        if summary["onnx"] != library_versions()["onnx"]:
            self._workers[node]["onnx"] = summary["onnx"]
        self._recorder.shard = summary["shard"]
        self._targets = merge.join_targets([self._targets_of(other) for other in self._summaries])
        self._recorder.partial_results.amend(targets=self._targets, shard=summary["shard"])

    def _targets_of(self, node: Node) -> dict[str, TargetInfo]:
        """A worker's targets, with those that it can't open marked as a warning or as an error.

        A named target needs to open on only one of several hosts, but on every local device.
        """
        infos: dict[str, TargetInfo] = dict(self._summaries[node]["targets"])
        opened = {name for summary in self._summaries.values() for name in summary["opened"]}
        connection, is_remote = self._workers[node]["at"], node.gateway.id in self._remote_files
        for name, info in infos.items():
            if info.available:
                continue
            if self._remote_files and name in opened and name in self._settings.targets:
                text = f"{name} can't be opened on {connection}: {info.cause}"
                infos[name] = replace(info, required=False, warnings=(text,))
            elif is_remote and name not in opened and (info.required or info.configured):
                cause = f"on {connection}, {info.cause}"
                infos[name] = replace(info, cause=cause, cure=f"{info.cure} {_ENVIRONMENT_HINT}")
        return infos

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Gives a result local paths, and says where it ran, before the recorder reads it."""
        record, node = getattr(report, "epcheck", None), compat.node_of(report)
        if not record or node not in self._summaries:
            return
        if remote := self._remote_files.get(node.gateway.id):
            record["result"] = remote.with_local_paths(record["result"])
        record["targets"] = {}  # the summaries have given them already
        result = record["result"]
        info = self._summaries[node]["targets"].get(result["target"])
        if info and info.versions != self._targets[result["target"]].versions:
            result["metrics"].setdefault("versions", info.versions)
        if result["status"] == "fail" and (remote or self._workers[node]["devices"]):
            result["metrics"]["worker"] = self._workers[node]["id"]

    def pytest_testnodedown(self, node: Node, error: object) -> None:
        """Writes the failures that a finished worker saved, and records why a lost one went."""
        self._starting.discard(node)
        self._slots.pop(node, None)
        for message in _unread_messages(self._worker_inputs[node.gateway.id]["channel"]):
            if isinstance(message, str):
                error = message  # why the worker refused to start
            elif isinstance(message, tuple) and ".." not in message[0]:
                path_parts, content = message
                path = Path(self._invocation.dir, self._given["save"], *path_parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        if error:
            self._workers[node].setdefault("lost", connections.why_lost(node.gateway.spec, error))

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        """Gives a failed result to the test that a worker died in."""
        if key := self._result_keys.get(crashitem):
            text = "the pytest worker died while it ran this"
            result = Result(key[0], key[1], key[2], "fail", False, "crash", "unknown", text)
            result = replace(result, metrics={"lost_worker": True})
            vars(report)["epcheck"] = store.plain({"result": result, "targets": {}})

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Records the workers, and a gap if tests were left over when the workers were lost."""
        partial_results, workers = self._recorder.partial_results, list(self._workers.values())
        partial_results.amend(
            environment=partial_results.snapshot().environment | {"workers": workers}
        )
        left = len(self._scheduler.waiting) if self._scheduler else 0
        if any("lost" in worker for worker in workers) and (left or not self._summaries):
            self._recorder.gaps.append(f"{left or 'all'} tests had no worker left to run them")


def _with_values_attached(args: Sequence[object]) -> list[str]:
    """Joins `--ep-x FILE` into `--ep-x=FILE`, or pytest-xdist would take FILE for a test path."""
    valued = {"--ep-path", *(f"--ep-{name}" for name, how in OPTIONS.items() if "metavar" in how)}
    words = iter(map(str, args))
    return [f"{word}={next(words)}" if word in valued else word for word in words]


def _unread_messages(channel: Any) -> Iterator[Any]:
    with contextlib.suppress(EOFError, execnet.TimeoutError, execnet.RemoteError):
        while True:
            yield channel.receive(0)
