"""The options of `epcheck run`, as argparse's keywords. pytest has them too, as `--ep-NAME`."""

from typing import Any

from epcheck.checks.registry import CHECKS

DEFAULT_OUT = "reports"
DEFAULT_BASELINE = "epcheck-baseline.toml"
LAST_FAILED_FILE = ".last-failed.json"
"""The file in `--out` that `--lf` reads."""

OPTIONS: dict[str, dict[str, Any]] = {
    "target": {
        "action": "append",
        "metavar": "NAME",
        "help": "a target to check; repeatable (default: every target that opens, "
        "and the dry twin of an installed GPU provider that doesn't)",
    },
    "check": {
        "action": "append",
        "metavar": "NAME",
        "help": f"one of {', '.join(CHECKS)}; repeatable "
        "(default: parity, memcpy and rebuilds for a model, parity for a generated suite, "
        "state and compiled too for the state suite, "
        "and all but those and latency for the core suite; name `default` to add to that)",
    },
    "suite": {
        "action": "append",
        "metavar": "NAME",
        "help": "core (the default when no model is given), onnx, edge, large, state, random, "
        "or vendor for all of them; repeatable",
    },
    "all-cases": {
        "action": "store_const",
        "const": True,
        "help": "run the whole core suite also on a provider whose engine builds are slow "
        "(default: a selection, on TensorRT and MIGraphX)",
    },
    "dim": {
        "action": "append",
        "metavar": "NAME=V[,V...]",
        "help": "a symbolic dimension's size in each run; several lists advance together",
    },
    "input": {
        "action": "append",
        "metavar": "NAME=WHAT",
        "help": "an input's range (LO..HI), values (V[,V...]) or file (.npy, .npz, .pb); "
        "or just FILE.npz or Polygraphy's FILE.json, for all that it holds; repeatable",
    },
    "shape-log": {
        "metavar": "FILE",
        "help": "logged sizes or input shapes to replay, a row a request: CSV or JSON Lines",
    },
    **{
        f"{which}-shapes": {
            "action": "append",
            "metavar": "NAME:AxB[,...]",
            "help": f"the {word} of an explicit TensorRT profile, as trtexec writes it",
        }
        for which, word in (("min", "minimum"), ("opt", "optimum"), ("max", "maximum"))
    },
    "verify-advice": {
        "metavar": "yes|no",
        "help": "try the advised TensorRT profile, building each engine again (default: yes)",
    },
    "layers": {
        "action": "store_const",
        "const": True,
        "help": "give each layer's error, also for a model that passes",
    },
    "original": {
        "metavar": "FILE",
        "help": "the float model behind a quantized one, to see which layers lose its accuracy",
    },
    "max-memcpy": {"metavar": "N", "help": "fail a model with more Memcpy nodes, both ways summed"},
    "max-rebuilds": {
        "metavar": "N",
        "help": "fail a model with more builds after each engine's first",
    },
    "latency-time": {
        "metavar": "S",
        "help": "seconds of timed runs for each shape on each target (default: 1)",
    },
    "threads": {
        "metavar": "N",
        "help": "intra-op threads of the timed sessions (default: ONNX Runtime's own choice)",
    },
    "free-threaded-python": {
        "metavar": "PYTHON",
        "help": "an interpreter without the GIL, with onnx, to run the schema races in too",
    },
    "race-seed": {"metavar": "N", "help": "the seed of each race's first attempt (default: 0)"},
    "edge-seed": {"metavar": "N", "help": "the edge suite's seed (default: 0, the fixed set)"},
    "edge-time": {
        "metavar": "S",
        "help": "explore edge cases for this many seconds, from --edge-seed (default: 1) on",
    },
    "random-seed": {"metavar": "N", "help": "the random suite's seed (default: 0, the fixed set)"},
    "random-time": {
        "metavar": "S",
        "help": "run random graphs for this many seconds, from --random-seed (default: 1) on",
    },
    "config": {"metavar": "FILE", "help": "default: the nearest epcheck.toml or [tool.epcheck]"},
    "baseline": {
        "action": "append",
        "metavar": "FILE",
        "help": "known failures, beside the shipped ones; repeatable",
    },
    "shard": {
        "metavar": "I/N",
        "help": "only part I of N, from 1; `epcheck merge` joins the parts",
    },
    "timeout": {"metavar": "S", "help": "seconds for one run (default: 120)"},
    "build-timeout": {
        "metavar": "S",
        "help": "seconds for creating a session or building engines "
        "(default: the timeout if one is given, else 1800, or 300 for a generated case)",
    },
    "blame-time": {
        "metavar": "S",
        "help": "seconds for the reruns that say whose fault a new failure is; 0 turns them off "
        "(default: 300)",
    },
    "save": {
        "metavar": "DIR",
        "help": "save each new failure there, as a test folder and a script",
    },
    "debug": {
        "metavar": "FILE",
        "help": "append each worker's requests, replies and restarts, and all tracebacks, to a log",
    },
    "coverage": {
        "action": "store_const",
        "const": True,
        "help": "list each operator's coverage, by opset and type",
    },
    "out": {"metavar": "DIR", "help": "where results.json and the reports go"},
    "format": {
        "action": "append",
        "metavar": "NAME[,...]",
        "help": "the reports to write: html, markdown, junit, csv, or none (default: all)",
    },
    "history": {
        "metavar": "DIR",
        "help": "add the run to this folder of nights, and fail if it is worse than the last one",
    },
}
