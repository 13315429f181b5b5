"""Teaches Markdown and mkdocstrings this project's conventions."""

import copy
import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import griffe
import markdown

from plrjax._core import docstrings

EXAMPLES = Path(__file__).parents[1] / "examples"
SPECIAL = ("__init__", "__call__", "__getitem__", "__len__")


class Examples(markdown.Extension, markdown.preprocessors.Preprocessor):
    """Puts the examples' code on their page, so that a link to one also works in the site."""

    def extendMarkdown(self, md):
        md.preprocessors.register(self, "examples", 100)

    def run(self, lines):
        sources = "".join(
            f"## {path.name} {{#{path.stem}}}\n\n```python\n{path.read_text('utf-8')}```\n\n"
            for path in sorted(EXAMPLES.glob("*.py"))
        )
        text = re.sub(r"\.\./examples/(\w+)\.py\)", r"start/examples.md#\1)", "\n".join(lines))
        return text.replace("<!-- The site shows their code here. -->", sources).split("\n")


class Conventions(griffe.Extension):
    """Shows what the source does not: for one, that configs are dataclasses by inheritance."""

    def on_instance(self, *, obj, **context):
        if obj.docstring:
            text = re.sub(
                r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value, flags=re.M
            )
            obj.docstring.value = text.replace("::\n", ":\n")

    def on_class_members(self, *, cls, **context):
        for name, member in list(cls.members.items()):
            is_private = str(getattr(member, "annotation", "")).startswith(("Private", "ClassVar"))
            if is_private or (name.startswith("__") and name not in SPECIAL):
                del cls.members[name]
        if cls.name.startswith("_") or not cls.parent.is_module:
            return
        if cls.path.startswith("plrjax.host."):  # Importing these would load PyTorch.
            return
        made = getattr(importlib.import_module(cls.module.path), cls.name)
        if dataclasses.is_dataclass(made):
            _describe_options(cls, made)
            if cls.docstring:
                _describe_inherited_fields(cls, made)
            if "__init__" not in cls.members:
                _add_constructor(cls, made)

    def on_package(self, *, pkg, **context):
        """Shows in each class the methods that it inherits from a base with no page of its own."""
        pkg.docstring = None  # It would head every topic's page.
        shown = {x.path: x for x in _exported(pkg) if x.is_class}
        for cls in shown.values():
            elsewhere = {
                x.path for base in cls.mro() if base.path in shown for x in [base, *base.mro()]
            }
            for name, member in cls.inherited_members.items():
                source = member.final_target
                if source.is_function and name[0] != "_" and source.parent.path not in elsewhere:
                    cls.set_member(name, copy.copy(source))


def _exported(module):
    yield from (module[name].final_target for name in module.exports or () if module[name].is_alias)
    for inner in module.modules.values():
        if not inner.is_alias:
            yield from _exported(inner)


def _describe_options(cls, made):
    """Shows each field that has a line of ``--help``, even one that is not in the source."""
    for i, field in enumerate(dataclasses.fields(made)):
        if "help" in field.metadata:
            kind = (
                field.type if isinstance(field.type, str) else inspect.formatannotation(field.type)
            )
            text = griffe.Docstring(field.metadata["help"])
            member = griffe.Attribute(
                field.name, annotation=kind, docstring=text, lineno=cls.lineno + i
            )
            cls.set_member(field.name, member)


def _describe_inherited_fields(cls, made):
    """Adds to a class's ``Attributes:`` the entries that only its base classes have."""
    text, entries = cls.docstring.value, docstrings.attributes(made)
    added = "".join(
        f"\n    {x.name}: {entries[x.name]}"
        for x in dataclasses.fields(made)
        if x.name in entries and "help" not in x.metadata and "private" not in str(x.type).lower()
        if not re.search(rf"^    {x.name}:", text, flags=re.M)
    )
    if not added:
        return
    if own := re.search(r"^Attributes:(\n+ .*)+", text, flags=re.M):
        text = text[: own.end()] + added + text[own.end() :]
    else:
        before, heading, references = text.partition("\n\nReferences:")
        text = f"{before}\n\nAttributes:{added}{heading}{references}"
    cls.docstring.value = text


def _add_constructor(cls, made):
    """Shows a dataclass's signature, in place of the fields that have nothing more to say."""
    if cls.name.endswith("State") or inspect.isabstract(made):  # Only the library makes these.
        return
    hidden = ("parent", "name") if hasattr(made, "bind") else ()  # A linen module's.
    parameters = [
        griffe.Parameter(
            x.name, kind=griffe.ParameterKind[x.kind.name.lower()], default=_default(x)
        )
        for x in inspect.signature(made.__init__).parameters.values()
        if x.name not in hidden
    ]
    cls.set_member(
        "__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
    )
    for name in {field.name for field in dataclasses.fields(made)} & cls.members.keys():
        if not cls.members[name].docstring and "Array" not in str(cls.members[name].annotation):
            del cls.members[name]


def _default(parameter):
    value = parameter.default
    if value is parameter.empty:
        return None
    is_plain = isinstance(value, bool | int | float | str | tuple | None)
    return repr(value) if is_plain else "..."
