"""What ``Mixture`` and ``Stages`` share: parts that each learn from their own draws."""

import abc
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Int

from plrjax._core import checks
from plrjax._core.config import static
from plrjax._core.control import select, when
from plrjax._core.counters import Counter, tally
from plrjax._core.description import Causes, Needs, Numbers, arrays_of, causes_of, prefixed, under
from plrjax._core.types import Key, Metrics, Private, PyTree
from plrjax.curricula.base import Curriculum, CurriculumState, ScoredLevels, Ticket, check_rollout
from plrjax.curricula.restarts import refuse_restarting
from plrjax.curricula.scouting import Play
from plrjax.scoring.trajectory import Trajectory
from plrjax.spaces import Space


class PartTicket(Ticket):
    """A ticket of ``Mixture`` or ``Stages``.

    Attributes:
        part: [B] the index of the curriculum that drew each level, or -1 in a masked row.
    """

    part: Int[Array, "B"]
    tickets: Private[tuple[Ticket, ...]]  # Without their levels, and masked in the others' rows.


class CombinedState(CurriculumState):
    """The state of a ``Mixture``. Its counts are the sums of its parts' counts.

    Attributes:
        parts: The state of each curriculum.
    """

    parts: tuple[CurriculumState, ...]

    @property
    def num_rejected(self) -> jax.Array:
        """The episodes that any part skipped for a bad value."""
        counts = (part.num_rejected for part in self.parts)
        return functools.reduce(lambda a, b: jnp.vectorize(tally)(a, b), counts)

    def _with_parts(self, parts: Sequence[CurriculumState]) -> Self:
        return self.replace(
            parts=tuple(parts),
            num_draws=sum((part.num_draws for part in parts), Counter.zeros()),
            scouted_steps=sum((part.scouted_steps for part in parts), Counter.zeros()),
        )


State = TypeVar("State", bound=CombinedState)


