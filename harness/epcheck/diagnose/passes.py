"""Finds the optimizer pass, and the rewrite rule, that a failure needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.ddmin import minimal
from epcheck.diagnose.rerunner import Rerun, Rerunner
from epcheck.execution.executor import Optimizer, SessionRequest
from epcheck.loading.load import load_text
from epcheck.targets.pool import Side

_RULE_BASED = "RuleBasedTransformer"
# No API or log names the rules. A name that a release lacks does no harm.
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
    name: str
    """The last of the passes that the failure needs."""
    after: tuple[str, ...]
    """The others, which prepare the graph for it."""
    rules: tuple[str, ...]
    """In a rule-based pass, those that the failure needs."""
    cure: tuple[str, ...]
    """With these as `disabled_optimizers`, the failure is gone."""

    def __str__(self) -> str:
        text = f"the pass {self.name}"
        if self.rules:
            text += f", rule{'s' * (len(self.rules) > 1)} {' and '.join(self.rules)}"
        return text + (f", after {' and '.join(self.after)}" if self.after else "")


def find_culprit(
    rerunner: Rerunner, failure: ModelFailure, side: Side, seen: Rerun
) -> FailingPass | None:
    """`seen` is the failure on that side. None if no pass can be named, or the time ran out."""
    search = _Search(rerunner, failure, side)
    suspects = search.cure(seen.record.passes.modified) or search.cure(search.every_pass())
    needed = search.needed(suspects)
    if not needed:
        return None
    name, rules = needed[-1], list[str]()
    if name.endswith(_RULE_BASED) and search.without(_RULES).gone:
        rules = search.needed(_RULES)
    cure = search.cure(rules[-1:] or [name])
    return None if rerunner.cut_short else FailingPass(name, tuple(needed[:-1]), tuple(rules), cure)


class _Search:
    def __init__(self, rerunner: Rerunner, failure: ModelFailure, side: Side) -> None:
        self._rerunner, self._failure, self._side = rerunner, failure, side
        self._tried: dict[frozenset[str], Rerun] = {}

    def without(self, names: Sequence[str]) -> Rerun:
        key = frozenset(names)
        if key not in self._tried:
            optimizer = Optimizer(disabled=tuple(sorted(key)))
            self._tried[key] = self._rerunner.rerun(self._failure, self._side, optimizer)
        return self._tried[key]

    def cure(self, names: Sequence[str]) -> tuple[str, ...]:
        """`names`, and the passes that step in for them. Empty if that cures nothing."""
        start, names = len(names), tuple(names)
        while names and (rerun := self.without(names)).same:
            if not (others := [name for name in rerun.record.passes.modified if name not in names]):
                return ()
            names += tuple(others)
        if not names or not self.without(names).gone:
            return ()
        own = names[:start]
        return (*own, *minimal(names[start:], lambda more: self.without([*own, *more]).gone))

    def needed(self, suspects: Sequence[str]) -> list[str]:
        """The fewest of `suspects` that must be on for the failure."""
        return minimal(suspects, lambda on: self.without([s for s in suspects if s not in on]).same)

    def every_pass(self) -> tuple[str, ...]:
        """For a log that doesn't tell which pass threw."""
        model = load_text(_ANY_MODEL, self._rerunner.setting.scratch)
        record = self._rerunner.observe(SessionRequest(model, (), "load"), self._side)
        return record.passes.ran if record else ()
