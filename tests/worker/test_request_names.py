"""Every function that the source asks a worker to call exists.

A request names its function in a string, which a rename would miss. The source is only parsed,
because importing the worker's modules would import onnxruntime.
"""

import ast
from pathlib import Path

import pytest

import epcheck

PACKAGE = Path(epcheck.__file__).parent


def calls_of(tree, name):
    """The calls in `tree` of a function or method with this name."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Call):
            continue
        if name in (getattr(node.func, "id", None), getattr(node.func, "attr", None)):
            yield node


def possible_strings(tree, expression):
    """The values of an expression that is a literal, a parameter, or a prefix and a parameter."""
    match expression:
        case ast.Constant(str(text)):
            return [text]
        case ast.JoinedStr([ast.Constant(prefix), ast.FormattedValue(value)]):
            return [prefix + text for text in possible_strings(tree, value)]
        case ast.Name():
            texts = []
            for argument in arguments_for(tree, expression):
                texts += possible_strings(tree, argument)
            if texts:
                return texts
    pytest.fail(f"can't tell which function `{ast.unparse(expression)}` names")


def arguments_for(tree, parameter):
    """What the callers in the same module pass for a use of a function's parameter."""
    for function in ast.walk(tree):
        if not isinstance(function, ast.FunctionDef) or parameter not in ast.walk(function):
            continue
        names = [argument.arg for argument in function.args.args if argument.arg != "self"]
        if parameter.id in names:
            for call in calls_of(tree, function.name):
                passed = dict(zip(names, call.args, strict=False))
                passed |= {keyword.arg: keyword.value for keyword in call.keywords}
                yield passed[parameter.id]


def requested_functions(source):
    """The functions that a module requests, each as `module.function` below epcheck."""
    tree, names = ast.parse(source), set()
    for call in calls_of(tree, "request"):
        if isinstance(call.func, ast.Name):
            names.update(possible_strings(tree, call.args[0]))
    for call in calls_of(tree, "Request"):
        match call.args:
            case [ast.Constant(module), function, *_] if module.startswith("epcheck."):
                prefix = module.removeprefix("epcheck.")
                names.update(f"{prefix}.{name}" for name in possible_strings(tree, function))
    return names


def exists(name):
    """True if `module.function` is defined at the top level of that module of epcheck."""
    *module, function = name.split(".")
    base = PACKAGE.joinpath(*module)
    path = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
    if not path.is_file():
        return False
    body = ast.parse(path.read_bytes()).body
    return any(isinstance(node, ast.FunctionDef) and node.name == function for node in body)


def test_every_requested_function_exists():
    names = set()
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "request(" in source.lower():
            names |= requested_functions(source)

    # One of each kind: a literal, a `Request`, and a name that a helper gives a prefix.
    assert {"worker.sessions.load", "worker.prepare.describe", "worker.graphs.offer"} <= names
    assert sorted(name for name in names if not exists(name)) == []


def test_wrong_names_behind_a_prefix_are_noticed():
    source = """
def ask(phase, function):
    return request(f"worker.{function}")

ask("run", "sessions.run")
ask("run", "sessions.walk")
ask("run", function="nowhere.run")
"""
    missing = {name for name in requested_functions(source) if not exists(name)}

    assert missing == {"worker.sessions.walk", "worker.nowhere.run"}
