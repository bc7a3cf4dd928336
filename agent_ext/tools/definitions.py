"""The definitions in a source file, as names and signatures that hold no value."""

import ast
import json
import re
from typing import NamedTuple

_C_LIKE = r"""/\*.*?(?:\*/|\Z)|//[^\n]*|\"\"\".*?(?:\"\"\"|\Z)|`[^`]*`?|"(?:[^"\\]|\\.)*+"?"""
_CHARACTER = r"""|'(?:[^'\\\n]|\\.)'"""
_SINGLE = r"""|'(?:[^'\\\n]|\\.)*+'?"""
_DOCUMENT = r"""<<[-~<]?['"]?([A-Z_]+)\b.*?(?:\n[ \t]*\1\b|\Z)|"""
_SCRIPT = _DOCUMENT + r"""#=.*?=#|#[^\n]*|\"\"\".*?(?:\"\"\"|\Z)|"(?:[^"\\]|\\.)*+"?"""
_MODIFIERS = (
    r"(?:(?:export|default|declare|abstract|async|public|private|protected|internal|static|final|sealed"
    r"|open|data|case|override|suspend|partial|mutable|unsafe|typedef|pub(?:\(\w+\))?) +)*+"
)
_KEYWORD = (
    rf"{_MODIFIERS}(?P<kind>class|interface|struct|enum|trait|type|module|object|record|protocol|macro"
    r"|function\*?|func|fn|fun|def) +(?:\([^()\n]*\) *|self\.)?"
    r"(?P<name>[A-Za-z_$][\w$]*+!?)(?! *[*&]| \w+[;,)])"
)
_NOT_CONTROL = r"(?!(?:if|for|while|switch|catch|return|else|new|do|throw|await|function|using)\b)"
_ARROW = r"(?:export +)?const +(?P<name>[\w$]+) *= *(?:async *)?(?=\([^()]{0,500}\)[^=\n]{0,100}=>)"
_TYPED = (
    rf"{_NOT_CONTROL}(?:[\w:<>\[\],*&]++ ++){{0,6}}[*&]*+(?P<name>[\w:~]++)"
    r"(?=\([^;(){}]{0,500}\)[^;(){}=]{0,100}\{)"
)


class Language(NamedTuple):
    text: re.Pattern[str]
    """Comments and strings."""
    definitions: list[re.Pattern[str]]


def _language(text: str, *definitions: str) -> Language:
    return Language(
        re.compile(text, re.S), [re.compile(rf"\n(?P<indent>[ \t]{{0,4}}){d}") for d in definitions]
    )


_PYTHON = re.compile(r"\n(?P<indent>[ \t]{0,4})(?:async +)?(?P<kind>def|class) +(?P<name>\w+)")
_LANGUAGES = {
    suffix: language
    for suffixes, language in (
        (".js .jsx .mjs .cjs .ts .tsx .php", _language(_C_LIKE + _SINGLE, _KEYWORD, _ARROW, _TYPED)),
        (".c .h .cc .cpp .hpp .cu .java .cs", _language(_C_LIKE + _CHARACTER, _KEYWORD, _TYPED)),
        (".go .rs .kt .scala .swift", _language(_C_LIKE + _CHARACTER, _KEYWORD)),
        (".jl", _language(_SCRIPT + _CHARACTER, _KEYWORD)),
        (".rb .sh .bash", _language(_SCRIPT + "|'[^']*'", _KEYWORD, r"(?P<name>[\w-]+)(?=\(\) *\{)")),
        (".r", _language(_SCRIPT + "|'[^']*'", r"(?P<name>[\w.]+) *(?:<-|=) *(?P<kind>function) *")),
        (
            ".sql",
            _language(
                r"--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'",
                r"(?i:create +(?:or +replace +)?(?P<kind>table|view|function) +(?:if +not +exists +)?)"
                r"(?P<name>[\w.]++)(?P<bare>)",
            ),
        ),
    )
    for suffix in suffixes.split()
}
SUFFIXES = frozenset({".py", ".pyi", ".ipynb", *_LANGUAGES})


class Definition(NamedTuple):
    name: str
    nested: bool
    signature: str


