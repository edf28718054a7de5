"""Writes the script that repeats a failure with only onnxruntime and numpy."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import RerunConfig, Rerunner
from epcheck.diagnose.script_check import comparison
from epcheck.diagnose.script_data import DATA, ScriptData
from epcheck.processes.secrets import is_secret, variable_for
from epcheck.records.messages import Options, SetupReply, Stack
from epcheck.records.targets import TargetSpec
from epcheck.worker.heap import PERTURB

SCRIPT = "repro.py"

_IMPORTS = """\
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read on import
import onnxruntime as ort
"""
_OPEN = """\
HERE = Path(__file__).parent
data = np.load(HERE / {data!r})
options = ort.SessionOptions()
options.intra_op_num_threads = 2"""
_CONTEXT_FILE = """\
scratch = tempfile.TemporaryDirectory()
options.add_session_config_entry("ep.context_file_path", scratch.name + "/model_ctx.onnx")"""
_PLUGIN = """\
known = len(ort.get_ep_devices())
ort.register_execution_provider_library({name!r}, {library})
devices = [d for d in ort.get_ep_devices()[known:] if d.ep_name == {provider!r}]
options.add_provider_for_devices([devices[{device}]], {options!r})"""
_SESSION = """\
session = ort.InferenceSession(str(HERE / "model.onnx"), options, {providers}enable_fallback=0)
session.disable_fallback()
assert {provider!r} in session.get_providers(), "the provider didn't open"\
"""


_DIRTY = f"""\
if sys.platform == "linux":  # or an output that is never written may pass for zeros
    ctypes.CDLL(None).mallopt{PERTURB}"""


def write_script(
    rerunner: Rerunner, failure: ModelFailure, folder: Path, remarks: Sequence[str]
) -> None:
    data, setting = ScriptData(failure.model), rerunner.setting
    body = [*_opening(setting, failure), *_runs(failure, data)]
    if failure.record.failure:
        body += ["del session", 'print("no failure")']
    else:
        body += comparison(rerunner, failure, data)
    code = "\n".join([*data.helpers(), *body])
    used = _IMPORTS + code
    modules = [
        name for name in ("ctypes", "faulthandler", "os", "sys", "tempfile") if f"{name}." in used
    ]
    imports = [*(f"import {name}" for name in modules), _IMPORTS]
    text = "\n".join([*_heading(setting, failure, remarks), "", *imports, code])
    (folder / SCRIPT).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
    np.savez(folder / DATA, **data.arrays)


def _heading(setting: RerunConfig, failure: ModelFailure, remarks: Sequence[str]) -> Iterator[str]:
    spec, record = setting.spec, failure.record
    notes = [f"{record.provider}: {failure.verdict.kind}: {failure.verdict.message}", *remarks]
    notes.append("Exits non-zero while the fault holds.")
    if spec.dry:
        notes.append("It was seen on a stand-in driver, and this script needs the real one.")
    if spec.env:
        notes.append(f"It was seen with these variables set: {', '.join(spec.env)}.")
    for note in notes:
        # Names and messages are other people's text, and must not get out of the comment.
        plain = "".join(char if char.isprintable() else " " for char in note)
        yield textwrap.fill(plain, 98, initial_indent="# ", subsequent_indent="#   ")


def _opening(setting: RerunConfig, failure: ModelFailure) -> Iterator[str]:
    spec, provider, name = setting.spec, setting.worker.provider, failure.record.provider
    for variable, value in provider.environment(spec).items():
        if value is not None and variable not in spec.env:
            yield f"os.environ[{variable!r}] = {value!r}"
    if "cuda" in provider.native_parts:
        yield 'getattr(ort, "preload_dlls", bool)()  # CUDA and cuDNN, if they came from pip'
    yield _OPEN.format(data=DATA)
    for key, value in _without_secrets(spec.session_options).items():
        yield f"options.add_session_config_entry({key!r}, {value!r})"
    if spec.session_options.get("ep.context_enable") == "1":
        yield _CONTEXT_FILE
    stack = provider.stack(spec, provider.options(spec, None) | failure.record.derived_options)
    stack = tuple((entry, _without_secrets(options)) for entry, options in stack)
    prepared: SetupReply | None = setting.worker.startup.value
    is_plugin = spec.library or (spec.package and (prepared is None or prepared.device))
    if spec.stack:
        is_plugin = None
        yield from _stacked(spec, failure.record.stack, stack)
    elif is_plugin:
        library = f"sys.argv[1] if sys.argv[1:] else {spec.library!r}"
        if not spec.library:
            yield f"import {spec.package} as plugin"
            library = "plugin.get_library_path()"
        yield _PLUGIN.format(
            name=name, library=library, provider=name, device=spec.device, options=stack[0][1]
        )
    else:
        yield f"providers = {list(stack)!r}"
    if failure.record.failure and failure.record.failure.kind == "timeout":
        builds = provider.may_compile or failure.record.failure.phase == "load"
        seconds = setting.timeouts.build if builds else setting.timeouts.run
        yield f"faulthandler.dump_traceback_later({seconds:g}, exit=True)  # ends a hang"
    yield _SESSION.format(providers="" if is_plugin else "providers, ", provider=name)


class _FromEnvironment(str):
    def __repr__(self) -> str:
        return f"os.environ[{str(self)!r}]"


def _without_secrets(options: Options) -> Options:
    """The script is made to be sent to others."""
    return {
        name: _FromEnvironment(variable_for(name)) if is_secret(name, value) else value
        for name, value in options.items()
    }


def _stacked(spec: TargetSpec, names: Sequence[str], stack: Stack) -> Iterator[str]:
    """Once registered, a plugin's provider can be listed like any other."""
    members = dict(zip(names, spec.stack, strict=False))
    for name, member in members.items():
        library = repr(member.library)
        if member.package:
            yield f"import {member.package} as plugin"
            library = "plugin.get_library_path()"
        if member.library or member.package:
            yield f"ort.register_execution_provider_library({name!r}, {library})"
    name_of = {member.entry: name for name, member in members.items()}
    yield f"providers = {[(name_of.get(entry, entry), own) for entry, own in stack]!r}"


def _runs(failure: ModelFailure, data: ScriptData) -> Iterator[str]:
    if failure.depth == "load":
        return
    yield _DIRTY
    last = len(failure.steps) - 1 if failure.step is None else failure.step
    for step in failure.steps[: last + 1]:
        yield f"outputs = {data.call(step.feeds)}"
