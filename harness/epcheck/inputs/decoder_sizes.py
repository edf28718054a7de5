"""Sizes the inputs of a decoder, so that its tokens, caches and masks agree in length.

With no sizes given, the steps are those of generating text: a prompt, then one token at a time.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from epcheck.inputs.sizes import StepSizes
from epcheck.model.decoder import AxisRole, Decoder, Tokens
from epcheck.model.expressions import parse_expressions
from epcheck.model.types import Model

# Kernels change at 32 tokens, and again for long prompts.
_TOKENS_AFTER_PROMPT = {1: 2, 31: 2, 32: 1, 128: 1}
_PADDED_PROMPT = 5
_DEFAULT_LENGTH = 16
_SPARE_SLOTS = 3

_RoleSizes = Mapping[AxisRole, int]


def plan_decoder(
    model: Model, decoder: Decoder, steps: Sequence[StepSizes], given: Collection[str]
) -> list[StepSizes]:
    """Corrects the sizes of `steps`, or replaces them with a loop if nothing is `given`.

    `given` names the dimensions that the user has sized, and the inputs that are given in full.
    """
    known = _known_sizes(model, decoder, steps[0], given)
    if given or "past" in known or "total" in known:
        corrected = []
        for step in steps:
            known = _known_sizes(model, decoder, step, given)
            tokens = _tokens_at(decoder, known)
            capacity = capacity_for(decoder, tokens.total)
            corrected.append(_resized(model, decoder, step, tokens, capacity, given))
        return corrected
    sequences = _sequences(decoder, known)
    capacity = capacity_for(decoder, max(sequence[-1].total for sequence in sequences))
    return [
        replace(_resized(model, decoder, steps[0], tokens, capacity, ()), runs_before=number)
        for sequence in sequences
        for number, tokens in enumerate(sequence)
    ]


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


def _settled_axes(model: Model, decoder: Decoder, given: Collection[str]) -> set[tuple[str, int]]:
    """The axes that the model declares a size for, or that the user has sized."""
    settled, derived = set(), parse_expressions(model.dims)
    for spec in model.inputs:
        for axis, role in enumerate(decoder.axes.get(spec.name, ())):
            dim = (spec.shape or ())[axis]
            # Exporters call the mask's length `past + 1`, however many tokens are new.
            follows = dim in derived and role != "total" and {*derived[str(dim)].names} <= {*given}
            if isinstance(dim, int) or dim in given or spec.name in given or follows:
                settled.add((spec.name, axis))
    return settled


def _known_sizes(
    model: Model, decoder: Decoder, step: StepSizes, given: Collection[str]
) -> dict[AxisRole, int]:
    """The size for each role that has a settled axis. Of several, the smallest counts."""
    known: dict[AxisRole, int] = {}
    for name, axis in _settled_axes(model, decoder, given):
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
    given: Collection[str],
) -> StepSizes:
    """The step with each axis that isn't settled at the size for its role."""
    sizes = {**tokens._asdict(), "total": tokens.total, "capacity": capacity}
    known = _known_sizes(model, decoder, step, given)
    sizes |= {role: known[role] for role in ("capacity", "encoder") if role in known}
    settled = _settled_axes(model, decoder, given)
    shapes, dims = dict(step.shapes), {}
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
