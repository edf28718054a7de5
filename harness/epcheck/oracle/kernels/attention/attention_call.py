"""Makes a kernel of a function that restates an operator as scaled dot-product attention."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from epcheck.oracle.float_types import Array
from epcheck.oracle.kernels.attention.dot_product import DotProductAttention
from epcheck.oracle.kernels.attention.operands import NO_ROUNDING, Operand, merge_heads
from epcheck.oracle.kernels.kernel import Kernel, Node, Roundoffs, Unspecified, Values


@dataclass(frozen=True)
class AttentionCall:
    """One call of an operator, whose outputs are the attention's, the caches and the scores."""

    attention: DotProductAttention
    caches: Sequence[Operand] = ()
    unused_slots: Array | None = None
    """The mask of the caches' slots that hold no token."""
    scores_of: DotProductAttention | None = None
    """The attention whose scores are the last output."""
    gives_weights: bool = False
    """True if the last output is taken after the softmax."""
    masking_is_specified: bool = False
    """True if a query that is allowed no key must get zeros, and masked scores are fixed too."""
    softmax_roundoff: float = 0.0
    """The roundoff of a type that the node asks for in its softmax."""
    key_layout_is_open: bool = False
    """True if providers lay out the first cache differently, which leaves only the second fixed."""
    layout: Callable[[Array], Array] = merge_heads
    """Makes the first output from (batch, heads, queries, size)."""


def attention_kernel(restate: Callable[..., AttentionCall], attributes: str) -> Kernel:
    """The kernel of an operator. `restate` takes the node, the roundoffs and then the inputs."""

    def compute(node: Node, *inputs: Any) -> Values:
        return _outputs(restate(node, NO_ROUNDING, *inputs))

    def errors(node: Node, inputs: Values, _: Values, roundoffs: Roundoffs) -> list[Array]:
        return _errors(restate(node, roundoffs, *inputs), roundoffs)

    def unspecified(node: Node, inputs: Values, _: Values) -> Unspecified:
        return _unspecified(restate(node, NO_ROUNDING, *inputs))

    return Kernel(compute, attributes, errors=errors, unspecified=unspecified)


def _outputs(call: AttentionCall) -> list[Array]:
    by_head = call.attention.by_head
    outputs = [call.layout(by_head(DotProductAttention.output))]
    outputs += [cache.value for cache in call.caches]
    if call.gives_weights:
        outputs.append(by_head(DotProductAttention.weights))
    elif call.scores_of:
        outputs.append(call.scores_of.by_head(DotProductAttention.scores))
    return outputs


def _errors(call: AttentionCall, roundoffs: Roundoffs) -> list[Array]:
    by_head = call.attention.by_head
    roundoffs = replace(roundoffs, values=max(roundoffs.values, call.softmax_roundoff))
    errors = [call.layout(by_head(lambda head: head.output_errors(roundoffs)))]
    errors += [cache.error for cache in call.caches]
    if call.gives_weights:
        errors.append(by_head(lambda head: head.weight_errors(roundoffs)))
    elif call.scores_of:
        errors.append(call.scores_of.by_head(lambda head: head.score_errors(roundoffs)))
    return errors


def _unspecified(call: AttentionCall) -> Unspecified:
    if call.key_layout_is_open:
        everything = np.array(True)
        reason = "the order of the elements in a shared key cache"
        return Unspecified(reason, [everything, everything, call.unused_slots, everything])
    by_head = call.attention.by_head
    leaking = by_head(DotProductAttention.depends_on_masking)
    rows = leaking | by_head(DotProductAttention.sees_nothing)
    if call.masking_is_specified:
        rows &= call.attention.allowed.any(3, keepdims=True)
    masks: list[Array | None] = [call.layout(np.repeat(rows, call.attention.value.shape[3], 3))]
    masks += [call.unused_slots] * len(call.caches)
    if call.gives_weights:
        masks.append(rows)
    elif call.scores_of and not call.masking_is_specified:
        masks.append(~by_head(DotProductAttention.visible))
    if leaking.any():
        return Unspecified("whether attention's mask hides a key that is huge or not finite", masks)
    return Unspecified("attention's padding rows and unused cache slots", masks, padding=True)
