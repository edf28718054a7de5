"""Logs as people save them, and the rows of a long one that are worth running."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from epcheck.checks.rebuilds.build_rules import by_ranges
from epcheck.errors import InputError
from epcheck.inputs import logged_shapes
from epcheck.inputs.shape_log import read_log
from epcheck.model.types import Model, TensorSpec

INPUTS = TensorSpec("ids", 7, ("N", "T")), TensorSpec("mask:0", 7, ("N", None))
MODEL = Model("m", Path(), "", INPUTS, (), (), ("N", "T"))
ROWS = [[4, 8], [2, 1024]]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return logged_shapes.logged_shapes_of(read_log(path), MODEL)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "N,T\n4,8\n2,1024",
        "sep=;\nShapes of N and T\n\nwhen;n;t\n1,5;4,0;8\n;;\n#N/A;2;1024\n",
        '"N", "T"\n 4 , 8 \n"2","1024"\n',
        ",N,T\n0,4.0,8.0\n,N,T\n1,2.0,1024.0\n",
        "# N T\n4 8\n2   1024\n",
        "ids\n4x8\n2X1024\n",
        'ids_shape,ms\n[4, 8],3\n"torch.Size([2, 1024])",4\n',
        "ids\tN\n(4, 8)\t4\n2*1024\t2\n",
        "ids:4x8\nids:2x1024\n",
        '// a comment\n{"N": 4, "T": 8}\n\n{"T": "1024", "N": 2.0, "ms": 1}\n',
        '[\n {"ids": [4, 8]},\n {\n  "ids": "2x1024"\n }\n]',
        '{"shapes": {"ids": [4, 8]}}\n{"inputs": [{"name": "ids", "shape": [2, 1024]}]}',
    ],
)
def test_forms_of_a_log(read, text):
    logged = read(text)
    assert (logged.names, logged.sizes.tolist()) == (("N", "T"), ROWS)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "empty"),
        ("N,T\n", "no rows"),
        ("N,T\n4,8\n4\n", "line 3: T: no value"),
        ("N,T\n4,8,9\n", "line 2: 3 cells under 2 headings"),
        ("N,N\n4,8\n", "two columns"),
        ("N\n-4\n", "line 2: N: expected a whole number"),
        ("N\n4.5\n", "whole number"),
        ("N;T\n1.000;8\n", "line 2: N: .* no separator or exponent"),
        ('N,T\n4,8\n2,"1,024"\n', "line 3: T: .* no separator or exponent"),
        ("N,T\n2,1,024\n", "line 2: 3 cells under 2 headings"),
        ("N;T\n2;1 024\n", "line 2: T: .* no separator or exponent"),
        ("N\n2.05E+03\n", "line 2: N: .* no separator or exponent"),
        ("# N T\n4.000000e+00 8.000000e+00\n", "line 2: N: .* no separator or exponent"),
        ("id;N\na;1\nb;4\nTotal;5\n", "line 4: 'Total' starts a row of totals"),
        ("N\n#N/A\n", "line 2"),
        ("ids\n4x8x2\n", r"doesn't fit the input's shape \[N, T\]"),
        ("ids\n-1x8\n", "expected a shape"),
        ("ids,mask:0\n4x8,2x8\n", "line 2: N is both 4 and 2"),
        ('{"N": 4}\n{"N": true}', "line 2: N: expected a whole number"),
        ('{"N": 4}\n\n{"N": 4', "line 3: not valid JSON"),
        ('{"N": 4}\n{"event": "start"}', "line 2: N: no value"),
        ("[4, 8]", "expected an object"),
        (b"PK\x03\x04\0\0", "not text"),
    ],
)
def test_bad_log_names_its_line(read, text, why):
    with pytest.raises(InputError, match=why):
        read(text)


def test_axis_without_a_name_follows_the_log(read):
    steps = logged_shapes.log_steps(read("mask:0,ms\n4x7,1\n2x9,1\n2x9,1\n"), {})
    assert [step.feeds["mask:0"].shape for step in steps] == [(4, 7), (2, 9), (2, 9)]
    assert [step.commonest for step in steps] == [False, True, False]


def saved(rng, rows):
    by_input, delimiter = rng.random() < 0.5, rng.choice([",", ";", "\t", ", ", " ; ", "|"])
    spelling = rng.choice(["{}x{}", '"[{}, {}]"', "({}, {})"])
    if rng.random() < 0.3:
        lines = [json.dumps({"ids": r} if by_input else {"T": r[1], "N": r[0]}) for r in rows]
    else:
        cells = [["ids"] if by_input else ["N", "T"]]
        cells += [[spelling.format(*row)] if by_input else list(map(str, row)) for row in rows]
        lines = [delimiter.join(["größe", *row]) for row in cells]
    lines.insert(rng.randrange(len(lines) + 1), rng.choice(["", "# a note", "  "]))
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return rng.choice(["\n", "\r\n", "\r"]).join(lines).encode(encoding)


def test_any_way_of_saving_gives_the_same_rows(read):
    rng = random.Random(0)
    for _ in range(300):
        rows = [[rng.randint(0, 64), rng.randint(1, 9999)] for _ in range(rng.randint(1, 6))]
        logged = read(saved(rng, rows))
        assert logged.dims(range(len(logged.lines))) == dict(
            zip("NT", map(list, zip(*rows, strict=True)), strict=True)
        )


def test_damaged_log_is_read_or_refused_without_a_traceback(read):
    rng, refused = random.Random(1), 0
    for _ in range(600):
        data = bytearray(saved(rng, ROWS))
        for _ in range(2):
            data[rng.randrange(len(data))] = rng.choice(b'\0\n",;:[]{}x-9 \xff')
        try:
            read(bytes(data))
        except InputError:
            refused += 1
    assert refused > 100


def test_few_rows_stand_for_a_long_log(read):
    sizes = np.random.default_rng(0).integers(1, [32, 400], (20_000, 2))
    logged = read("N,T\n" + "\n".join(f"{n},{t}" for n, t in sizes.tolist()))
    replayed = sizes[logged.replayed]
    assert len(replayed) <= logged_shapes.MAX_RUNS
    assert [*replayed.min(axis=0), *replayed.max(axis=0)] == [1, 1, 31, 399]

    def builds(rows):
        seen = {"inner": [(n * t, t // 2) for n, t in rows.tolist()]}
        return sum(by_ranges([{"inner": [0, 1]}], seen, len(rows)))

    assert builds(sizes[logged.frontier(256)]) == builds(sizes) > builds(replayed)
    assert logged.frontier(10) is None
