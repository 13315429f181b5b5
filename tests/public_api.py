"""The public names and signatures: `python -m tests.public_api > tests/public_api.txt`."""

import ast
import copy
import dataclasses
import functools
import importlib
import inspect
import textwrap
from typing import NamedTuple

MODULES = (
    *("plrjax", "plrjax.envs", "plrjax.envs.maze", "plrjax.agents", "plrjax.training"),
    *("plrjax.runs", "plrjax.host", "plrjax.host.gymnasium"),
)
TORCH_MODULES = "plrjax.host.torch", "plrjax.host.trl", "plrjax.host.sb3"
_SPECIAL = ("__call__", "__getitem__", "__len__")


class Entry(NamedTuple):
    """A public name. `call` is its parameters, and `doc` whether it adds to what it overrides."""

    name: str
    call: str = ""
    doc: str = ""
    bases: tuple[str, ...] = ()
    members: tuple["Entry", ...] = ()


@functools.cache
def exported(module):
    """Returns a module's public classes, functions and type aliases, by name."""
    module = importlib.import_module(module)
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in found.items() if not inspect.ismodule(thing)}


def entries(module):
    for name, thing in sorted(exported(module).items(), key=lambda item: item[0].lower()):
        if inspect.isclass(thing):
            yield _class(thing)
        elif inspect.isfunction(thing):
            yield _function(_syntax(inspect.unwrap(thing)))
        else:
            yield Entry(name)  # A type alias.


def _is_public(cls):
    modules = TORCH_MODULES if cls.__module__.startswith(TORCH_MODULES) else MODULES
    return any(cls is thing for module in modules for thing in exported(module).values())


def _class(cls):
    """What it inherits is listed too, unless a public base has it."""
    lineage = [base for base in cls.__mro__ if base.__module__.startswith("plrjax")]
    bases = [base for base in lineage[1:] if _is_public(base)]
    own = [each for each in lineage if not any(each in base.__mro__ for base in bases)]
    members = {member.name: member for each in reversed(own) for member in _members(each)}
    inherited = {name for base in bases for name in dir(base)}
    shown = [x for x in members.values() if x.doc or x.name not in inherited]
    nearest = tuple(base.__name__ for base in bases[:1])
    return Entry(cls.__name__, _constructor(cls), "", nearest, tuple(shown))


def _members(cls):
    fields = getattr(cls, "__dataclass_fields__", {})
    for node in _syntax(cls).body:
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            name, kind = node.target.id, ast.unparse(node.annotation)
            about = fields[name].metadata.get("help", "") if name in fields else ""
            if not kind.startswith(("Private", "ClassVar")):
                yield Entry(name, doc=about)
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
    return Entry(node.name, call, doc)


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


def signatures(modules):
    lines = []
    for module in modules:
        for entry in entries(module):
            base = "".join(f" < {name}" for name in entry.bases)
            lines.append(f"{module}.{entry.name}{entry.call}{base}")
            lines += [f"{module}.{entry.name}.{x.name}{x.call}" for x in entry.members]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(signatures(MODULES + TORCH_MODULES), end="")
