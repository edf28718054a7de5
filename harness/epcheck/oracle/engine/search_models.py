"""Runs the subgraphs of a search operator, which give the logits of each next token."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx

from epcheck.oracle.engine.evaluations import FAILED, Evaluations, Reliability, Value
from epcheck.oracle.engine.operator import Operator, declared_dtype
from epcheck.oracle.float_types import Array

Subgraphs = Mapping[str, Callable[[Sequence[Value]], list[Value]]]
GPT, T5, WHISPER = range(3)
"""The values of the attribute `model_type`."""


class DecoderOnlyModel:
    """A model like GPT-2. Its rows are the beams of each batch entry in turn."""

    def __init__(
        self,
        op: Operator,
        subgraphs: Subgraphs,
        inputs: Mapping[str, Value],
        beams: int,
        evaluations: Evaluations,
    ) -> None:
        self._subgraphs, self._evaluations = subgraphs, evaluations
        self.prompt = np.repeat(inputs["input_ids"].exact, beams, 0)
        self._is_token = self._mask = self.prompt != op.attributes["pad_token_id"]
        if "attention_mask" in inputs:
            self._mask = np.repeat(inputs["attention_mask"].exact, beams, 0)
        presents = op.attributes["decoder"].output[1:]
        self._cache = [self._empty_past(present) for present in presents]

    def next_logits(self, sequences: Array, parents: Array) -> Value:
        """The logits after these sequences, each of which continues its parent's row."""
        generated = sequences.shape[1] - self.prompt.shape[1]
        run = self._subgraphs["decoder"]
        if generated:
            tokens = sequences[:, -1:]
            positions = self._is_token.sum(1, keepdims=True) + generated - 1
        else:
            run, tokens = self._subgraphs.get("init_decoder", run), sequences
            positions = np.where(self._is_token, self._is_token.cumsum(1) - 1, 0)
        mask = np.pad(self._mask, [(0, 0), (0, generated)], constant_values=1)
        integers = [_integers(x, self._evaluations) for x in (tokens, positions, mask)]
        logits, *self._cache = run([*integers, *(_rows(past, parents, 1) for past in self._cache)])
        return logits

    def _empty_past(self, present: onnx.ValueInfoProto) -> Value:
        _, _, heads, _, size = (dim.dim_value for dim in present.type.tensor_type.shape.dim)
        empty = np.zeros((2, len(self.prompt), heads, 0, size), declared_dtype(present.type))
        return self._evaluations.new_value(empty, Reliability(from_data=True))


class EncoderDecoderModel:
    """A model like T5 or Whisper. The encoder's subgraph may also run the first decoding step."""

    def __init__(
        self,
        op: Operator,
        subgraphs: Subgraphs,
        inputs: Mapping[str, Value],
        beams: int,
        evaluations: Evaluations,
    ) -> None:
        self._decoder, self._evaluations = subgraphs["decoder"], evaluations
        decoder, encoder = op.attributes["decoder"], op.attributes["encoder"]
        self._reads_one_token = decoder.input[0].type.tensor_type.shape.dim[1].dim_value == 1
        source = inputs["input_ids"]
        if "decoder_input_ids" in inputs:
            prompt = inputs["decoder_input_ids"].exact
        else:
            prompt = np.full((len(source.exact), 1), op.attributes["decoder_start_token_id"])
        named = {"encoder_input_ids": source}
        if op.attributes["model_type"] == T5:
            after_padding = np.cumsum(source.exact != op.attributes["pad_token_id"], 1) > 0
            default_mask = _integers(after_padding, evaluations)
            named["encoder_attention_mask"] = inputs.get("attention_mask", default_mask)

        entries = np.repeat(np.arange(len(prompt)), beams)
        feeds = [*named.values(), _integers(prompt, evaluations)][: len(encoder.input)]
        outputs = [_rows(output, entries) for output in subgraphs["encoder"](feeds)]
        named = {name: _rows(value, entries) for name, value in named.items()}
        self.prompt, pasts = prompt[entries], len(decoder.output) - 1
        self._first_logits, crossed = None, outputs[-pasts:]
        if len(outputs) == pasts:
            self._cache = [_mapped(value, lambda x: x[:, :, :0]) for value in crossed]
        else:
            self._first_logits, named["encoder_hidden_states"], *self._cache = outputs[:-pasts]
        self._encoded = [named[value.name] for value in decoder.input[1 : -2 * pasts]], crossed

    def next_logits(self, sequences: Array, parents: Array) -> Value:
        """The logits after these sequences, each of which continues its parent's row."""
        if self._first_logits and sequences.shape == self.prompt.shape:
            return self._first_logits
        tokens = sequences[:, -1:] if self._reads_one_token else sequences
        pasts, (named, crossed) = [_rows(past, parents) for past in self._cache], self._encoded
        feeds = [_integers(tokens, self._evaluations), *named, *pasts, *crossed]
        logits, *self._cache = self._decoder(feeds)
        return logits


def _integers(array: Array, evaluations: Evaluations) -> Value:
    return evaluations.new_value(array.astype(np.int32), Reliability(from_data=True))


def _rows(value: Value, rows: Array, axis: int = 0) -> Value:
    return _mapped(value, lambda x: x.take(rows, axis))


def _mapped(value: Value, move: Callable[[Array], Array]) -> Value:
    """Applies a function to each variant. Variants that shared an object still do."""
    distinct = {id(x): x for x in value.variants if x is not FAILED}
    moved = {key: move(x) for key, x in distinct.items()}
    variants = [moved.get(id(x), FAILED) for x in value.variants]
    return Value(variants, value.dtype, value.reliability)
