"""Finds whose fault a failure is, by rerunning it with one thing changed at a time.

The reruns use a fresh process, turn optimizations off, or use the CPU provider of the same ONNX
Runtime build. "Blame" in docs/verdicts.md says what each result means.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose import saturation
from epcheck.diagnose.ddmin import minimize
from epcheck.diagnose.passes import find_failing_pass
from epcheck.diagnose.rerunner import Rerun, Rerunner
from epcheck.diagnose.similarity import are_wrong_alike
from epcheck.execution.executor import DEFAULT_OPTIMIZER, NO_OPTIMIZER, Optimizer, SessionRequest
from epcheck.lines import first_line
from epcheck.records.messages import CPU
from epcheck.records.results import Blame
from epcheck.targets.pool import Side

_RERUN_NAMES: dict[tuple[Side, Optimizer], str] = {
    ("target", DEFAULT_OPTIMIZER): "fresh",
    ("target", NO_OPTIMIZER): "unoptimized",
    ("cpu", DEFAULT_OPTIMIZER): "cpu",
    ("cpu", NO_OPTIMIZER): "cpu_unoptimized",
}
_THE_CPU = "the same build's CPU provider"
_PLAIN_ONNX_PASSES = {"ConstantFolding", "Level1_RuleBasedTransformer"}
"""These run before any provider is asked, and leave plain ONNX that every provider must handle."""
_LAYOUT_PASS = "TransposeOptimizer"


@dataclass(frozen=True)
class BlameResult:
    """Who is blamed, the reason in words, and the metrics to add to the failed result."""

    blame: Blame
    reason: str
    metrics: dict[str, Any] = field(default_factory=dict)

    def with_remark(self, remark: str, **metrics: Any) -> "BlameResult":
        return BlameResult(self.blame, f"{self.reason}; {remark}", self.metrics | metrics)

    def __str__(self) -> str:
        return f"blame: {self.blame}: {self.reason}"


def blame(rerunner: Rerunner, failure: ModelFailure) -> BlameResult:
    """Blames the provider, the optimizer, the runtime, the model, or nobody."""
    if failure.verdict.metrics.get("stored_disputed"):
        return BlameResult("model", "its stored output is wrong")
    if failure.record.dry and failure.verdict.kind == "timeout":
        return BlameResult("unknown", "the time was spent in the dry driver")
    analysis = _BlameAnalysis(rerunner, failure)
    result = analysis.conclude()
    if rerunner.ran_out_of_time:
        result = result.with_remark("some reruns didn't fit in the time allowed")
    outcomes = {_RERUN_NAMES[key]: rerun.outcome for key, rerun in analysis.reruns.items()}
    return replace(result, metrics=result.metrics | {"reruns": outcomes})


class _BlameAnalysis:
    """The reruns of one failure, and the conclusion from them.

    Each rerun is made only when first needed, as it may cost a timeout or an engine build.
    """

    def __init__(self, rerunner: Rerunner, failure: ModelFailure) -> None:
        self._rerunner, self._failure = rerunner, failure
        self._target_is_cpu = failure.record.provider == CPU
        self.reruns: dict[tuple[Side, Optimizer], Rerun] = {}

    def conclude(self) -> BlameResult:
        """Sees whether the failure repeats in a fresh process, and then looks for its cause."""
        if self._failure.verdict.kind == "timeout":
            if self._rerun("cpu", NO_OPTIMIZER).same:
                text = "the CPU provider times out too, unoptimized: the model may need longer"
                return BlameResult("unknown", text)
            if self._rerun("target", NO_OPTIMIZER).same:  # which is a fresh process too
                return self._blame_other_than_optimizer()
        fresh = self._rerun("target")
        if fresh.gone:
            return self._blame_earlier_cases()
        if fresh.outcome == "other" and fresh.verdict and fresh.verdict.status == "fail":
            self._failure = replace(self._failure, record=fresh.record, verdict=fresh.verdict)
            self.reruns = {("target", DEFAULT_OPTIMIZER): replace(fresh, outcome="same")}
            return self._find_cause().with_remark(f"in a fresh process it {_describe(fresh)}")
        result = self._find_cause()
        if fresh.same and result.metrics.get("repeats", True) and self._needs_earlier_run():
            remark = f"run {self._failure.step} is right alone, so it needs an earlier run"
            return result.with_remark(remark, needs="earlier_run")
        return result

    def _rerun(self, side: Side, optimizer: Optimizer = DEFAULT_OPTIMIZER) -> Rerun:
        side = "target" if self._target_is_cpu else side
        if (side, optimizer) not in self.reruns:
            if side == "target":
                self._rerunner.restart_unless_reused()
            self.reruns[side, optimizer] = self._rerunner.rerun(self._failure, side, optimizer)
        return self.reruns[side, optimizer]

    def _fails_alike(self, rerun: Rerun) -> bool:
        """True if the rerun has the same failure and, in a mismatch, much the same wrong values."""
        failure, step, name = self._failure, self._failure.step, self._failure.output
        if not rerun.same or name is None or step is None:
            return rerun.same
        right = self._rerunner.answer(failure.model, failure.steps)[step][name].value
        original = failure.record.runs[step].outputs.get(name)
        return are_wrong_alike(original, rerun.record.runs[step].outputs.get(name), right)

    def _cpu_fails_only_optimized(self) -> bool:
        return self._rerun("cpu", NO_OPTIMIZER).gone and self._fails_alike(self._rerun("cpu"))

    def _find_cause(self) -> BlameResult:
        """Looks for a known cause, and else decides between the optimizer and the rest."""
        return self._blame_saturation() or self._blame_ort_format() or self._blame_by_reruns()

    def _blame_saturation(self) -> BlameResult | None:
        """Blames int8 kernels that saturate, if the CPU provider's do and a cure for that works."""
        failure = self._failure
        if not saturation.is_possible(self._rerunner, failure) or not self._rerun("cpu").same:
            return None
        like_the_cpu = self._target_is_cpu or self._fails_alike(self._rerun("cpu"))
        if like_the_cpu and saturation.goes_with_the_option(self._rerunner, failure):
            cure = saturation.BOTH_CURES
        elif saturation.goes_with_7_bit_weights(self._rerunner, failure):
            cure = saturation.REDUCE_RANGE_ONLY
        else:
            return None
        # Another provider's own kernels, such as OpenVINO's, may saturate to the very same values.
        is_runtime = like_the_cpu and saturation.left_products_to_the_cpu(failure.record)
        blamed: Blame = "runtime" if is_runtime else "provider"
        return BlameResult(blamed, f"{saturation.CAUSE}; {cure}", {"cause": "int8_saturation"})

    def _blame_ort_format(self) -> BlameResult | None:
        """Blames the runtime if an .ort file fails, and its graph as ONNX is right."""
        failure = self._failure
        if not failure.model.ort_path or self._rerun("target", NO_OPTIMIZER).gone:
            return None
        self._rerunner.restart_unless_reused()
        as_onnx = self._rerunner.rerun(
            replace(failure, model=replace(failure.model, ort_path=None))
        )
        if not as_onnx.gone:
            return None
        text = "the same graph doesn't fail as an ONNX model, so deploy that on this target"
        if as_onnx.record.copies and as_onnx.record.copies.total:
            text += "; it needs Memcpy nodes, which ONNX Runtime doesn't insert into an .ort file"
        return BlameResult("runtime", text, {"cause": "ort_format"})

    def _blame_by_reruns(self) -> BlameResult:
        """Decides between the optimizer and the rest, by the reruns without optimizations."""
        unoptimized, fell_back = self._rerun("target", NO_OPTIMIZER), self._failure.record.fell_back
        # A provider that no longer gets a node hasn't been shown to work.
        if unoptimized.gone and (fell_back or not unoptimized.record.fell_back):
            if self._is_intermittent():
                return BlameResult("unknown", "it comes and goes", {"repeats": False})
            return self._blame_optimizer()
        persists = unoptimized.same and (self._target_is_cpu or self._fails_alike(unoptimized))
        # Where the CPU did all the work, its own reruns say more: unfused nodes may be taken.
        if persists and not fell_back:
            return self._blame_layout_pass(unoptimized) or self._blame_other_than_optimizer()
        if self._cpu_fails_only_optimized():
            return self._blame_optimizer().with_remark(_describe_unoptimized(unoptimized))
        if persists:
            return self._blame_other_than_optimizer()
        if self._target_is_cpu or not (unoptimized.same or self._rerun("cpu").gone):
            return self._blame_without_clear_reruns(unoptimized)
        return self._blame_other_than_optimizer()

    def _blame_layout_pass(self, unoptimized: Rerun) -> BlameResult | None:
        """Blames the pass that moves Transposes, if the CPU provider shows it to be at fault.

        For a provider that needs another layout, that pass runs even without optimizations.
        """
        if self._target_is_cpu or "Transpose" not in self._failure.model.ops:
            return None
        if not self._cpu_fails_only_optimized():
            return None
        result = self._blame_optimizer()
        if result.metrics.get("pass") != _LAYOUT_PASS:
            return None
        return result.with_remark(_describe_unoptimized(unoptimized))

    def _is_intermittent(self) -> bool:
        """True if repeating the reruns gives other outcomes.

        A race would otherwise be put down to whichever pass was off when it didn't strike.
        """
        if self._failure.record.failure and self._failure.verdict.kind != "crash":
            return False
        if not self._target_is_cpu and self._fails_alike(self._rerun("cpu")):
            return False
        self._rerunner.restart_unless_reused()
        if self._rerunner.rerun(self._failure, "target", NO_OPTIMIZER).same:
            return True
        self._rerunner.restart_unless_reused()
        return self._rerunner.rerun(self._failure).gone

    def _blame_without_clear_reruns(self, unoptimized: Rerun) -> BlameResult:
        """Decides when the reruns without optimizations met another failure, or weren't made."""
        if not self._target_is_cpu and self._fails_alike(self._rerun("cpu", NO_OPTIMIZER)):
            return self._blame_other_than_optimizer()
        result, remark = self._blame_optimizer(), _describe_unoptimized(unoptimized)
        if "pass" in result.metrics:
            return result.with_remark(remark)
        cpu = self._rerun("cpu")
        if self._target_is_cpu or cpu.outcome == "untried":
            return BlameResult("unknown", remark)
        if self._fails_alike(cpu):
            return BlameResult("runtime", f"{_THE_CPU} fails in the same way; {remark}")
        return self._blame_other_than_optimizer()

    def _blame_optimizer(self) -> BlameResult:
        """Names the pass that the failure needs, or the provider if that pass leaves plain ONNX."""
        cpu = self._rerun("cpu")
        # The search runs on the CPU provider if that fails too, as its sessions are quicker.
        on_cpu = not self._target_is_cpu and self._fails_alike(cpu)
        side: Side = "cpu" if on_cpu and self._rerun("cpu", NO_OPTIMIZER).gone else "target"
        found = find_failing_pass(self._rerunner, self._failure, side, self._rerun(side))
        if found is None:
            result = BlameResult("optimizer", "it needs optimizations, but no pass could be named")
        else:
            cure = list(found.cure)
            metrics = {"pass": found.name, "rules": list(found.rules), "disabled_optimizers": cure}
            result = BlameResult("optimizer", str(found), metrics)
            if cure:
                where = "on the CPU provider " if side == "cpu" else ""
                result = result.with_remark(f"{where}disabled_optimizers={cure} avoids it")
        if not cpu.gone or self._failure.record.fell_back:
            return result
        if found and _PLAIN_ONNX_PASSES.issuperset((found.name, *found.after)):
            text = f"it fails on the standard graph that {found.name} leaves, which {_THE_CPU} runs"
            return BlameResult("provider", text, result.metrics)
        return result.with_remark(
            "the CPU provider is right with optimizations, so the fault may be in how "
            "this provider runs the rewritten graph"
        )

    def _blame_other_than_optimizer(self) -> BlameResult:
        """Decides between the model, the runtime and the provider, by what the CPU does."""
        unoptimized, cpu = self._rerun("target", NO_OPTIMIZER), self._rerun("cpu", NO_OPTIMIZER)
        if self._fails_alike(cpu) and (why := self._why_inputs_are_invalid()):
            return BlameResult("model", f"no independent evaluator can run these inputs ({why})")
        if self._failure.record.fell_back:
            text = f"the provider took no node, and {_THE_CPU} {_describe(cpu)}"
            return BlameResult("runtime", text)
        if self._target_is_cpu:
            text = "the CPU provider's own kernels fail, without optimizations"
            return BlameResult("provider", text)
        if self._fails_alike(cpu):
            text = f"{_THE_CPU} fails in the same way, without optimizations"
            return BlameResult("runtime", text)
        if cpu.outcome == "untried":
            return BlameResult("unknown", f"{_THE_CPU} wasn't tried")
        does = "is wrong too, but in another way" if cpu.same else _describe(cpu)
        return BlameResult("provider", f"{_THE_CPU} {does}; {_describe_unoptimized(unoptimized)}")

    def _why_inputs_are_invalid(self) -> str | None:
        """The CPU provider's error, if the oracle can't run the failed step's inputs either."""
        failure = self._failure
        if failure.verdict.kind != "error" or failure.step is None:
            return None
        # Stored outputs would vouch for the inputs, though by now everything has refused them.
        steps = [replace(step, expected=None) for step in failure.steps]
        return self._rerunner.oracle.refusal(failure.model, steps, failure.step)

    def _needs_earlier_run(self) -> bool:
        """True if the failed run is right when it is the only run of its session."""
        failure = self._failure
        if not failure.step or failure.verdict.kind == "timeout":
            return False
        verdict = replace(failure.verdict, metrics=failure.verdict.metrics | {"step": 0})
        alone = replace(failure, steps=[failure.steps[failure.step]], verdict=verdict)
        self._rerunner.restart_unless_reused()
        return self._rerunner.rerun(alone).gone

    def _blame_earlier_cases(self) -> BlameResult:
        """For a failure that a fresh process lacks, finds the earlier cases that bring it back."""
        rerunner, failure = self._rerunner, self._failure

        def fails_after(sessions: Sequence[SessionRequest]) -> bool:
            rerunner.restart()
            replayed = bool(sessions) and all(map(rerunner.observe, sessions))
            return replayed and rerunner.rerun(failure).same

        blamed: Blame = "runtime" if failure.record.fell_back else "provider"
        text = "it is right in a fresh process, and needs an earlier case in the worker"
        if fails_after(failure.earlier):
            needed = minimize(failure.earlier, fails_after)
            cases = list(dict.fromkeys(session.model.name for session in needed))
            metrics = {"needs": "earlier_case", "earlier_cases": cases}
            return BlameResult(blamed, f"{text}: {', '.join(cases)}", metrics)
        # The original worker may hold what can't be replayed, such as the work of a test's `call`.
        # Only a mismatch leaves that worker alive.
        if not failure.record.failure and rerunner.check_time(failure.record.seconds):
            record = rerunner.executor.observe(failure.model, failure.steps, failure.depth)
            if rerunner.judge(failure, record).same:
                return BlameResult(blamed, text, {"needs": "earlier_case"})
        return BlameResult("unknown", "it doesn't repeat in a fresh process", {"repeats": False})


def _describe_unoptimized(rerun: Rerun) -> str:
    """A remark on what the target did without optimizations."""
    if rerun.outcome == "untried":
        return "the target wasn't tried without optimizations"
    if rerun.record.fell_back and not rerun.record.failure:
        return "without optimizations the provider takes no node"
    return f"without optimizations the target {'still fails' if rerun.same else _describe(rerun)}"


def _describe(rerun: Rerun) -> str:
    """A rerun's outcome as a verb phrase, such as "fails too"."""
    if rerun.outcome != "other":
        return {"same": "fails too", "gone": "doesn't fail", "untried": "wasn't tried"}[
            rerun.outcome
        ]
    assert rerun.verdict is not None
    if rerun.verdict.status == "unsupported":
        return "can't take the model"
    return f"fails in another way ({first_line(rerun.verdict.message, 120)})"
