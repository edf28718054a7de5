"""Dimension names that are arithmetic on other names, such as `past + 1`."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from epcheck.model.types import TensorSpec

_OPERATORS: Mapping[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST = 200


@dataclass(frozen=True)
class Expression:
    tree: ast.expr
    names: tuple[str, ...]

    def value(self, sizes: Mapping[str, int]) -> int:
        return _evaluate(self.tree, sizes)


def written_dims(inputs: Iterable[TensorSpec]) -> list[str]:
    shapes = (spec.shape or () for spec in inputs)
    return list(dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str)))


def dim_names(inputs: Iterable[TensorSpec]) -> tuple[str, ...]:
    """The symbolic dimensions as written, then any name that only an expression uses."""
    written = written_dims(inputs)
    used = (name for expression in expressions(written).values() for name in expression.names)
    return tuple(dict.fromkeys([*written, *used]))


def expressions(dims: Collection[str]) -> dict[str, Expression]:
    """Those of `dims` whose size follows from others."""
    parsed = {dim: _parse(_spelled_out(dim, dims), dims) for dim in dims}
    return {dim: expression for dim, expression in parsed.items() if expression}


def _spelled_out(dim: str, dims: Collection[str]) -> str:
    # The convention of exported decoders.
    new = dim.removeprefix("total_")
    return f"past_{new} + {new}" if new != dim and {new, f"past_{new}"} <= set(dims) else dim


def _parse(dim: str, dims: Collection[str]) -> Expression | None:
    # "batch-size" is one name, unless "batch" is a dimension too.
    words = re.fullmatch(r"(\w+)([-/]\w+)+", dim)
    if len(dim) > _LONGEST or (words and words[1] not in dims):
        return None
    if not re.fullmatch(r"[A-Za-z0-9_+\-*/() ]+", dim) or re.search(r"\b\d+[A-Za-z_]", dim):
        return None
    try:
        tree = ast.parse(dim.strip(), mode="eval").body
    except SyntaxError:
        return None
    nodes = list(ast.walk(tree))
    if isinstance(tree, ast.Name) or not all(map(_is_arithmetic, nodes)):
        return None
    names = (node.id for node in nodes if isinstance(node, ast.Name))
    return Expression(tree, tuple(dict.fromkeys(names)))


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return type(node.value) is int
    return isinstance(node, ast.BinOp | ast.Name | ast.Load) or type(node) in _OPERATORS


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left, sizes), _evaluate(node.right, sizes))
    return sizes[node.id] if isinstance(node, ast.Name) else int(ast.literal_eval(node))
