"""Evaluates GreedySearch, BeamSearch and WhisperBeamSearch.

The exact evaluation picks the tokens, and its replicas follow it. Where they show that rounding
could have picked others, a provider that agrees still passes, but one that differs doesn't fail.
The specification says little about the search itself, so its rules are those of ONNX Runtime.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from epcheck.oracle.engine.evaluations import (
    FAILED,
    Evaluations,
    Reliability,
    Value,
    reliability_of,
)
from epcheck.oracle.engine.operator import Operator
from epcheck.oracle.engine.search_models import (
    GPT,
    T5,
    WHISPER,
    DecoderOnlyModel,
    EncoderDecoderModel,
    Subgraphs,
)
from epcheck.oracle.engine.search_scores import TokenScorer
from epcheck.oracle.engine.source_errors import stop_if_out_of_memory
from epcheck.oracle.float_types import FLOAT32, Array, is_float64

_GREEDY_INPUTS = """input_ids max_length min_length repetition_penalty vocab_mask prefix_vocab_mask
    attention_mask"""
_BEAM_INPUTS = """input_ids max_length min_length num_beams num_return_sequences length_penalty
    repetition_penalty vocab_mask prefix_vocab_mask attention_mask decoder_input_ids
    logits_processor cross_qk_layer_head extra_decoding_ids temperature"""
_INPUTS = {
    "com.microsoft.GreedySearch": _GREEDY_INPUTS.split(),
    "com.microsoft.BeamSearch": _BEAM_INPUTS.split(),
    "com.microsoft.WhisperBeamSearch": _BEAM_INPUTS.split(),
}
_UNIMPLEMENTED_INPUTS = {"logits_processor", "cross_qk_layer_head", "extra_decoding_ids"}
_UNUSED_BEAM_SCORE = -1e9

LanguageModel = DecoderOnlyModel | EncoderDecoderModel


def handles(op: Operator) -> bool:
    """True for a search that gives only sequences and their scores, and whose cache grows."""
    if op.name not in _INPUTS:
        return False
    given = {role for role, name in zip(_INPUTS[op.name], op.node.input, strict=False) if name}
    model_type = op.attributes.get("model_type", GPT)
    return not (
        any(op.node.output[2:])
        or given & _UNIMPLEMENTED_INPUTS
        or ("decoder_input_ids" in given and model_type != WHISPER)
        or (model_type == T5 and op.attributes.get("decoder_start_token_id", -1) < 0)
        or op.attributes.get("decoder_output_cross_qk")
        or any(value.name == "past_sequence_length" for value in op.attributes["decoder"].input)
    )


def run(
    op: Operator, subgraphs: Subgraphs, inputs: Sequence[Value | None], evaluations: Evaluations
) -> list[Value]:
    """Returns the node's outputs, which are unknown if its inputs or subgraphs are invalid."""
    named = {role: value for role, value in zip(_INPUTS[op.name], inputs, strict=False) if value}
    scorer = TokenScorer(op, named, evaluations)
    scorer.reliability |= reliability_of(inputs)
    for value in named.values():
        if not is_float64(value.exact) and any(x is not value.exact for x in value.variants):
            scorer.doubt("rounding or the specification leaves an input open")
    try:
        search = _Search(op, subgraphs, named, scorer, evaluations)
        return search.greedy() if op.node.op_type == "GreedySearch" else search.with_beams()
    except Exception as error:
        stop_if_out_of_memory(error)
        unknown = Reliability(unknown_because=f"epcheck can't evaluate {op}: {error}")
        return [evaluations.unknown(scorer.reliability | unknown)] * len(op.node.output)


@dataclass
class _Hypotheses:
    """The finished sequences of one batch entry, with their scores in every evaluation."""

    sequences: list[Array] = field(default_factory=list)
    scores: list[Array] = field(default_factory=list)
    done: bool = False


