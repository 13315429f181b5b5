"""The base class of configs: frozen pytrees that are checked when a user builds them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Self, TypeVar, dataclass_transform

from plrjax._core import checks, rules
from plrjax._core.nodes import field_names, register_pytree, upgraded


def static(*, default: Any = dataclasses.MISSING, kw_only: Any = dataclasses.MISSING) -> Any:
    """Declares a size or a mode: part of the pytree's structure, not one of its leaves."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"pytree_node": False})


def static_or_part(*, default: Any = dataclasses.MISSING) -> Any:
    """Declares a field that is a child if its value is a ``Config``, and is static otherwise."""
    return dataclasses.field(default=default, metadata={"pytree_node": False, "child_if": Config})


@dataclass_transform(
    frozen_default=True, field_specifiers=(static, static_or_part, dataclasses.field)
)
class Config:
    """A frozen dataclass and pytree whose ``__post_init__`` does not run on unflattening.

    JAX unflattens with tracers, ``in_axes`` and placeholder objects. ``flax.struct`` would send
    those through the constructor, and so through its checks.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, init="__init__" not in vars(cls))(cls)
        statics = field_names(cls, static=True)
        cls.__init__ = _with_plain_statics(cls.__init__, statics)  # type: ignore[method-assign]
        register_pytree(cls, calls_init=False)

    def __post_init__(self) -> None:
        """Checks each field by its annotation. A subclass extends this with further checks."""
        rules.apply(self)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(upgraded(self, fields))

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed, and checks it as the constructor does.

        Args:
            **changes: The new values, by the names of their fields.

        Returns:
            The new config. This one stays as it is.
        """
        for name in changes:
            checks.one_of(f"a field of {type(self).__name__}", name, vars(self))
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _with_plain_statics(init: Callable[..., None], statics: list[str]) -> Callable[..., None]:
    """Wraps a constructor so that static fields given as array scalars become Python numbers.

    A size such as ``done.sum()`` then is an ``int``, which can be hashed and never overflows.
    """
    names = list(inspect.signature(init).parameters)[1:]
    places = {i for i, name in enumerate(names) if name in statics}

    @functools.wraps(init)
    def converting(self: Config, *given: Any, **named: Any) -> None:
        given = tuple(checks.plain(x) if i in places else x for i, x in enumerate(given))
        init(self, *given, **{k: checks.plain(x) if k in statics else x for k, x in named.items()})

    return converting


Part = TypeVar("Part", bound=Config)


def part(whole: Any, cls: type[Part], **given: Any) -> Part:
    """Builds a config from the fields of the same names in another object, and those given.

    Public configs keep their fields flat, so that ``replace(temperature=...)`` reaches any of them.
    A field that neither has keeps its default. A field that is given is not read from ``whole``.
    """
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    shared = {x: getattr(whole, x) for x in names if x not in given and hasattr(whole, x)}
    return cls(**shared, **given)
