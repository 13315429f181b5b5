"""How a method describes itself: what it needs, why it is doing nothing, and what it can show."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax

from plrjax._core.errors import blaming
from plrjax._core.types import PyTree, Scalar

Numbers: TypeAlias = Mapping[str, Any]
"""Metrics that can be read now: Python numbers, or scalar arrays outside ``jit``."""

Causes: TypeAlias = dict[str, str]
"""A message for each thing that is wrong, by a short name for its cause."""

WARM_UP = "warm-up"
"""The cause that is expected to pass with time."""


class WarmUp(NamedTuple):
    """A start during which a method cannot yet do its work.

    Attributes:
        size: The levels that must be scored first. If the method scouts, its first call of
            ``scout`` plays them.
        message: What to tell the user, with ``{}`` in the place of ``size``.
        so_far: A function from the method's metrics to how many have been scored.
        counts_steps: Whether ``size`` and ``so_far`` count environment steps in place of levels.
    """

    size: Scalar
    message: str
    so_far: Callable[[Numbers], float] = lambda metrics: metrics["num_draws"]
    counts_steps: bool = False

    def __str__(self) -> str:
        return self.message.format(f"{round(float(self.size)):,}")


class Needs(NamedTuple):
    """What a method needs from the loop that runs it. The defaults ask for nothing.

    A loop that cannot meet a need refuses the method at its start, and a run warns of a budget or
    of rewards that do not suit it.

    Attributes:
        score: The ``Score`` that the rollouts must have the fields for.
        return_range: (low, high), the range that the returns should lie in, if they are clipped.
        rollouts: If ``update`` needs whole rollouts and not single episodes, the reason in words.
        scouting: Whether ``scout`` must be called.
        scout_steps: The length that a scouting rollout should have, if any.
        warm_up: What must happen before the method does its work, if anything.
        parts: The needs of the methods inside this one, by the names that their metrics have.
        restarts_in: If ``restarts`` and ``visit`` must be called, the environment whose states
            the method keeps.
        gamma: The discount that the method takes the agent to have, if it has such a field.
    """

    score: Any = None
    return_range: tuple[Scalar, Scalar] | None = None
    rollouts: str = ""
    scouting: bool = False
    scout_steps: int | None = None
    warm_up: WarmUp | None = None
    parts: Mapping[str, "Needs"] = MappingProxyType({})
    restarts_in: Any = None
    gamma: Scalar | None = None


class Described:
    """The base of curricula, agents, learners and buffers, which all describe themselves alike."""

    def needs(self) -> Needs:
        """Says what this method needs from the loop that runs it. By default, it needs nothing.

        Returns:
            The needs. This may be called under ``jit``, where the method's floats are traced.
        """
        return Needs()

    def diagnose(self, metrics: Numbers) -> Causes:
        """Says in words why this method is doing nothing, or doing its work badly.

        Runs, ``Stateful`` and the adapters call this now and then, and warn once of each cause.
        They hold back the cause ``"warm-up"`` unless it lasts too long. Write a field's name
        between backticks, and a run replaces it by the name of its option.

        Args:
            metrics: The method's own latest metrics, as scalars outside ``jit``.

        Returns:
            A message for each cause, by a short name for that cause. It is empty if all is well.
        """
        needs = self.needs()
        if needs.scouting and not metrics["scouted_steps"]:
            return {"scout": "scout has not been called, so training takes unscored levels too"}
        if count := metrics.get("scouts_cut_off"):
            return {
                "cut off": f"{count:,.0f} scouts were cut off before their first episode ended, "
                "and were scored on their steps so far; play them to the time limit, as "
                "plrjax.play_episodes does"
            }
        warm_up = None if needs.scouting else needs.warm_up
        if warm_up and warm_up.so_far(metrics) < round(float(warm_up.size)):
            return {WARM_UP: str(warm_up)}
        return {}

    def snapshot(self, state: Any) -> dict[str, PyTree]:
        """Picks the arrays of a state that are worth showing. By default, there are none.

        A run logs them at each evaluation, and draws them in ``levels.png`` and in its report.

        Args:
            state: The method's state.

        Returns:
            Arrays, or pytrees of them, by name. Their shapes must not change during a run.
        """
        return {}


Function = TypeVar("Function", bound=Callable)


def row_by_row(method: Function) -> Function:
    """Marks a method that gives one result for each row of its arguments, whatever the others.

    ``Stateful`` may then pad the rows, so that it compiles the method for only a few lengths.
    """
    vars(method)["is_row_by_row"] = True
    return method


def causes_of(method: Described, metrics: Numbers) -> Causes:
    """Calls ``diagnose``. A fault in that becomes a cause, since it must not end the training."""
    try:
        causes = method.diagnose(metrics) or {}
        if isinstance(causes, Mapping):
            return dict(causes)
        fault = f"must return a dict of messages by their causes, got a {type(causes).__name__}"
    except Exception as error:
        fault = f"failed with {type(error).__name__}: {error}"
    return {"diagnose": f"{type(method).__name__}.diagnose {fault}"}


def arrays_of(method: Described, state: PyTree) -> dict[str, PyTree]:
    """Calls ``snapshot``, and names it in the error if it gives no dict of arrays."""
    with blaming(f"{type(method).__name__}.snapshot", "must give a dict of arrays, under jit"):
        return jax.tree.map(jax.numpy.asarray, {**method.snapshot(state)})


def all_needs(needs: Needs, path: str = "") -> Iterator[tuple[str, Needs]]:
    """Yields a method's needs and those of its parts, each with the prefix of its metrics."""
    yield path, needs
    for name, part in needs.parts.items():
        yield from all_needs(part, f"{path}{name}/")


def while_unused(needs: Needs) -> Needs:
    """Returns the needs of a part that is not drawing: only those that its loop must still meet."""
    parts = {name: while_unused(part) for name, part in needs.parts.items()}
    return needs._replace(score=None, return_range=None, warm_up=None, parts=parts)


def under(prefix: str, metrics: Numbers) -> Numbers:
    """Returns the metrics whose names begin with a prefix, without that prefix."""
    return {k.removeprefix(prefix): x for k, x in metrics.items() if k.startswith(prefix)}


def prefixed(groups: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Joins the metrics, causes or arrays of several parts, each under the name ``PART/NAME``."""
    return {f"{part}/{name}": x for part, named in groups.items() for name, x in named.items()}
