"""Parses and evaluates dimension names that are arithmetic on others, such as `past + 1`."""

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
_MAX_EXPRESSION_LENGTH = 200


@dataclass(frozen=True)
class Expression:
    """A parsed dimension name, and the names of the dimensions that it uses."""

    tree: ast.expr
    names: tuple[str, ...]

    def value(self, sizes: Mapping[str, int]) -> int:
        """Evaluates the expression, given the size of each of its `names`."""
        return _evaluate(self.tree, sizes)


def declared_dim_names(inputs: Iterable[TensorSpec]) -> list[str]:
    """The distinct symbolic dimensions in the inputs' shapes, in order."""
    dims = [dim for spec in inputs for dim in spec.shape or ()]
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def dim_names(inputs: Iterable[TensorSpec]) -> tuple[str, ...]:
    """The inputs' symbolic dimensions, then any name that only an expression uses."""
    names = declared_dim_names(inputs)
    for expression in parse_expressions(names).values():
        names += expression.names
    return tuple(dict.fromkeys(names))


def parse_expressions(dims: Collection[str]) -> dict[str, Expression]:
    """Returns the expression of each dimension whose size follows from others."""
    parsed = {dim: _parse(_expand_total(dim, dims), dims) for dim in dims}
    return {dim: expression for dim, expression in parsed.items() if expression}


def _expand_total(dim: str, dims: Collection[str]) -> str:
    """Rewrites `total_X` as `past_X + X` if both exist, as is the convention of decoders."""
    name = dim.removeprefix("total_")
    if name != dim and name in dims and f"past_{name}" in dims:
        return f"past_{name} + {name}"
    return dim


def _parse(dim: str, dims: Collection[str]) -> Expression | None:
    """Returns None if `dim` is a plain name, or anything other than integer arithmetic."""
    # "batch-size" is one name, unless "batch" is a dimension too.
    words = re.fullmatch(r"(\w+)([-/]\w+)+", dim)
    if len(dim) > _MAX_EXPRESSION_LENGTH or (words and words[1] not in dims):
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
