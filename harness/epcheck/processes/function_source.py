"""Cuts a function out of its module, so that a worker can run it without importing pytest."""

import ast
import functools
import inspect
import symtable
import tokenize
from collections.abc import Callable, Iterator

from epcheck.records.messages import FunctionSource


@functools.lru_cache(16)  # a race asks once for each attempt
def excerpt_of(function: Callable[..., object]) -> FunctionSource:
    """The source of a function, with the imports, constants and helpers that it uses.

    All other lines of the file are left blank, so that tracebacks keep their line numbers.
    """
    function = inspect.unwrap(function)
    name = getattr(function, "__qualname__", "")
    path = inspect.getsourcefile(function) if inspect.isfunction(function) else None
    if path is None or not name.isidentifier():
        raise TypeError(f"a worker can only run a function defined at module level, not {function}")
    with tokenize.open(path) as file:
        lines = file.readlines()
    kept = ["\n"] * len(lines)
    for statement in _needed_statements(ast.parse("".join(lines)).body, name):
        decorators = getattr(statement, "decorator_list", [])
        first = min(node.lineno for node in [statement, *decorators])
        span = slice(first - 1, statement.end_lineno)
        kept[span] = lines[span]
    return FunctionSource(path, "".join(kept), name)


def _needed_statements(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    """The top-level statements that define `name`, and those that they depend on in turn."""
    chosen: list[ast.stmt] = [
        node
        for node in statements
        if isinstance(node, ast.ImportFrom) and node.module == "__future__"
    ]
    defined = [(node, set(_defined_names(node))) for node in statements]
    pending, visited = {name, "*"}, set[str]()  # a star import may define any name
    while pending:
        visited |= pending
        added = [node for node, names in defined if node not in chosen and pending & names]
        chosen += added
        pending = {used for node in added for used in _used_globals(node)} - visited
    return chosen


def _defined_names(node: ast.AST) -> Iterator[str]:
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
                yield from _defined_names(child)


def _used_globals(statement: ast.stmt) -> Iterator[str]:
    """The global names that a statement refers to, in any of its scopes."""
    tables = [symtable.symtable(ast.unparse(statement), "<excerpt>", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
