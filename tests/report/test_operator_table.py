"""The terminal's table of operator by type."""

from epcheck.report import operator_table

TYPES = ("float", "float16", "bfloat16", "double", "int32", "int64", "int8", "uint8", "bool")


def text_of(by_type):
    lines = operator_table.lines("acme", {"by_type": by_type, "untested_operators": ["Scan"]})
    return ["".join(text for text, _ in line).rstrip() for line in lines]


def test_it_has_only_what_the_provider_takes():
    by_type = {
        "Abs": {"float": "wrong", "float16": "right", "int8": "declined"},
        "Neg": {"float": "right", "float16": "untested"},
        "Pad": {"float": "declined", "int8": "untested"},
        "Tile": {"float": "untested"},
    }
    head, *rows, _legend, others = text_of(by_type)
    assert head == "acme takes 2 operators, and gets 1 wrong"
    assert rows == ["operator  f32    f16  other", "Neg       ok     ?", "Abs       WRONG  ok   -"]
    assert others == "Of the others, it declines 1, and 2 went untested: Scan, Tile."


def test_it_fits_80_columns_and_hides_no_wrong_type():
    row = dict.fromkeys(TYPES, "wrong") | {"float8e4m3fn": "wrong", "int16": "right"}
    lines = text_of({"com.microsoft.SkipSimplifiedLayerNormalization": row})
    assert max(map(len, lines)) <= 80
    assert lines[1].endswith("other")
    assert lines[2].endswith("WRONG")
