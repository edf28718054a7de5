"""Derives the runs of a node of the state suite: the node as it is in each of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from epcheck.suites.builder import nodes
from epcheck.suites.builder.nodes import GeneratedNode, Operand
from epcheck.suites.builder.values import RandomOperand, stable_hash
from epcheck.suites.state.choices import StateChoices

_MAX_ELEMENTS, _LONG_SIZES = 2560, (128, 64, 16, 8)
"""The size of the largest run, in which a kernel takes long enough for threads to meet in it."""


@dataclass(frozen=True)
class NodeRuns:
    """A node in each run of its case."""

    runs: Sequence[GeneratedNode]
    constants: frozenset[int]
    """The indices of the operands that are initializers."""


def static_runs(node: GeneratedNode, constants: frozenset[int]) -> NodeRuns:
    """Two runs of one shape, with a long first axis of an odd size."""
    for name in list(_changes_by_size(node))[:1]:
        node = _lengthened(node, name, rest=1)
    return brief_runs(node, constants)


def brief_runs(node: GeneratedNode, constants: frozenset[int]) -> NodeRuns:
    """Two runs of the node's own shape."""
    return NodeRuns([node, _with_other_controls(node, constants)], constants)


def dynamic_runs(node: GeneratedNode, constants: frozenset[int]) -> NodeRuns:
    """Runs of the first sizes twice, larger and smaller ones, the first rotated, and the first.

    The second run has other control inputs, and broadcasts in another way.
    Only sizes change that leave the constants as they are. If there is none, as few operands as
    possible become inputs.
    """
    changes = _changes_by_size(node)
    constants -= min((each & constants for each in changes.values()), key=len, default=frozenset())
    first_sizes = _choices(node).first_sizes
    sizes = {name: first_sizes[name] for name in changes if not changes[name] & constants}
    larger = _resized(node, {name: size + 4 - size % 4 for name, size in sizes.items()})
    for name in list(sizes)[:1]:
        larger = _lengthened(larger, name, rest=0)
    smaller = _resized(node, {name: size // 2 for name, size in sizes.items()})
    values = list(sizes.values())
    rotated = _resized(node, dict(zip(sizes, values[1:] + values[:1], strict=True)))
    # This shift is how a convolution's or a pool's batch changes.
    larger = nodes.regenerate(larger, size=1)
    narrowed = nodes.generate(replace(_choices(node), narrowed=True, option_counts={}))
    second, *others = (
        other if _fits(other, node, constants) else node
        for other in (narrowed, larger, smaller, rotated)
    )
    return NodeRuns([node, _with_other_controls(second, constants), *others, node], constants)


def with_another_setting(original: NodeRuns) -> NodeRuns:
    """The runs with one other attribute or constant control operand, if the shapes allow that."""
    first = original.runs[0]
    choices = first.choices
    for name in sorted(choices.option_counts, key=lambda n: stable_hash(choices.seed, n)):
        shift = {name: choices.shifts.get(name, 0) + 1}
        changed = nodes.regenerate(first, **shift)
        differs = repr(changed.attributes) != repr(first.attributes)
        if not (differs or _changed_operands(changed, first) & original.constants):
            continue
        runs = [nodes.regenerate(run, **shift) for run in original.runs]
        same_shapes = list(map(_signature, runs)) == list(map(_signature, original.runs))
        if same_shapes and all(_fits(run, changed, original.constants) for run in runs):
            return replace(original, runs=runs)
    return original


def _with_other_controls(node: GeneratedNode, constants: frozenset[int]) -> GeneratedNode:
    """The node at the same shapes, with other values in control inputs such as indices or axes."""
    controls = {i for i, operand in enumerate(node.operands) if isinstance(operand, np.ndarray)}
    changed = node
    for name in list(node.choices.option_counts) if controls - constants else ():
        candidate = nodes.regenerate(changed, **{name: 1})
        if _signature(candidate) == _signature(node) and _fits(candidate, node, constants):
            changed = candidate
    return changed


def _changes_by_size(node: GeneratedNode) -> dict[str, frozenset[int]]:
    """For each size that may differ between runs, the operands that change with it."""
    choices, changes = _choices(node), {}
    for name, size in list(choices.first_sizes.items()):
        if name not in choices.fixed_sizes:
            other = _resized(node, {name: size + 1})
            if other.can_share_a_session_with(node) and (changed := _changed_operands(other, node)):
                changes[name] = changed
    return changes


def _lengthened(node: GeneratedNode, name: str, rest: int) -> GeneratedNode:
    """The node with one size as long as `_MAX_ELEMENTS` allows: a multiple of 4, plus `rest`."""
    for size in _LONG_SIZES:
        longer = _resized(node, {name: size + rest})
        changed = [longer.operands[index] for index in _changed_operands(longer, node)]
        if all(each is None or math.prod(each.shape) <= _MAX_ELEMENTS for each in changed):
            return longer
    return node


def _resized(node: GeneratedNode, sizes: Mapping[str, int]) -> GeneratedNode:
    choices = _choices(node)
    return nodes.generate(replace(choices, sizes={**choices.sizes, **sizes}, option_counts={}))


def _fits(node: GeneratedNode, first: GeneratedNode, constants: Iterable[int]) -> bool:
    """True if the node can be another run of the model that has `first` with these constants."""
    shares = node.can_share_a_session_with(first)
    return shares and _changed_operands(node, first).isdisjoint(constants)


def _changed_operands(one: GeneratedNode, other: GeneratedNode) -> frozenset[int]:
    pairs = enumerate(zip(one.operands, other.operands, strict=False))
    return frozenset(index for index, (a, b) in pairs if _content(a) != _content(b))


def _content(operand: Operand) -> object:
    """What is known of an operand before it is filled: its shape, and a control's values."""
    if operand is None:
        return None
    return (
        operand.shape if isinstance(operand, RandomOperand) else (operand.shape, operand.tobytes())
    )


def _signature(node: GeneratedNode) -> object:
    """The types and shapes of the node's operands, and the names of its outputs."""
    operands = [None if each is None else (each.dtype, each.shape) for each in node.operands]
    return operands, node.outputs


def _choices(node: GeneratedNode) -> StateChoices:
    return cast("StateChoices", node.choices)
