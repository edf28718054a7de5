"""Writes repro.py, a script that repeats a failure with only onnxruntime and numpy.

The script opens a session as the target does, makes the runs, and checks the output that was wrong.
"""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.script_data import DATA, ScriptData
from epcheck.loading.discover import TEST_FOLDER_MODEL
from epcheck.model.types import Model
from epcheck.oracle.compare import RMS_LIMIT, as_array, error_ratios
from epcheck.oracle.expected import ExpectedOutput
from epcheck.processes.secrets import is_secret, variable_for
from epcheck.records.messages import Options, SetupReply, Stack
from epcheck.records.overrides import Override
from epcheck.records.targets import TargetSpec
from epcheck.worker.heap import PERTURB

SCRIPT = "repro.py"

# These are pieces of the script.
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
if len(devices) <= {device}:
    sys.exit("the plugin lists no device {device}; check its driver and its environment variables")
options.add_provider_for_devices([devices[{device}]], {options!r})"""
_SESSION = """\
session = ort.InferenceSession(str(HERE / {model!r}), options, {providers}enable_fallback=0)
session.disable_fallback()
assert {provider!r} in session.get_providers(), "the provider didn't open"\
"""
_FILL_NEW_MEMORY = f"""\
if sys.platform == "linux":  # or an output that is never written may pass for zeros
    ctypes.CDLL(None).mallopt{PERTURB}"""
_SAME = """
def same(got, expected, allowed=None):
    '''True if the type and shape match, and no element errs by more than is allowed.'''
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        print(f"got {got.dtype}{list(got.shape)}, wanted {expected.dtype}{list(expected.shape)}")
        return False
    right = (got == expected) | ((got != got) & (expected != expected))
    if allowed is not None:
        with np.errstate(all="ignore"):
            error = abs(got * np.float64(1) - expected)
            right |= np.isinf(allowed) | ((error <= allowed) & (allowed > 0))
    for index in map(tuple, np.argwhere(~right)[:5].tolist()):
        print(f"at {list(index)} got {got[index]}, wanted {expected[index]}")
    return right.all()

"""


def saved_model_name(model: Model) -> str:
    """The name of the model's file beside the script."""
    return "model.ort" if model.ort_path else TEST_FOLDER_MODEL


def write_script(
    rerunner: Rerunner, failure: ModelFailure, folder: Path, remarks: Sequence[str]
) -> None:
    """Writes the script and its data file into `folder`."""
    data = ScriptData(failure.model)
    body = [*_session_setup(rerunner, failure), *_runs(failure, data)]
    if failure.record.failure:
        body += ["del session", 'print("no failure")']
    else:
        body += _comparison(rerunner, failure, data)
    code = "\n".join([*data.helpers, *body])
    modules = ("ctypes", "faulthandler", "os", "sys", "tempfile")
    imports = [f"import {name}" for name in modules if f"{name}." in _IMPORTS + code]
    text = "\n".join([*_heading(rerunner, failure, remarks), "", *imports, _IMPORTS, code])
    (folder / SCRIPT).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
    np.savez(folder / DATA, **data.arrays)


def _heading(rerunner: Rerunner, failure: ModelFailure, remarks: Sequence[str]) -> Iterator[str]:
    """The comment at the top of the script, which describes the failure."""
    spec, record = rerunner.worker.spec, failure.record
    paragraphs = [f"{record.provider}: {failure.verdict.kind}: {failure.verdict.message}", *remarks]
    paragraphs.append("Exits non-zero while the fault holds.")
    if spec.dry:
        paragraphs.append("It was seen on a stand-in driver, and this script needs the real one.")
    if spec.env:
        paragraphs.append(f"It was seen with these variables set: {', '.join(spec.env)}.")
    for paragraph in paragraphs:
        # Names and messages are other people's text, and must not get out of the comment.
        plain = "".join(char if char.isprintable() else " " for char in paragraph)
        yield textwrap.fill(plain, 98, initial_indent="# ", subsequent_indent="#   ")


def _session_setup(rerunner: Rerunner, failure: ModelFailure) -> Iterator[str]:
    """The lines that create the session, with the target's provider and options."""
    spec, provider, name = rerunner.worker.spec, rerunner.worker.provider, failure.record.provider
    for variable, value in provider.environment(spec).items():
        if value is not None and variable not in spec.env:
            yield f"os.environ[{variable!r}] = {value!r}"
    if "cuda" in provider.native_parts:
        yield 'getattr(ort, "preload_dlls", bool)()  # CUDA and cuDNN, if they came from pip'
    yield from _session_options(spec)
    stack = provider.stack(spec, provider.options(spec, None) | failure.record.derived_options)
    stack = tuple((entry, _without_secrets(options)) for entry, options in stack)
    setup: SetupReply | None = rerunner.worker.startup.value
    packaged_plugin = spec.package and (setup is None or setup.device)
    is_plugin = not spec.stack and bool(spec.library or packaged_plugin)
    if spec.stack:
        yield from _stack_setup(spec, failure.record.stack, stack)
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
        seconds = rerunner.timeouts.build if builds else rerunner.timeouts.run
        yield f"faulthandler.dump_traceback_later({seconds:g}, exit=True)  # ends a hang"
    model = saved_model_name(failure.model)
    yield _SESSION.format(model=model, providers="" if is_plugin else "providers, ", provider=name)


def _session_options(spec: TargetSpec) -> Iterator[str]:
    """The lines that create the session's options."""
    yield _OPEN.format(data=DATA)
    for library in spec.custom_op_libraries:
        yield f"options.register_custom_ops_library({library!r})"
    for key, value in _without_secrets(spec.session_options).items():
        yield f"options.add_session_config_entry({key!r}, {value!r})"
    if spec.session_options.get("ep.context_enable") == "1":
        yield _CONTEXT_FILE


