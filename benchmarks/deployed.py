"""Measures epcheck's verdicts on the models that deployed_models.py builds.

verdicts  each model with no option and an empty cache, with the time and memory that it takes
damage    the provider runs a copy with one damaged layer, which must fail and be named
stored    a damaged copy's outputs, stored beside the healthy model, must not pass
seeds     healthy runs on the inputs of many seeds must not fail
scaling   the time and memory of a synthetic int4 model, and of one with ten times the weights
"""

import argparse
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import deployed_damage
import deployed_inputs
import deployed_synthetic
import numpy as np
import onnx
import onnxruntime as ort
import tomlkit
from deployed_inputs import Values
from deployed_runs import run_epcheck

MODEL = "model.onnx"
PARITY = ["--check", "parity", "--blame-time", "0"]
ON_CPU = [*PARITY, "--target", "cpu"]
ABOVE_NOISE = 3
"""A damage shows in the outputs if it changes them this many times as much as rounding does."""


def verdicts(folder: Path, scratch: Path, arguments: argparse.Namespace) -> Counter[str]:
    counts: Counter[str] = Counter()
    config = ["--config", arguments.config] if arguments.config else []
    for target in arguments.target or ["cpu"]:
        run = run_epcheck(folder / MODEL, ["--target", target, *config])
        print(f"  {target}: {run.cost()}")
        for result in run.results:
            print(f"    {result['check']:10} {result['status']:13} {result['message']}")
            if result["check"] == "parity":
                counts[f"{target} {result['status']}"] += 1
    return counts


def damage(folder: Path, scratch: Path, arguments: argparse.Namespace) -> Counter[str]:
    patches = deployed_damage.Patches(onnx.load(folder / MODEL))
    damages = list(patches.damages(arguments.kind or deployed_damage.KINDS))
    options = [*ON_CPU, "--config", str(_write_damaged_targets(damages, scratch))]
    options += [f"--target={each.name}" for each in damages]
    options += [f"--dim={size}" for size in arguments.dim or ()]
    results = {result["target"]: result for result in run_epcheck(folder / MODEL, options).results}
    print(f"  {'healthy':20} {results['cpu']['status']}")
    counts = Counter([f"healthy {results['cpu']['status']}"])
    for each in damages:
        result = results[each.name]
        # An error or a crash says nothing about the comparison, so only a mismatch counts.
        failed = result["kind"] == "mismatch"
        node = result["metrics"].get("first_wrong_node")
        named = failed and node in each.layer
        counts.update({"damaged": 1, "damaged fail": int(failed), "damaged named": int(named)})
        naming = "named" if named else f"not named (first wrong node: {node}): {result['message']}"
        print(f"  {each.name:20} {result['status']:13} {each.patch.node[-1].name}, {naming}")
    return counts


def _write_damaged_targets(damages: list[deployed_damage.Damage], scratch: Path) -> Path:
    """Writes a configuration with a CPU target for each damage, whose workers apply it."""
    startup = "import deployed_damage\n\ndeployed_damage.damage_every_session()\n"
    (scratch / "sitecustomize.py").write_text(startup)
    paths = [str(scratch), str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    targets = {}
    for each in damages:
        patch = scratch / f"{each.name}.pb"
        patch.write_bytes(each.patch.SerializeToString())
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            deployed_damage.PATCH_VARIABLE: str(patch),
        }
        targets[each.name] = {"provider": "CPUExecutionProvider", "env": variables}
    config = scratch / "epcheck.toml"
    config.write_text(tomlkit.dumps({"targets": targets}))
    return config


def stored(folder: Path, scratch: Path, arguments: argparse.Namespace) -> Counter[str]:
    case = Path(shutil.copytree(folder, scratch / folder.name))
    patches = deployed_damage.Patches(onnx.load(case / MODEL))
    session = _open(case)
    feeds = deployed_inputs.realistic(session, seed=0)
    healthy = deployed_inputs.run(session, feeds)
    # The noise is the larger change from two honest variants of the model.
    variants = (_open(case, optimize=False), _open(case, patches.harmless()))
    noise = max(_distance(deployed_inputs.run(each, feeds), healthy) for each in variants)

    def status_of(outputs: Values) -> str:
        deployed_inputs.write_data_set(case / "test_data_set_0", feeds, outputs)
        return str(run_epcheck(case, ON_CPU, scratch / "cache").results[0]["status"])

    status = status_of(healthy)
    print(f"  {'healthy':20} {status:13} noise {noise:.1e}")
    counts = Counter([f"healthy {status}"])
    for each in patches.damages(arguments.kind or deployed_damage.KINDS):
        outputs = deployed_inputs.run(_open(case, each.patch), feeds)
        size, status = _distance(outputs, healthy), status_of(outputs)
        where = "above the noise" if size > ABOVE_NOISE * noise else "within the noise"
        print(f"  {each.name:20} {status:13} size  {size:.1e}, {where}")
        counts[f"{status} {where}"] += 1
    return counts


