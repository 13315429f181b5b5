"""Parameters that an environment stores although they follow from others, or that it never reads.

Unless the adapters know of them, a level that sets such a parameter, or one that it follows from,
has no effect or only a part of its effect.
"""

import functools
import importlib.metadata
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple


@functools.cache
def is_gymnax_0() -> bool:
    """Returns whether gymnax is older than 1.0, and so counts a time-out in a step's one flag."""
    return importlib.metadata.version("gymnax").startswith("0.")


class Derived(NamedTuple):
    """The rule for a parameter that is a ``formula`` of the parameters named in ``sources``."""

    sources: tuple[str, ...]
    formula: Callable[..., Any]

    def value_for(self, owner: object) -> Any:
        """Returns the value that follows from the attributes that ``owner`` has now."""
        return self.formula(*(getattr(owner, source) for source in self.sources))


class Quirks(NamedTuple):
    """One environment's ``derived`` parameters, and those that its steps never read."""

    derived: Mapping[str, Derived] = {}
    unread: tuple[str, ...] = ()

    def without_effect(self, names: Collection[str]) -> Iterator[tuple[str, list[str]]]:
        """Yields each of a level's fields that has no effect, with any fields that override it."""
        for name in (name for name in self.unread if name in names):
            feeds = [target for target, rule in self.derived.items() if name in rule.sources]
            if all(target in names for target in feeds):
                yield name, feeds


def _acrobot(length: str, centre: str) -> Quirks:
    halves = {f"{centre}_{i}": Derived((f"{length}_{i}",), lambda x: x / 2) for i in (1, 2)}
    return Quirks(halves, unread=(f"{length}_2",))


_CARTPOLE = Quirks(
    derived={
        "total_mass": Derived(("masscart", "masspole"), operator.add),
        "polemass_length": Derived(("masspole", "length"), operator.mul),
    },
    unread=("masscart",),
)

_BY_MODULE = {
    "gymnax.environments.classic_control.cartpole": _CARTPOLE,
    "gymnax.environments.classic_control.acrobot": _acrobot("link_length", "link_com_pos"),
    "gymnax.environments.minatar.asterix": Quirks(unread=("shot_cool_down",)),
    "gymnax.environments.minatar.seaquest": Quirks(unread=("ramp_interval", "enemy_move_interval")),
    "gymnasium.envs.classic_control.cartpole": _CARTPOLE,
    "gymnasium.envs.classic_control.acrobot": _acrobot("LINK_LENGTH", "LINK_COM_POS"),
}
_IN_GYMNAX_0 = {"gymnax.environments.bsuite.deep_sea": Quirks(unread=("randomize_actions",))}


def quirks_of(owner: object) -> Quirks:
    """Looks up the quirks of gymnax parameters or a Gymnasium environment, by class or base."""
    for module in (cls.__module__ for cls in type(owner).__mro__):
        if module in _BY_MODULE:
            return _BY_MODULE[module]
        if module in _IN_GYMNAX_0 and is_gymnax_0():
            return _IN_GYMNAX_0[module]
    return Quirks()
