"""Seeded properties of the parsers, apart from those of shape logs and profiles."""

import contextlib
import random

from epcheck.baselines import file as baseline
from epcheck.baselines.text import BaselineText
from epcheck.config.case_settings import read_case_settings
from epcheck.config.file import load_config
from epcheck.config.targets import catalogue
from epcheck.errors import InputError
from epcheck.inputs.given import parse_inputs
from epcheck.model.dims import parse_dims
from epcheck.model.expressions import parse_expressions
from epcheck.target_names import usual_spelling

PIECES = [*"\"'\\#[]{}=,.;:*-~ \t\n\0é模\u2028019", "..", "[[known]]", "trt", "ep", "true", "nan"]
CONFIG = """
[targets.acme]
library = "a.so"
python = "v/python"
options = { a = 1 }
supports = ["Relu"]
build_log = "built"
[targets.both]
stack = ["acme", "cpu"]
[cases."m*"]
dims = { N = [1, 2] }
max_memcpy = { cuda = 1 }
min_shapes = "x:1x2"
opt_shapes = "x:1x2"
max_shapes = "x:4x2"
tolerance = { rtol = 0.1, reason = "r" }
"""
BASELINE = """
[[known]]
case = ["a*"]
check = "parity"
kind = "crash"
reason = "r"
versions = { onnx = ">=1.2,<2" }
"""


def any_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(1, 6)))


def damaged(text, count):
    """Yields copies of the text, each with a few characters replaced, added or removed."""
    rng = random.Random(0)
    for _ in range(count):
        index = rng.randrange(len(text))
        yield text[:index] + rng.choice(["", *PIECES]) + text[index + rng.randrange(3) :]


def count_refusals(path, text, count, read):
    """Counts the damaged copies that `read` refuses, which must be by naming the file."""
    complaints = []
    for each in damaged(text, count):
        path.write_bytes(each.encode())
        try:
            read()
        except InputError as error:
            complaints.append(str(error))
    assert all(complaint.startswith(str(path)) for complaint in complaints)
    return len(complaints)


def test_damaged_configuration_is_read_or_refused(tmp_path):
    def read():
        config = load_config(None, tmp_path)
        read_case_settings(config, catalogue(config))

    assert 0 < count_refusals(tmp_path / "epcheck.toml", CONFIG, 200, read) < 200


def test_damaged_baseline_is_read_or_refused(tmp_path):
    path = tmp_path / "known.toml"
    assert (
        0
        < count_refusals(path, BASELINE, 400, lambda: (baseline.read(path), BaselineText(path)))
        < 400
    )


def test_any_name_and_reason_survive_a_baselines_update(tmp_path):
    rng, path = random.Random(0), tmp_path / "known.toml"
    for _ in range(60):
        path.unlink(missing_ok=True)
        cases, reason = [any_text(rng) for _ in range(3)], f"a{any_text(rng)}z"
        text = BaselineText(path)
        text.add("known", {"case": cases[:2], "check": "parity", "kind": "crash", "reason": reason})
        text.write()
        text = BaselineText(path)
        text.named("known")[0].set("case", cases)
        text.write()
        (entry,) = baseline.read(path).known
        assert (entry.case, entry.reason) == (cases, reason)


def test_dims_are_read_as_written():
    rng = random.Random(0)
    for _ in range(200):
        name = f"a{any_text(rng)}z"
        sizes = tuple(rng.randrange(10**9) for _ in range(rng.randrange(1, 5)))
        assert parse_dims([f" {name} = {' , '.join(map(str, sizes))}"]) == {name: sizes}


def test_expressions_give_what_arithmetic_gives():
    rng, sizes = random.Random(0), {"a": 7, "past_b": 30}

    def draw(depth):
        if not depth:
            leaf = rng.choice([*sizes, 2, 5])
            return str(leaf), sizes.get(leaf, leaf)
        (left, x), (right, y) = draw(rng.randrange(depth)), draw(rng.randrange(depth))
        values = {"+": x + y, "-": x - y, "*": x * y} | ({"/": x // y, "//": x // y} if y else {})
        sign = rng.choice(list(values))
        return f"({left} {sign}{right})", values[sign]

    for _ in range(300):
        text, value = draw(3)
        assert parse_expressions([*sizes, text])[text].value(sizes) == value


def test_a_damaged_expression_is_a_name_or_uses_only_what_it_names():
    for text in damaged("(a + 12) * b - c", 500):
        for expression in parse_expressions([text]).values():
            assert isinstance(expression.value(dict.fromkeys(expression.names, 3)), int)


def test_damaged_input_option_is_read_or_refused():
    read = 0
    for text in (*damaged("x=-1.5..20", 200), *damaged("ids=1,2,3", 200)):
        with contextlib.suppress(InputError):
            read += len(parse_inputs([text]))
    assert 0 < read < 400


def test_a_usual_spelling_is_its_own():
    rng = random.Random(0)
    for _ in range(500):
        usual = usual_spelling(any_text(rng))
        assert usual_spelling(usual) == usual_spelling(usual.upper()) == usual
