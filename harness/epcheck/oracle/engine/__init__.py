"""Computes a model's right outputs and their tolerances. This package runs in a worker.

The graph is evaluated as written, node by node, in float64. A kernel of epcheck's own, written from
the specification, decides what a node computes. For the standard operators, several evaluators
(epcheck's kernels, onnx.reference, the CPU provider) vote instead. The node is then computed again
in each of several replicas, which are perturbed by the rounding error that a correct provider might
make. How far the replicas have drifted by the graph's outputs sets the tolerance. A few more
evaluations take the other choices that the spec allows, and the elements that they change may have
any of those values.

`jobs` has what the harness can ask for. `graphs` walks the graph, and `nodes` handles one node,
with `voting`, `replicas` and `alternatives`. `tolerance` turns the result into an `ExpectedOutput`.
See docs/verdicts.md.
"""

import time
import warnings
from typing import Any

import numpy as np

from epcheck.oracle.engine import jobs
from epcheck.oracle.engine.source_errors import OutOfMemory, stop_if_out_of_memory
from epcheck.worker import heap

_SECONDS_BETWEEN_REPLIES = 2.0
_current: list[jobs.Job[Any]] = []
"""The job that has been started and is not finished, if there is one."""


def prepare() -> None:
    """Sets up the process. The call imports this package, outside the evaluation's time limit."""
    heap.reuse_freed_memory()


def start(job: str, *arguments: Any) -> tuple[float, Any]:
    """Starts one of the functions of `jobs`, and works on it as `resume` does."""
    _current[:] = [getattr(jobs, job)(*arguments)]
    return resume()


def resume() -> tuple[float, Any]:
    """Works on the job for a few seconds. Returns the share done, and the result or else None.

    A lack of memory raises MemoryError.
    """
    job, deadline = _current.pop(), time.monotonic() + _SECONDS_BETWEEN_REPLIES
    try:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                share = next(job)
                while time.monotonic() < deadline:
                    share = next(job)
        except StopIteration as end:
            return 1.0, end.value
        except Exception as error:
            stop_if_out_of_memory(error)
            raise
    except OutOfMemory as error:
        raise MemoryError(str(error)) from None
    _current.append(job)
    return share, None