class _FromEnvironment(str):
    """A variable's name, whose `repr` is the code that reads it from the environment."""

    def __repr__(self) -> str:
        return f"os.environ[{str(self)!r}]"


def _without_secrets(options: Options) -> Options:
    """Makes the script read secret options from the environment, as it is sent to others."""
    return {
        name: _FromEnvironment(variable_for(name)) if is_secret(name, value) else value
        for name, value in options.items()
    }


def _stack_setup(spec: TargetSpec, names: Sequence[str], stack: Stack) -> Iterator[str]:
    """The lines that list a stack's providers. A plugin is registered, then listed like any."""
    members = dict(zip(names, spec.stack, strict=False))
    for name, member in members.items():
        library = repr(member.library)
        if member.package:
            yield f"import {member.package} as plugin"
            library = "plugin.get_library_path()"
        if member.library or member.package:
            yield f"ort.register_execution_provider_library({name!r}, {library})"
    name_of = {member.entry: name for name, member in members.items()}
    yield f"providers = {[(name_of.get(entry, entry), options) for entry, options in stack]!r}"


def _runs(failure: ModelFailure, data: ScriptData) -> Iterator[str]:
    """The lines that run the session, up to the run that failed."""
    if failure.depth == "load":
        return
    yield _FILL_NEW_MEMORY
    last = len(failure.steps) - 1 if failure.step is None else failure.step
    for step in failure.steps[: last + 1]:
        yield f"outputs = {data.run_call(step.feeds)}"


def _comparison(rerunner: Rerunner, failure: ModelFailure, data: ScriptData) -> Iterator[str]:
    """The lines that compare the output that was wrong, as the parity check does."""
    step, name = failure.step or 0, failure.output or ""
    expected = rerunner.answer(failure.model, failure.steps)[step][name]
    recorded = failure.record.runs[step].outputs.get(name)
    yield f"got = {data.output(name)}  # {name!r}"
    yield _SAME
    with np.errstate(all="ignore"):
        conditions = list(_conditions("got", recorded, expected, data, rerunner.override))
    yield "right = " + "\nright = right and ".join(conditions)
    yield 'print("right" if right else "wrong")\nsys.exit(0 if right else 1)'


def _conditions(
    got: str, recorded: Any, expected: ExpectedOutput, data: ScriptData, override: Override | None
) -> Iterator[str]:
    """Expressions that are all true if the script's value `got` is right.

    `recorded` is the value that the provider gave when it failed.
    """
    if expected.doubt:
        like = np.asarray(data.as_seen_by_script(expected.like))
        yield f"({got}.dtype, {got}.shape) == ({like.dtype.name!r}, {like.shape})"
        if expected.bounds:
            low, high = map(data.expression, np.array(expected.bounds).astype(like.dtype))
            yield f"(({got} >= {low}) & ({got} <= {high})).all()"
    elif expected.value is None:
        yield f"{got} is None"
    elif isinstance(expected.value, list):
        yield f"len({got}) == {len(expected.value)}"
        items = dict(enumerate(recorded)) if isinstance(recorded, list) else {}
        for index, part in enumerate(expected.parts or map(ExpectedOutput, expected.value)):
            yield from _conditions(f"{got}[{index}]", items.get(index), part, data, override)
    else:
        if isinstance(expected.value, dict):
            yield f"sorted({got}) == {[np.asarray(key).item() for key in sorted(expected.value)]}"
            got = f"np.float32([value for _, value in sorted({got}.items())])"
        tensor = replace(expected, value=as_array(expected.value))
        yield from _tensor_conditions(got, as_array(recorded), tensor, data, override)


def _tensor_conditions(
    got: str, recorded: Any, expected: ExpectedOutput, data: ScriptData, override: Override | None
) -> Iterator[str]:
    """The conditions on a tensor's elements, and on their average error if only that was wrong."""
    comparable = (recorded.shape, recorded.dtype) == (expected.value.shape, expected.value.dtype)
    # Once the defect is fixed, the script must accept an honest Winograd convolution.
    fast = expected.fast
    if comparable and fast and fast.allowed is not None:
        beyond_winograd = error_ratios(recorded, fast, fast.allowed).max(initial=0) > 1
        expected = fast if beyond_winograd else expected
    right, allowed = data.as_seen_by_script(expected.value), expected.allowed
    if override and right.dtype.kind in "fiu":
        size = np.abs(np.nan_to_num(right.astype(float), posinf=0, neginf=0))
        allowed = (0 if allowed is None else allowed) + override.atol + override.rtol * size
    if allowed is None:
        yield f"same({got}, {data.expression(right)})"
        return
    only_on_average = False
    if comparable:
        ratios = error_ratios(recorded, expected, allowed)
        only_on_average = ratios.max(initial=0) <= 1
        # The script must excuse what parity did, such as an overflow that rounding can reach.
        excused = (ratios == 0) & (recorded != expected.value) & (right == right)
        allowed = np.where(excused, np.inf, allowed)
    value, limit = data.expression(right), data.expression(allowed)
    yield f"same({got}, {value}, {limit})"
    if only_on_average:
        counted = data.expression((allowed > 0) & np.isfinite(allowed) & np.isfinite(right))
        error = f"({got}[{counted}] * np.float64(1) - {value}[{counted}]) / {limit}[{counted}]"
        yield f"np.mean(np.square({error})) <= {RMS_LIMIT**2}  # the average error counts too"
