"""The releases that the shipped baselines were made with, and how they apply to newer ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from epcheck.lines import counted
from epcheck.records.results import Result, Results

# As in constraints.txt.
LOCKED = {"onnx": "1.24.0", "onnxruntime": "1.32.0"}
LOCKED_BY_PROVIDER = {
    "MIGraphXExecutionProvider": {"onnxruntime": "1.27.1"},
    "OpenVINOExecutionProvider": {"onnxruntime": "1.24.1"},
    "WebGpuExecutionProvider": {"plugin": "0.4.0"},
}
_RECURS = "known_in_older"


def superseded(versions: Mapping[str, str], provider: str | None) -> dict[str, str]:
    """Maps each library that is newer than its locked release to that locked release."""
    locked = LOCKED | LOCKED_BY_PROVIDER.get(provider or "", {})
    return {name: old for name, old in locked.items() if _is_newer(versions.get(name, ""), old)}


def recurring(known: Result) -> Result:
    """Notes on a known failure that its baseline entry was written for an older release."""
    return replace(
        known,
        baseline=f"{known.baseline} (known of an older release)",
        metrics=known.metrics | {_RECURS: True},
    )


def warnings(run: Results) -> Iterator[str]:
    """Warns if a shipped suite ran with newer libraries than its baseline was made with."""
    recurrences = sum(_RECURS in result.metrics for result in run.results)
    ran_a_suite = any(word.startswith("suite ") for word in run.asked.get("selection", ()))
    if not (recurrences or ran_a_suite):
        return
    harness_versions = {"onnx": run.environment.get("versions", {}).get("onnx", "")}
    used = [
        (harness_versions, None),
        *((i.versions, i.provider) for i in run.targets.values() if i.available),
    ]
    newer = dict.fromkeys(
        f"{name} {old}, not {versions[name]}"
        for versions, provider in used
        for name, old in superseded(versions, provider).items()
    )
    if newer:
        yield (
            f"the shipped baseline is for other versions ({'; '.join(newer)}). "
            f"{counted(recurrences, 'failure')} that it lists occurred again, and count as known; "
            "any other failure may be new in these releases"
        )


def _is_newer(version: str, than: str) -> bool:
    try:
        return Version(version).release > Version(than).release
    except InvalidVersion:
        return False
