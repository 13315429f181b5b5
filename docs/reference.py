"""Writes the API reference from the docstrings: `python docs/reference.py`.

With `--signatures`, it prints the public names and signatures, which tests/public_api.txt pins.
"""

import ast
import copy
import dataclasses
import functools
import importlib
import inspect
import itertools
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

MODULES = (
    *("plrjax", "plrjax.envs", "plrjax.envs.maze", "plrjax.agents", "plrjax.training"),
    *("plrjax.runs", "plrjax.host", "plrjax.host.gymnasium", "plrjax.host.torch"),
    *("plrjax.host.trl", "plrjax.host.sb3"),
)
FOLDER = Path(__file__).with_name("api")
_SPECIAL = ("__call__", "__getitem__", "__len__")
_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Raises|References):\n((?:    .*\n?)+)", re.MULTILINE
)


class Entry(NamedTuple):
    """A public name. `call` is its parameters, and `kind` its annotation or what it returns."""

    name: str
    call: str = ""
    kind: str = ""
    doc: str = ""
    bases: tuple[str, ...] = ()
    members: tuple["Entry", ...] = ()


@functools.cache
def _exported():
    found = {}
    for module in map(importlib.import_module, MODULES):
        names = {name: getattr(module, name) for name in module.__all__}
        found[module.__name__] = {k: x for k, x in names.items() if not inspect.ismodule(x)}
    return found


def entries(module):
    for name, thing in sorted(_exported()[module].items(), key=lambda item: item[0].lower()):
        if inspect.isclass(thing):
            yield _class(thing)
        elif inspect.isfunction(thing):
            yield _function(_syntax(inspect.unwrap(thing)))
        else:
            yield _alias(name)


def _is_public(cls):
    return any(cls is thing for names in _exported().values() for thing in names.values())


def _class(cls):
    """What it inherits is listed too, unless a public base has it."""
    lineage = [base for base in cls.__mro__ if base.__module__.startswith("plrjax")]
    bases = [base for base in lineage[1:] if _is_public(base)]
    own = [each for each in lineage if not any(each in base.__mro__ for base in bases)]
    members = {member.name: member for each in reversed(own) for member in _members(each)}
    inherited = {name for base in bases for name in dir(base)}
    shown = [x for x in members.values() if x.doc or x.name not in inherited]
    doc = ast.get_docstring(_syntax(cls)) or ""
    nearest = tuple(base.__name__ for base in bases[:1])
    return Entry(cls.__name__, _constructor(cls), "", doc, nearest, tuple(shown))


def _members(cls):
    fields = getattr(cls, "__dataclass_fields__", {})
    for node in _syntax(cls).body:
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            name, kind = node.target.id, ast.unparse(node.annotation)
            about = fields[name].metadata.get("help", "") if name in fields else ""
            if not kind.startswith(("Private", "ClassVar")):
                yield Entry(name, kind=kind, doc=about)
        if isinstance(node, ast.FunctionDef) and (node.name[0] != "_" or node.name in _SPECIAL):
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            if "setter" not in decorators:
                entry = _function(node)
                yield entry._replace(call="") if "property" in decorators else entry


def _constructor(cls):
    """Left out for what the library makes and users only read: states and results."""
    is_result = any("Private" in x for base in cls.__mro__ for x in _annotations(base))
    if is_result or inspect.isabstract(cls) or getattr(cls, "_is_protocol", False):
        return ""
    if cls.__name__.endswith("State") or cls.__init__ is ValueError.__init__:
        return ""
    if getattr(cls.__init__, "__module__", "").startswith("stable_baselines3"):
        return "(...)"  # Those arguments are not ours to promise.
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    if issubclass(cls, tuple):
        parameters = inspect.signature(cls).parameters.values()
    if hasattr(cls, "apply") and hasattr(cls, "bind"):  # A linen module.
        parameters = [each for each in parameters if each.name not in ("parent", "name")]
    factories = {
        field.name: field.default_factory()
        for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ())
        if callable(field.default_factory)
    }
    parameters = [each for each in parameters if not each.name.startswith("_")]
    return _call([x.replace(default=factories.get(x.name, x.default)) for x in parameters])


def _annotations(cls):
    body = _syntax(cls).body if cls.__module__.startswith("plrjax") else ()
    return [ast.unparse(node.annotation) for node in body if isinstance(node, ast.AnnAssign)]