def _open(folder: Path, patch: onnx.GraphProto | None = None, optimize: bool = True) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    path = str(folder / MODEL)
    model = deployed_damage.patched(path, patch, options) if patch else path
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _distance(outputs: Values, healthy: Values) -> float:
    """The largest relative root mean square difference of an output."""
    distances = []
    for name in healthy:
        got, wanted = _as_array(outputs[name]), _as_array(healthy[name])
        distances.append(float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted)))
    return max(distances)


def _as_array(value: Any) -> Any:
    if isinstance(value, list):
        value = [list(row.values()) for row in value]
    return np.asarray(value, np.float64)


def seeds(folder: Path, scratch: Path, arguments: argparse.Namespace) -> Counter[str]:
    counts: Counter[str] = Counter()
    session = _open(folder)
    for first in range(0, arguments.seeds, arguments.seeds_per_run):
        case = Path(shutil.copytree(folder, scratch / folder.name))
        chosen = range(arguments.seeds)[first : first + arguments.seeds_per_run]
        for index, seed in enumerate(chosen):
            feeds = deployed_inputs.realistic(session, seed)
            deployed_inputs.write_data_set(case / f"test_data_set_{index}", feeds, {})
        result = run_epcheck(case, ON_CPU).results[0]
        print(f"  seeds {first} to {chosen[-1]}: {result['status']:13} {result['message']}")
        counts[f"seeds in a run with status {result['status']}"] += len(chosen)
        shutil.rmtree(case)
    return counts


def scaling(millions: float) -> None:
    """Compares two models, of which one has twice the width and 2.5 times the layers."""
    block, per_square = deployed_synthetic.BLOCK_SIZE, 2 * deployed_synthetic.EXPANSION
    small_width = block * max(1, round((millions * 1e6 / 12 / per_square) ** 0.5 / block))
    runs = []
    for width, layers in ((small_width, 12), (2 * small_width, 30)):
        with tempfile.TemporaryDirectory() as scratch:
            deployed_synthetic.write_stack(Path(scratch, MODEL), width, layers)
            run = run_epcheck(Path(scratch, MODEL), ON_CPU)
        weights = per_square * width**2 * layers
        print(f"{weights / 1e6:.1f} million weights: {run.results[0]['status']}, {run.cost()}")
        runs.append(run)
    small, large = runs
    time, memory = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
    print(f"ten times the weights: {time:.1f} times the time, {memory:.1f} times the memory")


PARTS = {"verdicts": verdicts, "damage": damage, "stored": stored, "seeds": seeds}


def _parser() -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("part", choices=[*PARTS, "scaling"])
    add("models", nargs="*", help="names or their starts; default: all")
    add("--folder", type=Path, default=Path(".tox/models"), help="has a folder for each model")
    add("--target", action="append", help="for verdicts; default: cpu")
    add("--config", help="for verdicts: the configuration that has the targets")
    add("--kind", action="append", choices=deployed_damage.KINDS, help="for damage and stored")
    add("--dim", action="append", help="for damage: sizes in place of the default runs")
    add("--seeds", type=int, default=100)
    add("--seeds-per-run", type=int, default=10, help="the data sets that share one verdict")
    add("--weights", type=float, default=135, help="for scaling: the smaller model's, in millions")
    return parser


def main() -> None:
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    if arguments.part == "scaling":
        scaling(arguments.weights)
        return
    folders = []
    for start in arguments.models or [""]:
        found = sorted(path.parent for path in arguments.folder.glob(f"{start}*/{MODEL}"))
        if not found:
            parser.error(f"nothing matches {arguments.folder}/{start}*/{MODEL}")
        folders += found
    counts: Counter[str] = Counter()
    for folder in folders:
        print(folder.name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            counts.update(PARTS[arguments.part](folder, Path(scratch), arguments))
    for label, count in sorted(counts.items()):
        share = f" ({count / counts['damaged']:.0%})" if label.startswith("damaged ") else ""
        print(f"{label}: {count}{share}")


if __name__ == "__main__":
    main()