class _Search:
    """One search. Its rows are the beams of each batch entry in turn."""

    def __init__(
        self,
        op: Operator,
        subgraphs: Subgraphs,
        inputs: Mapping[str, Value],
        scorer: TokenScorer,
        evaluations: Evaluations,
    ) -> None:
        self._op, self._scorer, self._evaluations = op, scorer, evaluations
        self._end, self._pad = op.attributes["eos_token_id"], op.attributes["pad_token_id"]
        self._beams = int(scorer.setting("num_beams"))
        self._max_length = int(scorer.setting("max_length"))
        self._score_type = inputs["length_penalty"].dtype if "length_penalty" in inputs else None
        is_gpt = op.attributes.get("model_type", GPT) == GPT
        model = DecoderOnlyModel if is_gpt else EncoderDecoderModel
        self._model: LanguageModel = model(op, subgraphs, inputs, self._beams, evaluations)
        self._sequences = self._model.prompt
        self._parents = np.arange(len(self._sequences))
        if self._sequences.shape[1] >= self._max_length:
            raise ValueError("max_length must be larger than the prompt")

    def greedy(self) -> list[Value]:
        """Takes the best token each time. The end token, and all after it, become padding."""
        done = np.zeros(len(self._sequences), bool)
        while self._sequences.shape[1] < self._max_length and not done.all():
            scores = self._processed(self._logits())
            tokens = np.full(len(done), self._pad)
            for row in np.flatnonzero(~done):
                tokens[row] = self._scorer.best(scores[:, row], 1)[0]
            done |= tokens == self._end
            self._append(np.where(done, self._pad, tokens))
        sequences = self._padded(self._sequences)
        variants = [sequences] * self._evaluations.count
        reliability = self._scorer.reliability
        if self._sequences.shape[1] < self._max_length:
            other = np.where(np.arange(self._max_length) < self._sequences.shape[1], sequences, -1)
            variants[self._evaluations.alternatives[0]] = other
            reason = "the positions after every sequence has ended"
            reliability = replace(reliability, open_because=reason, padded=True)
        return [Value(variants, sequences.dtype, reliability)]

    def with_beams(self) -> list[Value]:
        """Keeps the best beams of each batch entry, and gives the best sequences that ended."""
        rows = len(self._sequences)
        entries = [_Hypotheses() for _ in range(rows // self._beams)]
        totals = np.full((self._evaluations.count, rows), _UNUSED_BEAM_SCORE)
        totals[:, :: self._beams] = 0  # all beams start alike, so only one counts
        while self._sequences.shape[1] < self._max_length and not all(e.done for e in entries):
            scores = self._processed(self._scorer.log_softmax(self._logits()))
            scores = self._scorer.rounded(scores + totals[:, :, None])
            self._parents, tokens = np.zeros(rows, int), np.full(rows, self._pad)
            for index, entry in enumerate(entries):
                if not entry.done:
                    own = slice(index * self._beams, (index + 1) * self._beams)
                    self._parents[own], tokens[own] = self._continue(entry, scores, own)
            totals = scores[:, self._parents, tokens]
            self._append(tokens)
        for row in range(rows):
            if not (entry := entries[row // self._beams]).done:
                self._finish(entry, row, totals[:, row])
        return self._best_sequences(entries)

    def _continue(self, entry: _Hypotheses, scores: Array, own: slice) -> tuple[Array, Array]:
        """The rows and tokens that continue a batch entry. Beams that end join its hypotheses."""
        candidates, vocabulary = scores[:, own].reshape(len(scores), -1), scores.shape[2]
        best = self._scorer.best(candidates, self._beams)
        ends = np.arange(candidates.shape[1]) % vocabulary == self._end
        for index in best[ends[best]]:
            self._finish(entry, own.start + index // vocabulary, candidates[:, index])
        kept = self._scorer.best(np.where(ends, -np.inf, candidates), self._beams)
        if len(entry.scores) >= self._beams:
            entry.done = bool(self._op.attributes.get("early_stopping"))
            if not entry.done:
                entry.done = self._cannot_improve(entry, candidates[:, best[0]], own.start > 0)
        return own.start + kept // vocabulary, kept % vocabulary

    def _cannot_improve(self, entry: _Hypotheses, best_total: Array, is_later_entry: bool) -> bool:
        if is_later_entry:
            self._scorer.doubt("ONNX Runtime lets one batch entry's scores end another's search")
        worst = sorted(entry.scores, key=lambda score: -score[0])[self._beams - 1]
        contenders = np.stack([worst, self._by_length(best_total)], 1)
        # The worst hypothesis may be the best candidate itself, which is no matter of rounding.
        return np.array_equal(*contenders.T) or bool(self._scorer.best(contenders, 1)[0] == 0)

    def _finish(self, entry: _Hypotheses, row: int, total: Array) -> None:
        entry.sequences.append(self._padded(self._sequences)[row])
        entry.scores.append(self._by_length(total))

    def _by_length(self, total: Array) -> Array:
        divisor = self._sequences.shape[1] ** self._scorer.setting("length_penalty")
        return np.asarray(total / divisor)

    def _best_sequences(self, entries: list[_Hypotheses]) -> list[Value]:
        count = int(self._scorer.setting("num_return_sequences"))
        if not 0 < count <= self._beams:
            raise ValueError("num_return_sequences must be from 1 to num_beams")
        sequences, scores = [], []
        for entry in entries:
            all_scores = self._scorer.rounded(np.stack(entry.scores, 1))
            best = self._scorer.best(all_scores, count)
            sequences.append(np.array(entry.sequences)[best])
            scores.append(all_scores[:, best])
        tokens, reliability = np.stack(sequences), self._scorer.reliability
        dtype = self._score_type or FLOAT32
        variants = list(np.stack(scores, 1))
        for replica in self._evaluations.replicas:
            variants[replica] = self._evaluations.as_stored(replica, variants[replica], dtype)
        return [
            Value([tokens] * self._evaluations.count, tokens.dtype, reliability),
            Value(variants, dtype, reliability),
        ]

    def _logits(self) -> Array:
        logits = self._model.next_logits(self._sequences, self._parents)
        if logits.exact is FAILED:
            raise ValueError(logits.reliability.unknown_because)
        if self._op.attributes.get("vocab_size", -1) not in (-1, 0, logits.exact.shape[2]):
            raise NotImplementedError("its logits are padded beyond the vocabulary")
        return self._scorer.last_logits(logits)

    def _processed(self, scores: Array) -> Array:
        is_first = self._sequences.shape == self._model.prompt.shape
        return self._scorer.processed(scores, self._sequences, is_first)

    def _append(self, tokens: Array) -> None:
        self._sequences = np.column_stack([self._sequences[self._parents], tokens])

    def _padded(self, sequences: Array) -> Array:
        widths = [(0, 0), (0, self._max_length - sequences.shape[1])]
        return np.pad(sequences, widths, constant_values=self._pad).astype(np.int32)
