"""Counts the CUDA provider's operators that have an edge case and an independent reference.

The operators come from the kernel registry of the installed onnxruntime-gpu, on the dry driver. One
counts if the oracle answers one of its cases without relying on ONNX Runtime alone.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from epcheck.config.settings import read_settings
from epcheck.model.operators import qualified
from epcheck.run_context import RunContext
from epcheck.suites import edge
from epcheck.suites.builder.case_spec import CaseSpec, shuffled_cases

# Listing the kernels loads every provider of the build, so TensorRT needs its stand-in too.
LIST_KERNELS = """
from epcheck import dry
dry.install("tensorrt", None)
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def
for kernel in get_all_opkernel_def():
    if kernel.provider == "CUDAExecutionProvider":
        print(kernel.op_name, kernel.domain, sep=",")
"""
CASES_TO_TRY = 3


def cuda_operators() -> set[str]:
    """The names in the CUDA provider's kernel registry, which another process reads."""
    lines = subprocess.check_output([sys.executable, "-c", LIST_KERNELS], text=True).split()
    return {qualified(*line.split(",")) for line in lines}


def cases_by_operator() -> dict[str | None, list[CaseSpec]]:
    """The edge suite's cases, by the operator that they test."""
    cases = defaultdict(list)
    for spec in edge.plans(seed=0):
        cases[spec.subject].append(spec)
    return dict(cases)


def why_not_covered(run_context: RunContext, specs: Sequence[CaseSpec]) -> str | None:
    """Why none of an operator's first cases has an independent answer, or None if one has."""
    reason = "no case"
    for case in shuffled_cases("edge/", specs)[:CASES_TO_TRY]:
        model = run_context.load(case)
        runs = run_context.oracle.answer(model, model.stored, "fp32")
        outputs = [output for run in runs for output in run.values()]
        if doubts := [output.doubt for output in outputs if output.doubt]:
            reason = doubts[0]
        elif any(output.cpu_only for output in outputs):
            reason = "only the CPU provider evaluates it"
        else:
            return None
    return reason


def main() -> None:
    operators, cases, covered = cuda_operators(), cases_by_operator(), 0
    with tempfile.TemporaryDirectory() as scratch:
        run_context = RunContext(read_settings({}, Path(scratch)), Path(scratch))
        with closing(run_context):
            for op in sorted(operators):
                if reason := why_not_covered(run_context, cases.get(op, [])):
                    print(f"{op}: {reason}")
                else:
                    covered += 1
    print(f"{covered} of {len(operators)} operators have a case and an independent reference")


if __name__ == "__main__":
    main()
