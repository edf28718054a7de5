"""Cut a function out of its module, so that it can run where pytest isn't installed."""

import ast
import functools
import inspect
import symtable
import tokenize
from collections.abc import Callable, Iterator

from epcheck.records.messages import FunctionSource


@functools.lru_cache(16)  # a race asks once for each attempt
def excerpt_of(function: Callable[..., object]) -> FunctionSource:
    """The function with the imports, constants and helpers that it uses, at their own lines."""
    function = inspect.unwrap(function)
    name = getattr(function, "__qualname__", "")
    path = inspect.getsourcefile(function) if inspect.isfunction(function) else None
    if path is None or not name.isidentifier():
        raise TypeError(f"a worker can only run a function defined at module level, not {function}")
    with tokenize.open(path) as file:
        lines = file.readlines()
    kept = ["\n"] * len(lines)
    for statement in _needed(ast.parse("".join(lines)).body, name):
        decorators = getattr(statement, "decorator_list", [])
        span = slice(min(n.lineno for n in [statement, *decorators]) - 1, statement.end_lineno)
        kept[span] = lines[span]
    return FunctionSource(path, "".join(kept), name)


def _needed(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    chosen: list[ast.stmt] = [
        s for s in statements if isinstance(s, ast.ImportFrom) and s.module == "__future__"
    ]
    defined = [(statement, set(_defines(statement))) for statement in statements]
    pending, seen = {name, "*"}, set[str]()
    while pending:
        seen |= pending
        found = [s for s, names in defined if s not in chosen and pending & names]
        chosen += found
        pending = {used for statement in found for used in _uses(statement)} - seen
    return chosen


def _defines(node: ast.AST) -> Iterator[str]:
    """The module-level names that a statement binds or changes in place."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.Name(ctx=ast.Store()):
            yield node.id
        case (
            ast.Subscript(value=owner, ctx=ast.Store())
            | ast.Attribute(value=owner, ctx=ast.Store())
            | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
        ):
            while isinstance(owner, ast.Attribute | ast.Subscript):
                owner = owner.value
            if isinstance(owner, ast.Name):
                yield owner.id
        case ast.comprehension() | ast.Lambda():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _defines(child)


def _uses(statement: ast.stmt) -> Iterator[str]:
    tables = [symtable.symtable(ast.unparse(statement), "<excerpt>", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        yield from (s.get_name() for s in table.get_symbols() if s.is_global())
