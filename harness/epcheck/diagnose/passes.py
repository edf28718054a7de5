"""Finds the ONNX Runtime optimizer pass, and the rewrite rule, that a failure needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.ddmin import minimize
from epcheck.diagnose.rerunner import Rerun, Rerunner
from epcheck.execution.executor import Optimizer, SessionRequest
from epcheck.loading.load import load_text
from epcheck.targets.pool import Side

_RULE_BASED = "RuleBasedTransformer"
# No API or log lists the rewrite rules. A name that a release lacks does no harm.
_RULES = (
    *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout"),
    *("ExpandElimination", "CastElimination", "CastChainElimination", "PreShapeNodeElimination"),
    *("NoopElimination", "DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion"),
    *("NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion"),
    *("MatMul_BatchNormalization_Fusion", "LabelEncoderFusion"),
    *("ClipQuantRewrite", "ReluQuantRewrite"),
)
_ANY_MODEL = '<ir_version: 8, opset_import: ["": 13]> any (float[1] x) => (float[1] y) {y = Neg(x)}'


@dataclass(frozen=True)
class FailingPass:
    """The optimizer pass that a failure needs, and how to avoid the failure."""

    name: str
    """The last of the passes that the failure needs."""
    after: tuple[str, ...]
    """The other passes that the failure needs, which prepare the graph for the last."""
    rules: tuple[str, ...]
    """The rewrite rules that the failure needs, if the pass is rule-based."""
    cure: tuple[str, ...]
    """The `disabled_optimizers` that make the failure go away."""

    def __str__(self) -> str:
        text = f"the pass {self.name}"
        if self.rules:
            noun = "rules" if len(self.rules) > 1 else "rule"
            text += f", {noun} {' and '.join(self.rules)}"
        if self.after:
            text += f", after {' and '.join(self.after)}"
        return text


def find_failing_pass(
    rerunner: Rerunner, failure: ModelFailure, side: Side, rerun: Rerun
) -> FailingPass | None:
    """Returns None if no pass can be named in time. `rerun` is the failure on that side."""
    search = _PassSearch(rerunner, failure, side)
    suspects = search.cure(rerun.record.passes.modified) or search.cure(search.every_pass())
    needed = search.needed(suspects)
    if not needed:
        return None
    name, rules = needed[-1], list[str]()
    if name.endswith(_RULE_BASED) and search.without(_RULES).gone:
        rules = search.needed(_RULES)
    cure = search.cure(rules[-1:] or [name])
    return (
        None
        if rerunner.ran_out_of_time
        else FailingPass(name, tuple(needed[:-1]), tuple(rules), cure)
    )


class _PassSearch:
    """Reruns a failure with different passes disabled, once for each set of them."""

    def __init__(self, rerunner: Rerunner, failure: ModelFailure, side: Side) -> None:
        self._rerunner, self._failure, self._side = rerunner, failure, side
        self._tried: dict[frozenset[str], Rerun] = {}

    def without(self, names: Sequence[str]) -> Rerun:
        """The rerun with these passes or rules disabled."""
        key = frozenset(names)
        if key not in self._tried:
            optimizer = Optimizer(disabled=tuple(sorted(key)))
            self._tried[key] = self._rerunner.rerun(self._failure, self._side, optimizer)
        return self._tried[key]

    def cure(self, names: Sequence[str]) -> tuple[str, ...]:
        """Returns `names` and the passes that step in for them, or () if the failure stays."""
        disabled = list(names)
        while disabled and (rerun := self.without(disabled)).same:
            others = [name for name in rerun.record.passes.modified if name not in disabled]
            if not others:
                return ()
            disabled += others
        if not disabled or not self.without(disabled).gone:
            return ()
        added = minimize(disabled[len(names) :], lambda more: self.without([*names, *more]).gone)
        return (*names, *added)

    def needed(self, suspects: Sequence[str]) -> list[str]:
        """The fewest of `suspects` that must be on for the failure."""

        def fails_with(enabled: list[str]) -> bool:
            return self.without([name for name in suspects if name not in enabled]).same

        return minimize(suspects, fails_with)

    def every_pass(self) -> tuple[str, ...]:
        """The passes that run on a trivial model, for when the log doesn't say which one threw."""
        model = load_text(_ANY_MODEL, self._rerunner.scratch)
        record = self._rerunner.observe(SessionRequest(model, (), "load"), self._side)
        return record.passes.ran if record else ()
