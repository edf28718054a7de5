"""Sizes the inputs of a decoder, so that its tokens, caches and masks agree in length.

With no sizes given, the steps are those of generating text: a prompt, then one token at a time.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from epcheck.inputs.sizes import DimKey, StepSizes, plan
from epcheck.model.decoder import AxisRole, Decoder, Tokens
from epcheck.model.expressions import parse_expressions
from epcheck.model.graph import stored_bytes
from epcheck.model.random_values import Sizes
from epcheck.model.types import Model

# Kernels change at 32 tokens, and again for long prompts.
_TOKENS_AFTER_PROMPT = {1: 2, 31: 2, 32: 1, 128: 1}
_PADDED_PROMPT = 5
_DEFAULT_LENGTH = 16
_SPARE_SLOTS = 3
_MAX_LOOP_BYTES = 2**30

_RoleSizes = Mapping[AxisRole, int]
_Axes = set[tuple[str, int]]
"""Axes, each as its input's name and its index."""


def plan_steps(
    model: Model,
    dims: Mapping[str, Sequence[int]],
    data: Mapping[str, Sizes],
    origin: str,
    chosen: Mapping[DimKey, int] | None = None,
) -> list[StepSizes]:
    """Returns the sizes of each step of any model. The arguments are those of `sizes.plan`.

    A decoder's sizes are corrected to agree, and become a loop if the user has given none.
    """
    steps, decoder = plan(model, dims, data, origin, chosen or {}), model.decoder
    if decoder is None:
        return steps
    given: set[object] = {*(dims.keys() & set(model.dims)), *model.default_dims, *data}
    for spec in model.inputs:
        if spec.name in data:
            given.update(dim for dim in spec.shape or () if isinstance(dim, str))
    settled = _settled_axes(model, decoder, given)
    if not given and not {"past", "total"} & _known_sizes(decoder, steps[0], settled).keys():
        return _loop(model, decoder, steps[0], settled)
    corrected = []
    for step in steps:
        tokens = _tokens_at(decoder, _known_sizes(decoder, step, settled))
        capacity = capacity_for(decoder, tokens.total)
        corrected.append(_resized(model, decoder, step, tokens, capacity, settled))
    return corrected


def _loop(model: Model, decoder: Decoder, first: StepSizes, settled: _Axes) -> list[StepSizes]:
    """The steps of generating text. Axes that have no role keep their size in `first`."""
    known = _known_sizes(decoder, first, settled)
    sequences = _sequences(decoder, known)
    capacity = capacity_for(decoder, max(sequence[-1].total for sequence in sequences))
    loops = [
        [
            replace(_resized(model, decoder, first, tokens, capacity, settled), runs_before=number)
            for number, tokens in enumerate(sequence)
        ]
        for sequence in sequences
    ]
    # Large caches of a fixed size leave room for few steps. The batch goes, then short prompts.
    while len(loops) > 1 and sum(_input_bytes(model, loop) for loop in loops) > _MAX_LOOP_BYTES:
        index = -1 if sequences[-1][0].batch > sequences[0][0].batch else 0
        del loops[index], sequences[index]
    return [step for loop in loops for step in loop]


def _input_bytes(model: Model, steps: Sequence[StepSizes]) -> int:
    return sum(
        stored_bytes(s.elem_type, step.shapes[s.name]) for step in steps for s in model.inputs
    )


def capacity_for(decoder: Decoder, total: int) -> int:
    """A size for a cache that holds `total` tokens, with some slots unused if the model allows."""
    return max(total, min(total + _SPARE_SLOTS, decoder.max_tokens or total + _SPARE_SLOTS))


def _sequences(decoder: Decoder, known: _RoleSizes) -> list[list[Tokens]]:
    """The runs for each prompt at a batch of 1, then for a short batch of 2."""
    batch = known.get("batch", 1)
    starts = [(batch, *each) for each in _TOKENS_AFTER_PROMPT.items()]
    counts_tokens = decoder.has_cache("growing", "fixed") or bool(decoder.roles)
    if not counts_tokens and ("new" in known or not decoder.has_axis("new")):
        starts = starts[:1]  # every run has the same sizes
    if batch > 1 or (decoder.has_axis("batch") and "batch" not in known):
        starts.append((max(batch, 2), _PADDED_PROMPT, 1))
    sequences: dict[Tokens, list[Tokens]] = {}
    for start in starts:
        sequence = list(_sequence(decoder, known, *start))
        sequences.setdefault(sequence[0], sequence)
    return list(sequences.values())


