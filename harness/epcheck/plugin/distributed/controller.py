"""The controller's side: it equips each worker, and accounts for those that are lost."""

import contextlib
import itertools
import socket
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import execnet
import pydantic
import pytest

import epcheck
from epcheck import shipped
from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.options import OPTIONS
from epcheck.plugin.distributed import connections
from epcheck.plugin.distributed.remote_files import RemoteFiles
from epcheck.plugin.distributed.scheduler import Node, Scheduler
from epcheck.plugin.invocation import ALONE, given_options, refusing_bad_input
from epcheck.plugin.recorder import Recorder
from epcheck.records.results import Result
from epcheck.records.targets import TargetInfo
from epcheck.results import merge, store
from epcheck.results.environment import library_versions

_TARGETS = pydantic.TypeAdapter(dict[str, TargetInfo])
# execnet asserts that the first byte is its own.
_UNREACHABLE = (
    OSError,
    EOFError,
    AssertionError,
    execnet.HostNotFound,
    execnet.RemoteError,
    InputError,
)
_MOST_LOSSES = 32
_OWN_ENVIRONMENT = "(that host doesn't get this shell's variables, only the target's `env`)"


class XdistController:
    def __init__(self, config: pytest.Config, settings: Settings, recorder: Recorder) -> None:
        self._config, self._settings, self._recorder = config, settings, recorder
        self._params, self._given = config.invocation_params, given_options(config)
        self._unopened: list[Any] = []
        self._remote_files: dict[str, RemoteFiles] = {}
        self._briefs: dict[str, dict[str, Any]] = {}
        self._slots: dict[Node, tuple[str, int]] = {}
        self._starting: set[Node] = set()
        self._hellos: dict[Node, Any] = {}
        self._targets: dict[str, TargetInfo] = {}
        self._keys: dict[str, Any] = {}
        self._workers: dict[Node, dict[str, Any]] = {}
        self._scheduler: Scheduler | None = None

    @property
    def _session(self) -> Any:
        return self._config.pluginmanager.getplugin("dsession")

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        # To pytest-xdist, failing to replace a lost worker is fatal to the others' work too.
        session = self._session
        clone = session._clone_node

        def replace_if_possible(node: Node) -> None:
            lost = sum("lost" in worker for worker in self._workers.values())
            if node in self._hellos and lost <= _MOST_LOSSES:
                with contextlib.suppress(*_UNREACHABLE):
                    clone(node)

        session._clone_node = replace_if_possible
        with refusing_bad_input(self._config):
            try:
                return (yield)
            except _UNREACHABLE as error:
                if not self._unopened:
                    raise
                session.nodemanager.teardown_nodes()
                which = connections.name_of(self._unopened[0])
                why = connections.why_unreachable(self._unopened[0], error)
                raise InputError(f"worker {which} can't be started: {why}") from error
            except (ValueError, AttributeError) as error:  # how execnet refuses a specification
                raise InputError(f"--tx: {error}") from error

    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        connections.prepare(self._session.nodemanager, specs)
        self._unopened = list(specs)

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        brief = self._briefs[gateway.id] = {"line": gateway.newchannel()}
        if gateway.spec.popen and not (gateway.spec.chdir or gateway.spec.via):
            return
        remote_files = self._remote_files[gateway.id] = RemoteFiles(gateway, epcheck.__version__)
        options = remote_files.send(self._given, self._settings, self._params.dir)
        brief |= {"options": options, "mirror": remote_files.place["root"]}
        brief["alone"] = ALONE in self._config.stash
        # Test files are the host's, and pytest-xdist refuses a path here that it doesn't copy.
        here, there = str(shipped.CASES), remote_files.place["cases"]
        copied = self._session.nodemanager.roots
        words = _with_values_attached(self._params.args)
        tests = [w for w in words if w.startswith(here) or (w in self._config.args and not copied)]
        brief["cases"] = [w.replace(here, there, 1) for w in tests]
        words = [w.replace(f"={here}", f"={there}") for w in words if w not in tests]
        self._config.invocation_params = replace(self._params, args=tuple(words))

    @pytest.hookimpl(trylast=True)
    def pytest_configure_node(self, node: Node) -> None:
        self._config.invocation_params = self._params
        self._unopened = self._unopened[1:]
        remote_files = self._remote_files.get(node.gateway.id)
        host = remote_files.place["host"] if remote_files else socket.gethostname()
        slot = next(n for n in itertools.count() if (host, n) not in self._slots.values())
        self._slots[node] = host, slot
        self._starting.add(node)
        at = connections.name_of(node.gateway.spec)
        self._workers[node] = {"id": node.gateway.id, "at": at, "host": host}
        node.workerinput["epcheck"] = self._briefs[node.gateway.id] | {"slot": slot}
        for shared in ("epcheck_scratch", "epcheck_controller") if remote_files else ():
            node.workerinput.pop(shared, None)

    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> Scheduler | None:
        if config.getoption("dist") == "loadgroup":
            self._scheduler = Scheduler(self._starting, self._hellos)
        return self._scheduler

    def pytest_xdist_node_collection_finished(self, node: Node, ids: Sequence[str]) -> None:
        self._starting.discard(node)
        hello = self._hellos[node] = self._briefs[node.gateway.id]["line"].receive()
        hello["targets"] = _TARGETS.validate_python(hello["targets"])
        self._keys |= {id_: key for id_, (_, key) in zip(ids, hello["tests"], strict=True) if key}
        self._workers[node] |= {"targets": hello["opened"], "devices": hello["devices"]}
        if hello["onnx"] != library_versions()["onnx"]:
            self._workers[node]["onnx"] = hello["onnx"]
        self._recorder.shard = hello["shard"]
        self._targets = merge.join_targets([self._as_judged(each) for each in self._hellos])
        self._recorder.partial_results.amend(targets=self._targets, shard=hello["shard"])

    def _as_judged(self, node: Node) -> dict[str, TargetInfo]:
        """A named target needs to open on one of several hosts, but on every local device."""
        infos: dict[str, TargetInfo] = dict(self._hellos[node]["targets"])
        opened = {name for hello in self._hellos.values() for name in hello["opened"]}
        for name in opened.intersection(self._settings.targets) if self._remote_files else ():
            if not (info := infos[name]).available:
                text = f"{name} can't be opened on {self._workers[node]['at']}: {info.cause}"
                infos[name] = replace(info, required=False, warnings=(text,))
        for name, info in infos.items() if node.gateway.id in self._remote_files else ():
            if not info.available and name not in opened and (info.required or info.configured):
                cause = f"on {self._workers[node]['at']}, {info.cause}"
                infos[name] = replace(info, cause=cause, cure=f"{info.cure} {_OWN_ENVIRONMENT}")
        return infos

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        record, node = getattr(report, "epcheck", None), getattr(report, "node", None)
        if not record or node not in self._hellos:
            return
        if remote_files := self._remote_files.get(node.gateway.id):  # type: ignore[union-attr]
            record["result"] = remote_files.at_home(record["result"])
        result, own, record["targets"] = record["result"], self._hellos[node]["targets"], {}
        name = result["target"]
        if name in own and own[name].versions != self._targets[name].versions:
            result["metrics"].setdefault("versions", own[name].versions)
        if result["status"] == "fail" and (remote_files or self._workers[node]["devices"]):
            result["metrics"]["worker"] = self._workers[node]["id"]

    def pytest_testnodedown(self, node: Node, error: object) -> None:
        self._starting.discard(node)
        self._slots.pop(node, None)
        for message in _left_on(self._briefs[node.gateway.id]["line"]):
            if isinstance(message, str):
                error = message  # why it refused to start
            elif isinstance(message, tuple) and ".." not in message[0]:
                path = Path(self._params.dir, self._given["save"], *message[0])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(message[1])
        if error:
            self._workers[node].setdefault("lost", connections.why_lost(node.gateway.spec, error))

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if key := self._keys.get(crashitem):
            text = "the pytest worker died while it ran this"
            result = Result(key[0], key[1], key[2], "fail", False, "crash", "unknown", text)
            lost = replace(result, metrics={"lost_worker": True})
            vars(report)["epcheck"] = store.plain({"result": lost, "targets": {}})

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        partial_results, workers = self._recorder.partial_results, list(self._workers.values())
        partial_results.amend(
            environment=partial_results.snapshot().environment | {"workers": workers}
        )
        left = len(self._scheduler.waiting) if self._scheduler else 0
        if any("lost" in worker for worker in workers) and (left or not self._hellos):
            self._recorder.gaps.append(f"{left or 'all'} tests had no worker left to run them")


def _with_values_attached(args: Sequence[object]) -> list[str]:
    """On its own, an option's file would be taken for a test path that the host must have."""
    valued = {"--ep-path", *(f"--ep-{name}" for name, how in OPTIONS.items() if "metavar" in how)}
    words = iter(map(str, args))
    return [f"{word}={next(words)}" if word in valued else word for word in words]


def _left_on(line: Any) -> Iterator[Any]:
    with contextlib.suppress(EOFError, execnet.TimeoutError, execnet.RemoteError):
        while True:
            yield line.receive(0)
