"""Turns the fields of a method's class into options, with their types, defaults and help."""

import contextlib
import dataclasses
import functools
import inspect
import re
import types
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from plrjax._core import checks, docstrings
from plrjax.runs.options import dotted
from plrjax.saving import old_options

_PLAIN = (float, int, bool, str)  # A union that has several of them is read as the first.


def option(default: Any, **metadata: Any) -> Any:
    """Declares an option whose default is a dict, or that needs special treatment.

    Args:
        default: The option's default.
        metadata: ``caseless=False`` keeps the letter case of a name of the user's. ``names=KIND``
            says that the option names methods of that kind. ``field=NAME`` says which field it
            sets, if that has another name. ``by_dimension=True`` marks a table whose keys are the
            space's dimensions.
    """
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, hash=False, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


class Options:
    """The base of an options class whose fields are those of one or more configs.

    A subclass names its ``section`` and the classes that it is ``of``, and becomes a frozen
    dataclass. Its body lists only what differs: ``name = value`` changes a default, and a
    field of its own, described under ``Attributes:``, adds an option. ``without`` names the fields
    to leave out. If ``of`` is a mapping, its values say when each class's own fields apply.
    """

    _section: ClassVar[str]

    def __init_subclass__(
        cls, section: str, of: Collection[type] = (), without: Collection[str] = ()
    ) -> None:
        cls._section, kinds = section, dict[str, Any]()
        for source in of:
            others = {name for x in of if x is not source for name in _options_in(x)}
            for name, (kind, default, metadata) in _options_in(source).items():
                if name in without or name in kinds:
                    continue
                if isinstance(of, Mapping) and of[source] and name not in others:
                    metadata = metadata | {"help": f"({of[source]}) {metadata['help']}"}
                kinds[name], given = kind, vars(cls).get(name, default)
                if not isinstance(given, dataclasses.Field):
                    setattr(cls, name, option(given, **metadata))
        own = inspect.get_annotations(cls)
        cls.__annotations__ = own | kinds | own  # Its own come first in --help.
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        old = old_options.DEFAULTS.get(self._section, {})
        vars(self).update(vars(type(self)()) | old | fields)

    if TYPE_CHECKING:  # A type checker cannot see the generated fields.

        def __getattr__(self, name: str) -> Any: ...


@functools.cache
def options_of(cls: Any, section: str) -> type[Options]:
    """Returns the options class of a config class that has no entry of its own."""

    def reduce(options: Options) -> tuple[Any, ...]:  # A pickle could not find the class by name.
        return _blank_options, (cls, section), vars(options)

    summary = (inspect.getdoc(cls) or "").partition("\n")[0]
    body = {"__reduce__": reduce, "__module__": cls.__module__, "__doc__": summary}
    keywords = {"section": section, "of": [cls]}
    return types.new_class(f"{cls.__name__}Options", (Options,), keywords, lambda x: x.update(body))


def _blank_options(cls: type, section: str) -> Options:
    return options_of(cls, section)()


def changed_fields(options: Any, cls: type) -> dict[str, Any]:
    """Returns the options that set a field of a class to something other than its default."""
    given = {name: (getattr(options, name), x[1]) for name, x in _options_in(cls).items()}
    return {k: x for k, (x, usual) in given.items() if not checks.is_concrete(x) or x != usual}


def section_name(cls: type) -> str:
    """Returns a class's name in the letter case of options, such as ``task_forecast``."""
    return re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__).lower()


def field_types(cls: type) -> dict[str, Any]:
    """Returns the annotation of each field of a dataclass, as text if it cannot be evaluated."""
    with contextlib.suppress(NameError):
        return typing.get_type_hints(cls)
    return {field.name: field.type for field in dataclasses.fields(cls)}


@functools.cache
def _options_in(cls: type) -> dict[str, tuple[Any, Any, dict[str, Any]]]:
    """Returns the type, the default and the metadata of each field that a flag could set."""
    found, texts, hints = {}, docstrings.attributes(cls), field_types(cls)
    parameters = inspect.signature(cls).parameters.keys() - {"return_range"}  # The run gives that.
    for field in (x for x in dataclasses.fields(cls) if x.name in parameters):
        name, default = field.name, checks.plain(field.default)
        kind = _option_type(hints[name]) or _option_type(type(default))
        if (container := typing.get_origin(kind)) in (tuple, dict):
            given = field.default_factory() if callable(field.default_factory) else default
            default = container(given or ()) if isinstance(given, list | Mapping | None) else given
        kind = kind | None if kind and default is None else kind
        if kind and re.fullmatch(r"[a-z][a-z\d_]*", name) and _is_typeable(default, kind):
            found[name] = kind, default, {"help": texts.get(name, ""), **field.metadata}
    return found


def _is_typeable(default: Any, kind: Any) -> bool:
    """Returns whether an option of this type can hold a field's default as it is."""
    with contextlib.suppress(TypeError, ValueError):
        return not hasattr(default, "shape") and dotted.convert("", default, kind) == default
    return False


def _option_type(hint: Any) -> Any:
    """Returns the type of an option for a field with this annotation, or ``None`` if none fits."""
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    members = typing.get_args(hint) if is_union else (hint,)
    for plain in (x for x in _PLAIN if x in members):
        return plain | None if type(None) in members else plain
    for origin, parts in ((typing.get_origin(x), typing.get_args(x)) for x in members):
        if origin is typing.Literal:
            return hint if all(isinstance(x, str) for x in parts) and not is_union else None
        is_list = origin in (Sequence, list, tuple) and len({*parts} - {...}) == 1
        if is_list and (item := _option_type(parts[0])):
            return types.GenericAlias(tuple, (item, ...))
        if origin in (dict, Mapping) and parts[0] is str and (item := _option_type(parts[1])):
            return types.GenericAlias(dict, (str, item))
    return None