def _sequence(
    decoder: Decoder, known: _RoleSizes, batch: int, prompt: int, following: int
) -> Iterator[Tokens]:
    """Yields a prompt's run and those after it, within the model's limits."""
    limit, each = _limit(decoder, known), known.get("new", 1)
    if not decoder.has_cache("growing", "fixed", "state"):
        yield Tokens(batch, 0, known.get("new", min(prompt, limit)))
        return
    prompt = max(1, min(prompt, limit - each))
    new = 1 if decoder.needs_past else known.get("new", prompt)
    # A model that can't take the whole prompt gets a generated cache for the rest of it.
    tokens = Tokens(batch, max(prompt - new, 1 if decoder.needs_past else 0), new)
    # GroupQueryAttention takes several tokens after earlier ones only at a batch of 1.
    if batch > 1 and each > 1:
        tokens, following = Tokens(batch, 0, new), 0
    yield tokens
    for _ in range(following):
        tokens = Tokens(batch, tokens.total, each)
        if tokens.total <= limit:
            yield tokens


def _limit(decoder: Decoder, known: _RoleSizes) -> int:
    """The most tokens that a row may have."""
    return min(decoder.max_tokens or 2**31, known.get("capacity", 2**31))


def _tokens_at(decoder: Decoder, known: _RoleSizes) -> Tokens:
    """Completes the known sizes. Several new tokens are a prompt, and one follows earlier ones."""
    past, new, total = known.get("past"), known.get("new"), known.get("total")
    if not decoder.has_cache("growing", "fixed", "state"):
        past = 0
    if new is None and past is not None and total is not None:
        new = max(total - past, 0)
    elif new is None:
        new = min(_DEFAULT_LENGTH, _limit(decoder, known)) if past == 0 else 1
    if past is None and total is not None:
        past = max(total - new, 0)
    elif past is None:
        past = 0 if new > 1 else max(0, min(_DEFAULT_LENGTH, _limit(decoder, known) - new))
    return Tokens(known.get("batch", 1), past, new)


def _settled_axes(model: Model, decoder: Decoder, given: Collection[object]) -> _Axes:
    """The axes that the model declares a size for, or whose dimension or input is `given`."""
    settled, derived = set(), parse_expressions(model.dims)
    for spec in model.inputs:
        for axis, role in enumerate(decoder.axes.get(spec.name, ())):
            dim = (spec.shape or ())[axis]
            # Exporters call the mask's length `past + 1`, however many tokens are new.
            follows = dim in derived and role != "total" and {*derived[str(dim)].names} <= {*given}
            if isinstance(dim, int) or dim in given or spec.name in given or follows:
                settled.add((spec.name, axis))
    return settled


def _known_sizes(decoder: Decoder, step: StepSizes, settled: _Axes) -> dict[AxisRole, int]:
    """The size for each role that has a settled axis. Of several, the smallest counts."""
    known: dict[AxisRole, int] = {}
    for name, axis in settled:
        if isinstance(role := decoder.axes[name][axis], str):
            known[role] = int(min(step.shapes[name][axis], known.get(role, math.inf)))
    if not decoder.has_axis("batch"):
        known["batch"] = 1
    return known


def _resized(
    model: Model,
    decoder: Decoder,
    step: StepSizes,
    tokens: Tokens,
    capacity: int,
    settled: _Axes,
) -> StepSizes:
    """The step with each axis that isn't settled at the size for its role."""
    sizes = {**tokens._asdict(), "total": tokens.total, "capacity": capacity}
    known = _known_sizes(decoder, step, settled)
    sizes |= {role: known[role] for role in ("capacity", "encoder") if role in known}
    shapes = dict(step.shapes)
    dims: dict[object, int] = {}
    for spec in model.inputs:
        shape = list(step.shapes[spec.name])
        for axis, role in enumerate(decoder.axes.get(spec.name, ())):
            if role is not None and (spec.name, axis) not in settled:
                # The encoder's axes all take the default size of the first one.
                shape[axis] = role if isinstance(role, int) else sizes.setdefault(role, shape[axis])
            dims.setdefault((spec.shape or ())[axis], shape[axis])
        shapes[spec.name] = tuple(shape)
    return StepSizes(
        {name: dims.get(name, size) for name, size in step.dims.items()}, shapes, tokens
    )
