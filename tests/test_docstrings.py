"""Every public function documents its arguments and its result, and every class its fields."""

import dataclasses
import inspect
import re

import pytest

from tests import public_api

MODULES = [
    *public_api.MODULES,
    *(pytest.param(module, marks=pytest.mark.suites) for module in public_api.TORCH_MODULES),
]


def section(doc, title):
    """Returns the indented lines under a heading such as ``Args:``, or "" if there is none."""
    found = re.search(rf"^(?:{title}):\n((?: +.*\n?|\n)+)", doc, re.MULTILINE)
    return found[1] if found else ""


def entries(doc, title):
    return set(re.findall(r"^ {4}\*{0,2}(\w+):\s+\S", section(doc, title), re.MULTILINE))


def faults_of_function(function, doc):
    signature = inspect.signature(function)
    arguments, described = signature.parameters.keys() - {"self", "cls"}, entries(doc, "Args")
    if not doc or re.match(r"\w+:\n", doc):
        yield "has no summary"
    yield from (f"does not describe {name}" for name in sorted(arguments - described))
    if not any(x.kind is x.VAR_KEYWORD for x in signature.parameters.values()):
        yield from (f"has no argument {name}" for name in sorted(described - arguments))
    result = getattr(signature.return_annotation, "_name", signature.return_annotation)
    if result not in (None, "None", "NoReturn") and not section(doc, "Returns|Yields"):
        yield "does not describe its result"


def faults_of_class(cls):
    own = [base for base in cls.__mro__ if base.__module__.startswith("plrjax")]
    docs = [inspect.cleandoc(base.__doc__ or "") for base in own]
    described = set().union(*(entries(doc, "Attributes|Args") for doc in docs))
    if not docs[0] or docs[0].startswith(f"{cls.__name__}("):  # A dataclass makes up the latter.
        yield "has no summary"
    yield from (f"does not describe {name}" for name in fields(cls) if name not in described)

    for name in dir(cls):
        members = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        members = [getattr(member, "__func__", member) for member in members]
        if not members or (name.startswith("_") and name != "__call__"):
            continue
        function = inspect.unwrap(getattr(members[0], "fget", members[0]))
        if not inspect.isfunction(function) or not function.__module__.startswith("plrjax"):
            continue
        # An override without a docstring inherits that of its base.
        doc = inspect.cleandoc(next((x.__doc__ for x in members if x.__doc__), ""))
        if hasattr(members[0], "fget"):  # A property, which flax may have wrapped.
            yield from () if doc or name in described else [f"{name} has no summary"]
        else:
            yield from (f"{name} {fault}" for fault in faults_of_function(function, doc))


def fields(cls):
    """Returns the public fields. An option of a run has its text in its metadata instead."""
    if not dataclasses.is_dataclass(cls):
        return getattr(cls, "_fields", ())
    from_linen = ("parent", "name") if hasattr(cls, "bind") else ()
    return [
        field.name
        for field in dataclasses.fields(cls)
        if not field.name.startswith("_")
        and field.name not in from_linen
        and "private" not in str(field.type).lower()
        and not field.metadata.get("help")
    ]


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_documented_in_full(module):
    faults = []
    for name, thing in public_api.exported(module).items():
        if inspect.isclass(thing):
            faults += [f"{name}: {fault}" for fault in faults_of_class(thing)]
        elif inspect.isfunction(function := inspect.unwrap(thing)):
            found = faults_of_function(function, inspect.getdoc(thing) or "")
            faults += [f"{name}: {fault}" for fault in found]
    assert not faults, "\n".join(faults)


def test_an_incomplete_docstring_is_found():
    def scale(values, factor) -> float:
        """Scales the values by the factor.

        Args:
            values: [N] numbers.
            rate: An argument that has been renamed.
        """

    assert list(faults_of_function(scale, inspect.getdoc(scale))) == [
        "does not describe factor",
        "has no argument rate",
        "does not describe its result",
    ]
