"""The global names that a Python cell defines, and those that it takes from other cells."""

import ast
import re
import warnings
from contextlib import suppress

_LONGEST = 50_000
_FILE = "<outlined cell>"
_TIMED = re.compile(r"\A\s*%%(?:time|capture|prun)\b.*|^([ \t]*)%time ", re.MULTILINE)
_MAGIC = re.compile(r"^([ \t]*(?:\w+ *= *)?)[%!][A-Za-z].*", re.MULTILINE)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_EVALUATED_FIRST = ("generators", "iter", "value")

warnings.filterwarnings("ignore", module=_FILE)


def names(source: str) -> tuple[dict[str, bool], list[str]]:
    """Each name that it defines, with whether that is by an import; and the names that it uses."""
    defined: dict[str, bool] = {}
    used: dict[str, None] = {}

    def visit(node: ast.AST, bound: dict[str, bool], outer: tuple[dict[str, bool], ...]) -> None:
        def use(name: str) -> None:
            if not any(name in scope for scope in (bound, *outer)):
                used[name] = None

        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                bound[name] = False
            case ast.Name(id=name) | ast.AugAssign(target=ast.Name(id=name)):
                use(name)
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()) if not outer:
                # `frame["new"] = …` changes what later cells get.
                use(name)
                bound[name] = False
            case ast.alias(name=name, asname=other) if name != "*":
                bound[other or name.partition(".")[0]] = True
        if isinstance(node, _DEFINITIONS):
            bound[node.name] = False
        if isinstance(node, (*_DEFINITIONS, *_COMPREHENSIONS, ast.Lambda)):
            bound, outer = {}, (bound, *outer)
        for _, value in sorted(ast.iter_fields(node), key=lambda field: field[0] not in _EVALUATED_FIRST):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    visit(child, bound, outer)

    if len(source) <= _LONGEST:
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            visit(ast.parse(_MAGIC.sub(r"\1None", _TIMED.sub(r"\1", source)), _FILE), defined, ())
    return {name: how for name, how in defined.items() if not name.startswith("_")}, list(used)
