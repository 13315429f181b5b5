"""The base class of configs: frozen pytrees that are checked when a user builds them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar, dataclass_transform

import jax

from plrjax._core import checks
from plrjax._core.nodes import split_fields


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Declares a size or a mode: part of the pytree's structure, not one of its leaves."""
    return dataclasses.field(default=default, metadata={"pytree_node": False})


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Config:
    """A frozen dataclass and pytree whose ``__post_init__`` does not run on unflattening.

    JAX unflattens with tracers, ``in_axes`` and placeholder objects. ``flax.struct`` would send
    those through the constructor, and so through its checks.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, init="__init__" not in vars(cls))(cls)
        leaves, statics = split_fields(cls)
        cls.__init__ = _with_plain_statics(cls.__init__, statics)  # type: ignore[method-assign]

        def flatten(config: Config) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(config, name)) for name in leaves]
            return children, tuple(getattr(config, name) for name in statics)

        def unflatten(static_values: tuple[Any, ...], children: Iterable[Any]) -> Config:
            config = object.__new__(cls)
            vars(config).update(zip(statics + leaves, (*static_values, *children), strict=True))
            return config

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def replace(self, **changes: Any) -> Self:
        """Returns a checked copy with some fields changed."""
        for name in changes:
            checks.one_of(f"a field of {type(self).__name__}", name, vars(self))
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _with_plain_statics(init: Callable[..., None], statics: list[str]) -> Callable[..., None]:
    """A size such as ``done.sum()`` becomes an ``int``, which can be hashed and never overflows."""
    names = list(inspect.signature(init).parameters)[1:]
    places = {i for i, name in enumerate(names) if name in statics}

    @functools.wraps(init)
    def converting(self: Config, *given: Any, **named: Any) -> None:
        given = tuple(checks.plain(x) if i in places else x for i, x in enumerate(given))
        init(self, *given, **{k: checks.plain(x) if k in statics else x for k, x in named.items()})

    return converting


Part = TypeVar("Part", bound=Config)


def part(whole: Config, cls: type[Part], **given: Any) -> Part:
    """Builds a config from the fields of the same names in a larger one, and those given.

    Public configs keep their fields flat, so that ``replace(temperature=...)`` reaches any of them.
    """
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    return cls(**{name: getattr(whole, name) for name in names if name not in given}, **given)
