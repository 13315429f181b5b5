"""Annotations that say which values a field takes, so that no constructor has to check by hand.

The ``__post_init__`` of a ``Config`` or of a ``Checked`` applies them.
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


def apply(frozen: Any) -> None:
    """Raises if a field of a frozen dataclass has a value that its annotation rules out."""
    for name, (rule, may_be_none) in _rules(type(frozen)).items():  # type: ignore[arg-type]
        if name in vars(frozen) and not ((value := vars(frozen)[name]) is None and may_be_none):
            vars(frozen)[name] = value if (new := rule.check(name, value)) is None else new


class Checked:
    """The base of a frozen dataclass or linen module that is to be static under ``jit``.

    Its fields are checked, and NumPy scalars become Python's own, which can be hashed.
    """

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic | np.ndarray):
                vars(self)[name] = checks.plain(value)
        apply(self)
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