def _function(node):
    arguments = copy.deepcopy(node.args)
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    call, doc = f"({ast.unparse(arguments)})", ast.get_docstring(node) or ""
    return Entry(node.name, call, ast.unparse(node.returns), doc)


def _alias(name):
    """A type alias has no docstring at run time, so it is sought in the source."""
    for path in Path(sys.modules["plrjax"].__file__).parent.rglob("*.py"):
        body = ast.parse(path.read_text(encoding="utf-8")).body
        for node, after in itertools.pairwise(body):
            if isinstance(node, ast.AnnAssign) and node.target.id == name:
                doc = inspect.cleandoc(after.value.value)
                return Entry(name, kind=ast.unparse(node.value), doc=doc)
    raise LookupError(name)


def _call(parameters):
    def plain(parameter):
        default = parameter.default
        if dataclasses.is_dataclass(default) and not inspect.isclass(default):
            default = _Text(f"{type(default).__name__}()")
        elif callable(default) and default is not parameter.empty:
            default = _Text("..." if default.__name__.startswith("_") else default.__name__)
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature(list(map(plain, parameters))))


class _Text(str):
    __repr__ = str.__str__


@functools.cache
def _syntax(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signatures():
    lines = []
    for module in MODULES:
        for entry in entries(module):
            base = "".join(f" < {name}" for name in entry.bases)
            lines.append(f"{module}.{entry.name}{entry.call}{base}")
            lines += [f"{module}.{entry.name}.{x.name}{x.call}" for x in entry.members]
    return "\n".join(lines) + "\n"


def _markdown(doc):
    def section(match):
        title, body = match[1], textwrap.dedent(match[2])
        if title in ("Returns", "References"):
            return f"**{title}:** {body}"
        items = re.sub(r"^(\w+): ", r"- `\1`: ", body, flags=re.MULTILINE)
        return (f"**{title}:**\n\n" if title == "Raises" else "") + items.replace("\n    ", "\n  ")

    doc = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", doc, flags=re.MULTILINE)
    doc = re.sub(r"::\n\n((?:    .*\n)+)", r":\n\n\1", _SECTION.sub(section, doc))
    return re.sub(r"(?<!`)``(?!`)", "`", doc)


def _heading(entry):
    arrow = (" -> " if entry.call else ": ") + entry.kind if entry.kind else ""
    return f"`{entry.name}{entry.call}{arrow}`"


def _describe(entry):
    yield f"## {entry.name}"
    if entry.call or entry.kind:
        yield textwrap.fill(_heading(entry), 100, break_long_words=False, break_on_hyphens=False)
    yield from (f"A subclass of `{name}`." for name in entry.bases)
    yield _markdown(entry.doc)
    fields = [member for member in entry.members if not member.call]
    if entry.call and not any("Array," in field.kind for field in fields):
        fields = [field for field in fields if field.doc]  # The constructor shows the others.
    if fields:
        cells = ((x.name, x.kind.replace("|", r"\|"), " ".join(x.doc.split())) for x in fields)
        rows = (f"| `{name}` | `{kind}` | {_markdown(doc)} |" for name, kind, doc in cells)
        yield "\n".join(["| Attribute | Type | |", "|---|---|---|", *rows])
    methods = [member for member in entry.members if member.call]
    if plain := [f"`{method.name}{method.call}`" for method in methods if not method.doc]:
        yield f"It has {' and '.join(plain)}."
    for method in (method for method in methods if method.doc):
        yield f"### {entry.name}.{method.name}"
        yield _heading(method)
        yield _markdown(method.doc)


def pages():
    """The text of each page, by its path."""
    found = {}
    for module in MODULES:
        listed = list(entries(module))
        index = ", ".join(f"[{entry.name}](#{entry.name.lower()})" for entry in listed)
        parts = [
            f"# {module}",
            "<!-- Written by docs/reference.py. Change the docstrings, and run that. -->",
            _markdown(inspect.getdoc(sys.modules[module])),
            textwrap.fill(index, 100, break_long_words=False),
            *(part for entry in listed for part in _describe(entry)),
        ]
        found[FOLDER / f"{module}.md"] = "\n\n".join(filter(None, parts)) + "\n"
    return found


if __name__ == "__main__":
    if sys.argv[1:] == ["--signatures"]:
        print(signatures(), end="")
    else:
        for path, text in pages().items():
            path.write_text(text, encoding="utf-8")
