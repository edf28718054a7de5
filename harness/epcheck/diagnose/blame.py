"""Whose fault a failure is, by rerunning it with one thing changed at a time."""

from dataclasses import dataclass, field, replace
from typing import Any

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose import order_dependence
from epcheck.diagnose.failure import wrong_alike
from epcheck.diagnose.passes import find_culprit
from epcheck.diagnose.rerunner import Rerun, Rerunner
from epcheck.execution.executor import DEFAULT_OPTIMIZER, NO_OPTIMIZER, Optimizer
from epcheck.records.messages import CPU
from epcheck.records.results import Blame
from epcheck.targets.pool import Side

_NAMES: dict[tuple[Side, Optimizer], str] = {
    ("target", DEFAULT_OPTIMIZER): "fresh",
    ("target", NO_OPTIMIZER): "unoptimized",
    ("cpu", DEFAULT_OPTIMIZER): "cpu",
    ("cpu", NO_OPTIMIZER): "cpu_unoptimized",
}
_THE_CPU = "the same build's CPU provider"
# They run before any provider is asked, and what they leave is plain ONNX that each must handle.
_KEEP_IT_STANDARD = {"ConstantFolding", "Level1_RuleBasedTransformer"}
_MOVES_TRANSPOSES = "TransposeOptimizer"


@dataclass(frozen=True)
class BlameResult:
    blame: Blame
    reason: str
    metrics: dict[str, Any] = field(default_factory=dict)

    def also(self, remark: str, **metrics: Any) -> "BlameResult":
        return BlameResult(self.blame, f"{self.reason}; {remark}", self.metrics | metrics)

    def __str__(self) -> str:
        return f"blame: {self.blame}: {self.reason}"


def blame(rerunner: Rerunner, failure: ModelFailure) -> BlameResult:
    if failure.verdict.metrics.get("stored_disputed"):
        return BlameResult(
            "model", "the independent sources side with the provider against its data"
        )
    if failure.record.dry and failure.verdict.kind == "timeout":
        return BlameResult("unknown", "the time was the dry driver's")
    inquiry = _BlameAnalysis(rerunner, failure)
    finding = inquiry.conclude()
    if rerunner.cut_short:
        finding = finding.also("some reruns didn't fit in the time allowed")
    return replace(finding, metrics=finding.metrics | {"reruns": inquiry.outcomes()})


