"""The cases of QOrderedMatMul, which has no recipe because its scales must be constants."""

from epcheck.suites.builder.choices import NodeChoices
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.recipes.contrib.operands import weight, weight_codes, weight_scales
from epcheck.suites.builder.recipes.contrib.weight_formats import BY_COLUMN, BY_ROW, int8_codes
from epcheck.suites.edge.corners.registry import corner

_OP = "com.microsoft.QOrderedMatMul"


@corner("plain", _OP)
@corner("bias", _OP, overrides={"bias": (True,)})
@corner("addend", _OP, overrides={"addend": (True,)})
@corner("per_column", _OP, overrides={"per column": (True,)})
def ordered_matmul(d: NodeChoices) -> Call:
    """Codes by row, and weights by column."""
    (rows, inner, columns), batch = d.picks("extent", 3, (32, 16, 64)), d.pick("batch", (2, 1))
    has_addend = d.pick("addend", (False,))
    return Call(
        int8_codes((batch, rows, inner)),
        0.013,
        weight_codes((inner, columns), "int8"),
        weight_scales((columns,) if d.pick("per column", (False,)) else (), 0.003, "float32"),
        0.041,
        bias=weight((columns,), dtype="float32") if d.pick("bias", (False,)) else None,
        C=int8_codes((batch, rows, columns)) if has_addend else None,
        scale_C=0.017 if has_addend else None,
        order_A=BY_ROW,
        order_B=BY_COLUMN,
        order_Y=BY_ROW,
    )
