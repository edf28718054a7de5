"""Makes seeded inputs like those that the deployed models get in use, and writes data sets."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper

Values = dict[str, Any]

_SIZES = {"batch_size": 1, "kv_cache_dim": 64, "encoder_sequence_length": 1500, None: 64}
"""The sizes of dimensions by name. The others are lengths of text, which start at 0."""
_BERT_START, _BERT_END, _BERT_WORDS = 101, 102, (2000, 12000)
_SMOLLM_START, _WHISPER_START = 1, 50258


def realistic(session: Any, seed: int) -> Values:
    """Inputs for one run of the session's model."""
    random = np.random.default_rng(seed)
    shapes = {value.name: value.shape for value in session.get_inputs()}
    if "token_type_ids" in shapes:
        return _padded_sentences(random)
    feeds = {name: _floats(shape, random) for name, shape in shapes.items()}
    if "input_ids" in shapes:
        return _sampled_text(session, feeds, random, as_prompt=seed % 2 == 0)
    return feeds


def _floats(shape: list[Any], random: np.random.Generator) -> Any:
    """Normal values. In an image or a spectrogram, neighbors in a row are alike."""
    sizes = [size if isinstance(size, int) else _SIZES.get(size, 0) for size in shape]
    values = random.standard_normal(sizes)
    if len(shape) > 2 and all(isinstance(size, int) for size in shape[1:]):
        values = values.cumsum(axis=-1)
        values = (values - values.mean()) / values.std()
    return values.astype(np.float32)


def _padded_sentences(random: np.random.Generator) -> Values:
    """A batch of two sequences of BERT's common words, the shorter one padded."""
    lengths = random.integers(4, 40, 2)
    mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
    tokens = random.integers(*_BERT_WORDS, mask.shape) * mask
    tokens[:, 0], tokens[[0, 1], lengths - 1] = _BERT_START, _BERT_END
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def _sampled_text(
    session: Any, empty: Values, random: np.random.Generator, as_prompt: bool
) -> Values:
    """Lets a decoder write a text, and returns it as a prompt or as a step with its cache."""
    takes_prompt = "attention_mask" in empty  # Whisper's decoder with a cache takes one token
    tokens = [_SMOLLM_START if takes_prompt else _WHISPER_START]

    def feeds(cache: Values, new_tokens: list[int]) -> Values:
        mask = {"attention_mask": np.ones((1, len(tokens)), np.int64)} if takes_prompt else {}
        return cache | mask | {"input_ids": np.array([new_tokens], np.int64)}

    cache = dict(empty)
    for _ in range(random.integers(8, 40)):
        outputs = run(session, feeds(cache, tokens[-1:]))
        logits = outputs.pop("logits")[0, -1]
        tokens.append(int(np.argmax(logits + random.gumbel(size=logits.shape))))
        for name, value in outputs.items():
            cache[name.replace("present", "past_key_values")] = value
    return feeds(empty, tokens) if as_prompt and takes_prompt else feeds(cache, tokens[-1:])


def run(session: Any, feeds: Values) -> Values:
    """The session's outputs by name."""
    names = [value.name for value in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def write_data_set(folder: Path, inputs: Values, outputs: Values) -> None:
    """Writes one `test_data_set_*` folder. A list is ZipMap's sequence of maps."""
    folder.mkdir(exist_ok=True)
    for role, values in (("input", inputs), ("output", outputs)):
        for index, (name, value) in enumerate(values.items()):
            if isinstance(value, list):
                maps = [{key: np.array(p, np.float32) for key, p in row.items()} for row in value]
                data = numpy_helper.from_list(maps, name).SerializeToString()
            else:
                data = numpy_helper.from_array(value, name).SerializeToString()
            (folder / f"{role}_{index}.pb").write_bytes(data)