class _BlameAnalysis:
    """Each rerun is made when first asked for, as one may cost a timeout or an engine build."""

    def __init__(self, rerunner: Rerunner, failure: ModelFailure) -> None:
        self._rerunner, self._failure = rerunner, failure
        self._is_cpu = failure.record.provider == CPU
        self._reruns: dict[tuple[Side, Optimizer], Rerun] = {}

    def outcomes(self) -> dict[str, str]:
        return {_NAMES[key]: rerun.outcome for key, rerun in self._reruns.items()}

    def conclude(self) -> BlameResult:
        if self._failure.verdict.kind == "timeout":
            if self._rerun("cpu", NO_OPTIMIZER).same:
                text = "the CPU provider times out too, unoptimized: the model may need longer"
                return BlameResult("unknown", text)
            if self._rerun("target", NO_OPTIMIZER).same:  # which is a fresh process too
                return self._without_optimizer()
        fresh = self._rerun("target")
        if fresh.gone:
            return self._not_when_fresh()
        if fresh.outcome == "other" and fresh.verdict and fresh.verdict.status == "fail":
            self._failure = replace(self._failure, record=fresh.record, verdict=fresh.verdict)
            self._reruns = {("target", DEFAULT_OPTIMIZER): replace(fresh, outcome="same")}
            return self._cause().also(f"in a fresh process it fails otherwise ({_gist(fresh)})")
        finding = self._cause()
        steady = fresh.same and finding.metrics.get("repeats", True)
        if steady and order_dependence.needs_earlier_run(self._rerunner, self._failure):
            remark = f"run {self._failure.step} is right alone, so it needs an earlier run"
            return finding.also(remark, needs="earlier_run")
        return finding

    def _rerun(self, side: Side, optimizer: Optimizer = DEFAULT_OPTIMIZER) -> Rerun:
        side = "target" if self._is_cpu else side
        if (side, optimizer) not in self._reruns:
            if side == "target":
                self._rerunner.set_apart()
            self._reruns[side, optimizer] = self._rerunner.rerun(self._failure, side, optimizer)
        return self._reruns[side, optimizer]

    def _alike(self, rerun: Rerun) -> bool:
        """Not only wrong in the same place, but in the same way."""
        failure, at, name = self._failure, self._failure.step, self._failure.output
        if not rerun.same or name is None or at is None:
            return rerun.same
        right = self._rerunner.answer(failure.model, failure.steps)[at][name].value
        one, other = (
            record.runs[at].outputs.get(name) for record in (failure.record, rerun.record)
        )
        return wrong_alike(one, other, right)

    def _cause(self) -> BlameResult:
        off, took_none = self._rerun("target", NO_OPTIMIZER), self._failure.record.fell_back
        # A provider that no longer gets a node hasn't been shown to work.
        if off.gone and (took_none or not off.record.fell_back):
            if self._by_chance():
                return BlameResult("unknown", "it comes and goes", {"repeats": False})
            return self._optimizer()
        persists = off.same and (self._is_cpu or self._alike(off))
        # Where the CPU did all the work, its own reruns tell more: unfused nodes may be taken.
        if persists and not took_none:
            return self._change_of_layout(off) or self._without_optimizer()
        if self._rerun("cpu", NO_OPTIMIZER).gone and self._alike(self._rerun("cpu")):
            return self._optimizer().also(_aside(off))
        if persists:
            return self._without_optimizer()
        if self._is_cpu or not (off.same or self._rerun("cpu").gone):
            return self._unsettled(off)
        return self._without_optimizer()

    def _change_of_layout(self, off: Rerun) -> BlameResult | None:
        """For a provider that wants another layout, Transposes move even without optimizations."""
        if self._is_cpu or "Transpose" not in self._failure.model.ops:
            return None
        if not (self._rerun("cpu", NO_OPTIMIZER).gone and self._alike(self._rerun("cpu"))):
            return None
        found = self._optimizer()
        return found.also(_aside(off)) if found.metrics.get("pass") == _MOVES_TRANSPOSES else None

    def _by_chance(self) -> bool:
        """A race would otherwise be put down to whichever pass was off when it stayed away."""
        if self._failure.record.failure and self._failure.verdict.kind != "crash":
            return False
        if not self._is_cpu and self._alike(self._rerun("cpu")):
            return False
        self._rerunner.set_apart()
        if self._rerunner.rerun(self._failure, "target", NO_OPTIMIZER).same:
            return True
        self._rerunner.set_apart()
        return self._rerunner.rerun(self._failure).gone

    def _unsettled(self, off: Rerun) -> BlameResult:
        """The reruns without optimizations met another failure, or weren't made."""
        if not self._is_cpu and self._alike(self._rerun("cpu", NO_OPTIMIZER)):
            return self._without_optimizer()
        if (named := self._optimizer()).metrics:
            return named.also(_aside(off))
        cpu = self._rerun("cpu")
        if self._is_cpu or cpu.outcome == "untried":
            return BlameResult("unknown", _aside(off))
        if self._alike(cpu):
            return BlameResult("runtime", f"{_THE_CPU} fails in the same way").also(_aside(off))
        return self._without_optimizer()

    def _optimizer(self) -> BlameResult:
        cpu = self._rerun("cpu")
        # The CPU's sessions are the quick ones.
        shared = not self._is_cpu and self._alike(cpu) and self._rerun("cpu", NO_OPTIMIZER).gone
        side: Side = "cpu" if shared else "target"
        culprit = find_culprit(self._rerunner, self._failure, side, self._rerun(side))
        if culprit is None:
            finding = BlameResult("optimizer", "it needs optimizations, but no pass could be named")
        else:
            metrics = {
                "pass": culprit.name,
                "rules": list(culprit.rules),
                "disabled_optimizers": list(culprit.cure),
            }
            finding = BlameResult("optimizer", str(culprit), metrics)
            if culprit.cure:
                where = "on the CPU provider " * shared
                finding = finding.also(f"{where}disabled_optimizers={list(culprit.cure)} avoids it")
        if cpu.gone and not self._failure.record.fell_back:
            if culprit and _KEEP_IT_STANDARD.issuperset((culprit.name, *culprit.after)):
                text = f"it fails on the standard graph that {culprit.name} leaves"
                return BlameResult("provider", f"{text}, which {_THE_CPU} runs", finding.metrics)
            remark = "the CPU provider is right with optimizations, so the fault may be in how "
            return finding.also(remark + "this provider runs the rewritten graph")
        return finding

    def _without_optimizer(self) -> BlameResult:
        off, cpu = self._rerun("target", NO_OPTIMIZER), self._rerun("cpu", NO_OPTIMIZER)
        if self._alike(cpu) and (why := self._bad_inputs()):
            return BlameResult(
                "model", f"no independent source can run these inputs either ({why})"
            )
        if self._failure.record.fell_back:
            text = f"the provider took no node, and {_THE_CPU} {_does(cpu)}"
            return BlameResult("runtime", text)
        if self._is_cpu:
            return BlameResult(
                "provider", "the CPU provider's own kernels fail, without optimizations"
            )
        if self._alike(cpu):
            return BlameResult(
                "runtime", f"{_THE_CPU} fails in the same way, without optimizations"
            )
        if cpu.outcome == "untried":
            return BlameResult("unknown", f"{_THE_CPU} wasn't tried")
        does = "is wrong too, but otherwise" if cpu.same else _does(cpu)
        return BlameResult("provider", f"{_THE_CPU} {does}").also(_aside(off))

    def _bad_inputs(self) -> str | None:
        """Stored outputs vouch for their inputs, until everything refuses them."""
        failure = self._failure
        if failure.verdict.kind != "error" or failure.step is None:
            return None
        steps = [replace(step, expected=None) for step in failure.steps]
        return self._rerunner.setting.oracle.refusal(failure.model, steps, failure.step)

    def _not_when_fresh(self) -> BlameResult:
        rerunner, failure = self._rerunner, self._failure
        whose: Blame = "runtime" if failure.record.fell_back else "provider"
        text = "it is right in a fresh process, and needs an earlier case in the worker"
        if cases := order_dependence.earlier_cases_needed(rerunner, failure):
            metrics = {"needs": "earlier_case", "earlier_cases": cases}
            return BlameResult(whose, f"{text}: {', '.join(cases)}", metrics)
        if order_dependence.repeats_in_its_worker(rerunner, failure):
            return BlameResult(whose, text, {"needs": "earlier_case"})
        return BlameResult("unknown", "it doesn't repeat in a fresh process", {"repeats": False})


def _aside(off: Rerun) -> str:
    if off.outcome == "untried":
        return "the target wasn't tried without optimizations"
    if off.record.fell_back and not off.record.failure:
        return "without optimizations the provider takes no node"
    return f"without optimizations the target {'still fails' if off.same else _does(off)}"


def _does(rerun: Rerun) -> str:
    if rerun.outcome == "other":
        refused = rerun.verdict and rerun.verdict.status == "unsupported"
        return "can't take the model" if refused else f"fails otherwise ({_gist(rerun)})"
    words = {"same": "fails too", "gone": "doesn't fail", "untried": "wasn't tried"}
    return words[rerun.outcome]


def _gist(rerun: Rerun) -> str:
    return rerun.verdict.message.partition("\n")[0][:120] if rerun.verdict else ""
