"""Builds runs in the form of results.json, for the tests of the code that reads that file."""

import json
import random
from datetime import UTC, datetime, timedelta

HOSTILE = (
    "a|b\\|`c` <img src=x> @octocat #1 [x](http://e.test) *d* &amp;\n# e\r\x00\x1b[31m\u202e]]>\"'é"
)


def result(case="m", target="cuda", check="parity", status="pass", **fields):
    """A result with only the fields that every results.json has."""
    failure = {"kind": "mismatch", "blame": "provider"} if status == "fail" else {}
    return {
        "case": case,
        "target": target,
        "check": check,
        "status": status,
        "known": False,
        "kind": None,
        "blame": None,
        "message": "",
        "ops": ["Relu"],
        "metrics": {},
        **failure,
        **fields,
    }


def timed(seconds, case="m", target="cuda", group=None, seed=0, shape="N=1", **fields):
    """A latency result from six processes on a quiet machine, which vary by 1%."""
    rng = random.Random(seed)
    medians = [seconds * rng.gauss(1, 0.01) for _ in range(6)]
    series = {
        "medians": medians,
        "floors": [each * 0.95 for each in medians],
        "group": group,
        "references": [1e-4] * 6,
        "contention": [0] * 6,
        "delays": [0] * 6,
    }
    timing = {"shape": shape, "tensors": "host", "median_seconds": seconds, "series": series}
    metrics = {"median_seconds": {shape: seconds}, "timings": [timing]}
    return result(case, target, "latency", metrics=metrics, **fields)


def run(*results, night=0, device="A100", release="1.0", environment=(), **fields):
    started = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=night)
    info = {"available": True, "device": device, "versions": {"onnxruntime": release}}
    return {
        "format": 1,
        "environment": {"started": started.isoformat(), "cpu": "Xeon", **dict(environment)},
        "targets": {each["target"]: info for each in results if each["target"]},
        "results": list(results),
        **fields,
    }


def save(path, data):
    path = path if path.suffix == ".json" else path / "results.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))
    return path


def command(capsys, *words):
    """Runs `epcheck` in this process, and returns its exit status and all that it printed."""
    from epcheck.cli import main

    status = main(list(map(str, words)))
    return status, "".join(capsys.readouterr())