class Combined(Curriculum[State, PartTicket], Generic[State]):
    """A curriculum made of others, whose levels have the same structure, shapes and dtypes.

    Each part that is in use scouts as much as it would alone, and learns from its own draws. The
    metrics, the causes from ``diagnose`` and the arrays from ``snapshot`` of a part are named
    ``NAME/...``, but a ``forecast`` is that of the first part in use that has one.
    ``scored_levels`` has the levels of all the parts in use, each with its own score.

    Attributes:
        curricula: The parts. ``space`` is that of the first.
        names: A name for each part. By default, its class's name in lower case.
    """

    space: ClassVar[Space] = property(lambda self: self.curricula[0].space)  # type: ignore[misc, assignment]
    curricula: Sequence[Curriculum]
    names: Sequence[str] | None = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.curricula, list | tuple) and self.curricula):
            got = repr(self.curricula) if self.curricula == [] else type(self.curricula).__name__
            raise TypeError(f"curricula must be a list of one or more curricula, got {got}")
        object.__setattr__(self, "curricula", tuple(self.curricula))
        for i, curriculum in enumerate(self.curricula):
            checks.instance(f"curricula[{i}]", curriculum, Curriculum)
            refuse_restarting(curriculum, type(self).__name__)
        if self.names is not None:
            object.__setattr__(self, "names", tuple(self.names))
            is_plain = all(isinstance(x, str) and re.fullmatch(r"[^/]+", x) for x in self.names)
            if not is_plain or not len(set(self.names)) == len(self.names) == len(self.curricula):
                raise ValueError(
                    f"names must be {len(self.curricula)} different strings without a slash, "
                    f"got {self.names}"
                )
        super().__post_init__()

    def scout(self, key: Key, state: State, play: Play) -> State:
        keys, in_use = (
            jax.random.split(key, len(self.curricula)),
            self._in_use(vars(self._own(state))),
        )
        parts = [
            _only_if(in_use[i], functools.partial(part.scout, keys[i], play=play), old)
            for i, (part, old) in enumerate(zip(self.curricula, state.parts, strict=True))
        ]
        return state._with_parts(parts)

    def sample(
        self, key: Key, state: State, n: int, where: ArrayLike | None = None
    ) -> tuple[State, PartTicket]:
        n, where = checks.draws(n, where)
        choice_key, *keys = jax.random.split(key, 1 + len(self.curricula))
        chosen = self._choose(choice_key, self._own(state), n)
        parts, tickets, levels = [], [], None
        for i, (part, old) in enumerate(zip(self.curricula, state.parts, strict=True)):
            new, drawn = part.sample(keys[i], old, n, where & (chosen == i))
            levels = drawn.levels if i == 0 else select(chosen == i, drawn.levels, levels)
            parts.append(new)
            tickets.append(drawn.replace(levels=None))
        _, serial = state.count_draws(where)
        drawn = PartTicket(levels, serial, where, jnp.where(where, chosen, -1), tuple(tickets))
        return state._with_parts(parts), drawn

    def update(self, state: State, drawn: PartTicket, trajectory: Trajectory) -> State:
        trajectory = check_rollout(drawn, trajectory, PartTicket)
        in_use, tickets, parts = self._in_use(vars(self._own(state))), _own_tickets(drawn), []
        for i, (part, old) in enumerate(zip(self.curricula, state.parts, strict=True)):
            own = tickets[i]
            learn = functools.partial(part.update, drawn=own, trajectory=trajectory)
            is_sure = checks.is_concrete(in_use[i]) and in_use[i]
            parts.append(_only_if(is_sure or in_use[i] | own.valid.any(), learn, old))
        return state._with_parts(parts)

    def metrics(self, state: State) -> Metrics:
        parts = zip(self._names, self.curricula, self._own(state).parts, strict=True)
        return super().metrics(state) | prefixed({k: x.metrics(own) for k, x, own in parts})

    def snapshot(self, state: State) -> dict[str, PyTree]:
        parts = zip(self._names, self.curricula, self._own(state).parts, strict=True)
        shown, chosen = {name: arrays_of(part, own) for name, part, own in parts}, None
        for own, is_used in reversed(
            [*zip(shown.values(), self._in_use(vars(state)), strict=True)]
        ):
            if isinstance(own.get("forecast"), dict):
                found = own.pop("forecast")
                chosen = found if chosen is None else select(jnp.bool_(is_used), found, chosen)
        return prefixed(shown) | ({} if chosen is None else {"forecast": chosen})

    def needs(self) -> Needs:
        parts = zip(self._names, self.curricula, strict=True)
        return Needs(parts={name: part.needs() for name, part in parts})

    def diagnose(self, metrics: Numbers) -> Causes:
        parts = zip(self._names, self.curricula, self._in_use(metrics), strict=True)
        return {
            f"{name}/{cause}": f"in its part {name}, {message}"
            for name, part, is_used in parts
            if is_used
            for cause, message in causes_of(part, under(f"{name}/", metrics)).items()
        }

    def scored_levels(self, state: State) -> ScoredLevels | None:
        parts = zip(self.curricula, state.parts, self._in_use(vars(state)), strict=True)
        kept = [
            found._replace(present=found.present & is_used)
            for part, own, is_used in parts
            if (found := part.scored_levels(own)) is not None
        ]
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *kept) if kept else None

    @abc.abstractmethod
    def _in_use(self, values: Mapping[str, Any]) -> list[Any]:
        """Returns whether each part may be drawn from, given the state's fields or the metrics.

        Each is a Python flag, if that is known before the program runs.
        """

    @abc.abstractmethod
    def _choose(self, key: Key, state: State, n: int) -> Int[Array, "n"]:
        """Returns the index of the part that draws each row."""

    @property
    def _names(self) -> Sequence[str]:
        return self.names or distinct([type(part).__name__.lower() for part in self.curricula])

    def _start_state(self, kind: type[State], key: Key, num_actors: int, **own: PyTree) -> State:
        keys = jax.random.split(key, len(self.curricula))
        parts = [part.init(k, num_actors) for part, k in zip(self.curricula, keys, strict=True)]
        first, *others = (
            jax.eval_shape(lambda part=part, own=own: part.sample(key, own, 1)[1].levels)
            for part, own in zip(self.curricula, parts, strict=True)
        )
        for name, other in zip(self._names[1:], others, strict=True):
            if _form(other) != _form(first):
                raise ValueError(
                    f"all curricula must draw levels of one shape, but {self._names[0]} draws "
                    f"{_form(first)} and {name} draws {_form(other)}"
                )
        return kind.start(parts=(), **own)._with_parts(parts)

    def _own(self, state: State) -> State:
        checks.state(state, CombinedState, type(self).__name__)
        if len(state.parts) != len(self.curricula):
            raise ValueError(f"state has {len(state.parts)} parts, not {len(self.curricula)}")
        return state


def distinct(names: Sequence[str]) -> list[str]:
    """Returns the names, with its index added to each one that occurs more than once."""
    return [name if names.count(name) == 1 else f"{name}_{i}" for i, name in enumerate(names)]


def _own_tickets(drawn: PartTicket) -> list[Ticket]:
    """Returns each part's ticket, with the levels, and with the other parts' rows masked."""
    return [x.replace(levels=drawn.levels, valid=x.valid & drawn.valid) for x in drawn.tickets]


def _form(levels: PyTree) -> str:
    return str(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape[1:])}", levels))


def _only_if(needed: Any, change: Callable, state: PyTree) -> PyTree:
    """Calls ``when``, or if the flag is known branches in Python, as a host's ``play`` needs."""
    if checks.is_concrete(needed):
        return change(state) if needed else state
    return when(needed, change, state)