def code_of(suffix: str, text: str) -> str:
    """A notebook's code cells, without magics; or any other file's text."""
    if suffix != ".ipynb":
        return text
    try:
        cells = ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", "\n".join(c for c in cells if not c.startswith("%%")))


def names(suffix: str, code: str) -> set[str]:
    """What the file seems to define at its top level. Quick, and only for ranking."""
    patterns = _LANGUAGES[suffix].definitions[:2] if suffix in _LANGUAGES else [_PYTHON]
    return {m["name"] for pattern in patterns for m in pattern.finditer("\n" + code) if not m["indent"]}


def definitions(suffix: str, code: str) -> list[Definition]:
    if suffix not in _LANGUAGES:
        return _python(code)
    language = _LANGUAGES[suffix]
    code = "\n" + language.text.sub('""', code)
    found = {m.start(): m for pattern in reversed(language.definitions) for m in pattern.finditer(code)}
    return [_definition(code, found[at]) for at in sorted(found)]


def _definition(code: str, match: re.Match[str]) -> Definition:
    groups = match.groupdict()
    following = code[match.end() : match.end() + 1000]
    if groups.get("kind") == "def":
        following = following.replace(":", "=")  # In Ruby a colon begins a default.
    parameters = "" if "bare" in groups else _parameters(following)
    signature = f"{groups.get('kind', '')} {match['name']}{parameters}".strip()
    return Definition(match["name"], bool(match["indent"]), signature)


def _parameters(text: str) -> str:
    """The names and plain types between the parentheses with which `text` begins."""
    if not (opening := re.match(r"(?:<[^()\n]*>)? ?\(", text)):
        return ""
    parts, depth, in_default = [""], 0, False
    for token in re.findall(r"\w+|\s+|.", text[opening.end() :]):
        depth += (token in "([{") - (token in ")]}")
        if depth < 0:
            return f"({', '.join(filter(None, (' '.join(part.split()).rstrip(':') for part in parts)))})"
        if not depth and token == ",":
            parts.append("")
            in_default = False
        elif token in '=/"' or token[0].isdigit():
            in_default = True
        elif not (depth or in_default or token in ")]}"):
            parts[-1] += token
    return "(…)"


def _python(code: str) -> list[Definition]:
    try:
        return _members(ast.parse(code).body, nested=False)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # Half written, or for a newer Python.
        code = "\n" + re.sub(r"(?s)'''.*?(?:'''|\Z)|" + _SCRIPT + _SINGLE, '""', code)
        return [_definition(code, match) for match in _PYTHON.finditer(code)]


def _members(body: list[ast.stmt], nested: bool) -> list[Definition]:
    found = []
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found.append(Definition(node.name, nested, _signature(node)))
        elif isinstance(node, ast.ClassDef):
            bases = f"({', '.join(map(_type, node.bases))})" if node.bases else ""
            found.append(Definition(node.name, nested, f"class {node.name}{bases}"))
            found += [] if nested else _members(node.body, nested=True)
        elif isinstance(node, ast.If | ast.Try):
            found += _members(node.body, nested)
    return found


def _signature(node: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    def typed(argument: ast.arg) -> str:
        return argument.arg + (f": {_type(argument.annotation)}" if argument.annotation else "")

    given = node.args
    parts = [typed(argument) for argument in (*given.posonlyargs, *given.args)]
    parts += [f"*{typed(given.vararg)}"] if given.vararg else ["*"] * bool(given.kwonlyargs)
    parts += [*map(typed, given.kwonlyargs), *([f"**{typed(given.kwarg)}"] if given.kwarg else [])]
    keyword = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    returns = f" -> {_type(node.returns)}" if node.returns else ""
    return f"{keyword} {node.name}({', '.join(parts)}){returns}"


def _type(node: ast.expr) -> str:
    """Names only: `Literal[...]` and `Field(...)` can hold values too."""
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name):
            return f"{_type(owner)}.{name}"
        case ast.Subscript(generic, ast.Tuple(items)):
            return f"{_type(generic)}[{', '.join(map(_type, items))}]"
        case ast.Subscript(generic, item):
            return f"{_type(generic)}[{_type(item)}]"
        case ast.BinOp(left, ast.BitOr(), right):
            return f"{_type(left)} | {_type(right)}"
        case ast.Constant(None):
            return "None"
    return "…"
