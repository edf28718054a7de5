"""Every form that the provider drops or misreads is refused before it sees it."""

import random

import pytest

from epcheck.errors import InputError
from epcheck.model.profile_syntax import FLAGS, Range, as_options, of_options, parse
from epcheck.providers.tensorrt import PROFILE_OPTIONS
from support import parse as parse_model

MODEL = """
    g (float[N,4] x, float[M] u, float[K] unused, float[2] fixed, int64[2] s) => (float[A,B] y) {
      a = Relu(x) b = ReduceSum(u) c = ReduceSum(fixed) d = Sum(a, b, c) y = Reshape(d, s)
    }
"""
GOOD = "x:1x4,u:1", "x:2x4,u:2", "x:8x4,u:8"

BAD_MINIMA = {
    "x,u:1": "expected NAME:SIZE",
    "x:,u:1": "whole numbers",
    ":1x4,u:1": "expected NAME:SIZE",
    "x=1x4,u:1": "expected NAME:SIZE",
    "x:1,4,u:1": "expected NAME:SIZE",
    "x:axb,u:1": "whole numbers",
    "x:99999999999x4,u:1": "no size above",
    "x:1X4,u:1": "small x",
    "x:1*4,u:1": "small x",
    "x:1.9x4,u:1": "whole numbers",
    "x:1x4x,u:1": "whole numbers",
    "x: 1x4,u:1": "no spaces",
    "x:1x4,u:1,": "stray comma",
    "x:1x4, u:1": "remove the space",
    "x:1x4;u:1": "comma between tensors",
    "x:1,u:1": "differ in rank",
    "x:1x4x1,u:1": "differ in rank",
    "x:4x4,u:1": "min <= opt <= max",
    "x:-1x4,u:1": "can't be negative",
    "x:1x4": "lacks 'u'",
    "x:1x4,u:1,u:1": "one shape for each profile",
    "x:1x4,u:1,in:0:1": "first colon",
    "x:1x4,u:1,'in:0':1": "first colon",
    "": "without all three",
}
BAD_THROUGHOUT = {
    "x:1x5,u:1": "axis 1 is fixed at 4",
    "x:1,u:1": "its rank is 2, not 1",
    "x:1x4x1,u:1": "its rank is 2, not 3",
    "x:1x4": "'u' is dynamic too",
    "X:1x4,u:1": "did you mean 'x'",
    "x:1x4,u:1,bogus:1": "unknown input 'bogus'",
    "x:1x4,u:1,fixed:3": "fixed at 2",
    "x:1x4,u:1,s:1x2x3": "its rank is 1",
}
BAD = [
    *(((low, *GOOD[1:]), why) for low, why in BAD_MINIMA.items()),
    *(((text,) * 3, why) for text, why in BAD_THROUGHOUT.items()),
    ((None, GOOD[1], None), "without all three"),
    ((*GOOD[:2], None), "without all three"),
]


def by_flags(texts):
    return {flag[2:]: [text] for flag, text in zip(FLAGS, texts, strict=True) if text is not None}


def by_keys(header, keys, texts):
    lines = [f'{key} = "{text}"' for key, text in zip(keys, texts, strict=True) if text is not None]
    return {"config": "\n".join([header, *lines])}


WAYS = {
    "flags": by_flags,
    "table": lambda t: by_keys("[cases.g]", ("min_shapes", "opt_shapes", "max_shapes"), t),
    "options": lambda t: by_keys("[targets.tensorrt.options]", PROFILE_OPTIONS, t),
}


@pytest.fixture
def start(run_context_with, tmp_path):
    """Returns a function that takes a run as far as it gets before any worker starts."""
    path = tmp_path / "g.onnx"
    path.write_bytes(parse_model(MODEL).SerializeToString())
    return lambda options: run_context_with(path=[path], **options).check_dims()


@pytest.mark.parametrize("way", WAYS)
def test_bad_profile_stops_the_run_before_any_build(start, way):
    for texts, why in BAD:
        with pytest.raises(InputError, match=why):
            start(WAYS[way](texts))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "text", ["x:1x4,u:1", "x:0x4,u:1,fixed:2", "x:1x4,u:1,s:-1x2", "x:1x4,a:1x4", "x:1x4,u:1,s:2"]
)
def test_sound_profile_is_taken(start, way, text):
    start(WAYS[way]((text,) * 3))


def test_quotes_are_trtexecs_and_not_the_providers():
    assert parse(["'x':1"] * 3, FLAGS).ranges == {"x": (Range((1,), (1,), (1,)),)}
    with pytest.raises(InputError, match="remove the quotes"):
        of_options(dict.fromkeys(PROFILE_OPTIONS, "'x':1"), "here")


def random_ranges(rng):
    def one(rank):
        axes = [sorted(rng.randint(0, 5000) for _ in range(3)) for _ in range(rank)]
        return Range(*zip(*axes, strict=True))

    names = rng.sample(["x", "input.1", "/a/b_output_0", "past key", "xx", "1", "größe"], 3)
    count = rng.randint(1, 3)
    ranks = {name: rng.randint(1, 5) for name in names}
    return {name: tuple(one(rank) for _ in range(count)) for name, rank in ranks.items()}


def test_options_are_read_as_they_were_written():
    rng = random.Random(0)
    for _ in range(300):
        ranges = random_ranges(rng)
        assert of_options(as_options(ranges), "here").ranges == ranges


def test_damaged_text_is_refused_or_means_what_it_says():
    rng, refused = random.Random(1), 0
    for _ in range(2000):
        options = as_options(random_ranges(rng))
        key = rng.choice(PROFILE_OPTIONS)
        index = rng.randrange(len(options[key]))
        typo = rng.choice(["", *" ,:xX*.-;'7\n"])
        options[key] = options[key][:index] + typo + options[key][index + rng.randint(0, 1) :]
        try:
            again = as_options(of_options(options, "here").ranges)
        except InputError:
            refused += 1
            continue
        for written, read in zip(options[key].split(","), again[key].split(","), strict=True):
            name, sizes = written.split(":")
            assert read == f"{name}:{'x'.join(str(int(size)) for size in sizes.split('x'))}"
    assert 1000 < refused < 2000
