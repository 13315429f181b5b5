"""Annotations that say which values a field takes, so that no constructor has to check by hand.

A ``Config`` applies them to the arguments of its constructor. Others derives from ``Checked``.
"""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np

from plrjax._core import checks
from plrjax._core.types import Scalar


class Rule:
    """One of ``checks``, with the arguments that follow a field's name and value.

    If the check returns something, such as a list as a tuple, the field takes that value.
    """

    def __init__(self, check: Callable[..., Any], *given: Any, **named: Any) -> None:
        self.check = lambda name, value: check(name, value, *given, **named)


size, within, one_of, function, instance = (
    functools.partial(Rule, check)
    for check in (checks.size, checks.within, checks.one_of, checks.function, checks.instance)
)

Size: TypeAlias = Annotated[int, size()]
Count: TypeAlias = Annotated[int, size(minimum=0)]
Sizes: TypeAlias = Annotated[tuple[int, ...], Rule(checks.sizes)]
Flag: TypeAlias = Annotated[bool, Rule(checks.flag)]
Fraction: TypeAlias = Annotated[Scalar, Rule(checks.fraction)]
Positive: TypeAlias = Annotated[Scalar, Rule(checks.positive)]
NonNegative: TypeAlias = Annotated[Scalar, Rule(checks.non_negative)]
Range: TypeAlias = Annotated[tuple[Scalar, Scalar], Rule(checks.ascending_pair)]


def checked(cls: Any, name: str, value: Any) -> Any:
    """Returns a value for a field of a class, or raises if the field's annotation rules it out."""
    rule, may_be_none = _rules(cls).get(name, (None, True))
    if rule is None or (value is None and may_be_none):
        return value
    return value if (converted := rule.check(name, value)) is None else converted


class Checked:
    """The base of a frozen dataclass or linen module that is to be static under ``jit``.

    Its fields are checked, and NumPy scalars become Python's own, which can be hashed.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            number = checks.plain(value) if isinstance(value, np.generic | np.ndarray) else value
            if (accepted := checked(type(self), name, number)) is not value:
                object.__setattr__(self, name, accepted)
        getattr(super(), "__post_init__", lambda: None)()  # A linen module has one.


@functools.cache
def _rules(cls: type) -> dict[str, tuple[Rule, bool]]:
    """Returns each field's rule, and whether it may be ``None``. A subclass inherits the rules."""
    found = {}
    for base in reversed(cls.__mro__):
        for name, hint in inspect.get_annotations(base).items():
            members = (hint, *typing.get_args(hint))
            for rule in (x for each in members for x in getattr(each, "__metadata__", ())):
                if isinstance(rule, Rule):
                    found[name] = rule, type(None) in members
    return found
