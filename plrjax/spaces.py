"""Spaces: where levels come from. A level is any pytree of arrays."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from plrjax._core import checks, nests, rules
from plrjax._core.arrays import broadcasting
from plrjax._core.config import Config, static
from plrjax._core.control import strongly_typed, take
from plrjax._core.types import Key, PyTree, Scalar

Value = TypeVar("Value")


class Space(Config, abc.ABC):
    """A distribution over levels.

    A space of your own needs ``sample``, and for ACCEL ``mutate``. ``Generated`` makes one from
    plain functions.
    """

    @abc.abstractmethod
    def sample(self, key: Key) -> PyTree:
        """Draws one level.

        Args:
            key: A random key.

        Returns:
            A level: a pytree of arrays, with no batch axis.
        """

    def sample_batch(self, key: Key, n: int) -> PyTree:
        """Draws n independent levels.

        Args:
            key: A random key.
            n: The number of levels, which is static under ``jit``.

        Returns:
            The levels, stacked so that every leaf has a leading axis of n.
        """
        n = checks.count("n", n)
        return jax.vmap(self.sample)(jax.tree.map(lambda key: jax.random.split(key, n), key))

    @property
    def can_mutate(self) -> bool:
        """Whether the space has a ``mutate`` of its own."""
        return type(self).mutate is not Space.mutate

    def mutate(self, key: Key, level: PyTree) -> PyTree:
        """Makes a small random edit to one level.

        Args:
            key: A random key.
            level: One level of this space, with no batch axis.

        Returns:
            The edited level, of the same structure and shapes.

        Raises:
            ValueError: If ``can_mutate`` is false.
        """
        raise ValueError(
            f"this {type(self).__name__} space cannot mutate levels: use a Box, or "
            "Generated(sample, mutate)"
        )


class Finite(Space):
    """A fixed set of levels, stacked on a leading axis. A level's index is its *task*.

    >>> space = Finite({"length": jnp.array([0.5, 1.0, 2.0])})
    >>> len(space), float(space[2]["length"])
    (3, 2.0)

    Attributes:
        levels: Any pytree whose leaves have the same leading axis, with one row a level.
    """

    levels: PyTree

    def __post_init__(self) -> None:
        if isinstance(self.levels, list):  # As a pytree, it would be one leaf for each level.
            raise TypeError(
                "levels must be stacked arrays, got a list; stack it with "
                "jax.tree.map(lambda *leaves: jnp.stack(leaves), *levels)"
            )
        checks.batch_size("levels", self.levels)
        for leaf in jax.tree.leaves(self.levels):
            checks.unwrapped("levels", leaf, jnp.result_type(leaf))
        object.__setattr__(self, "levels", strongly_typed(self.levels))

    def __len__(self) -> int:
        return checks.batch_size("levels", self.levels)

    def __getitem__(self, tasks: ArrayLike) -> PyTree:
        """Looks levels up by their tasks.

        Args:
            tasks: An index, or an integer array of any shape. Negative ones count from the end.

        Returns:
            The levels, with the shape of ``tasks`` as the leading axes of every leaf.
        """
        index = checks.integers("tasks", tasks)
        if not isinstance(tasks, jax.Array) and checks.is_concrete(tasks):
            given = np.ravel(tasks)
            if (lost := given[(given < -len(self)) | (given >= len(self))]).size:
                raise IndexError(f"task {lost[0]} is out of range for {len(self)} levels")
        return take(self.levels, index)

    def sample(self, key: Key) -> PyTree:
        return self[jax.random.randint(key, (), 0, len(self), jnp.int32)]


class Box(Space):
    """Named continuous dimensions, each uniform on [low, high]. A level is a dict of scalars.

    >>> box = Box({"length": (0.5, 1.5), "mass": (1.0, 1.0)})
    >>> box.grid({"length": 3, "mass": 1})["length"].tolist()
    [0.5, 1.0, 1.5]

    Attributes:
        bounds: The (low, high) of each dimension, by name. Low and high may be equal.
        mutation_scale: The standard deviation of ``mutate``, as a share of a dimension's width.
    """

    bounds: Mapping[str, tuple[Scalar, Scalar]]
    mutation_scale: rules.NonNegative = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.bounds, Mapping) or not self.bounds:
            raise TypeError(f"bounds must map names to (low, high), got {self.bounds!r}")
        # Sorted, as JAX sorts them: a box then draws the same levels inside and outside jit.
        bounds = {name: _interval(name, self.bounds[name]) for name in sorted(self.bounds)}
        object.__setattr__(self, "bounds", bounds)

    def sample(self, key: Key) -> dict[str, jax.Array]:
        low, high = corners(self)
        return as_levels(self, jax.random.uniform(key, low.shape, jnp.float32, low, high))

    def mutate(self, key: Key, level: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """Adds Gaussian noise to one level, and clips the result to the box.

        Args:
            key: A random key.
            level: A scalar for each dimension, by name.

        Returns:
            The edited level, as a dict of float32 scalars.
        """
        every_dimension(self, "level", level)
        for name, value in level.items():
            checks.shape(f"level[{name!r}]", value, ())
        low, high = corners(self)
        scale = checks.scalar("mutation_scale", self.mutation_scale) * (high - low)
        point = as_points(self, level)
        return as_levels(self, point + scale * jax.random.normal(key, low.shape, jnp.float32))

    def grid(self, n: int | Mapping[str, int]) -> dict[str, jax.Array]:
        """Lists every combination of evenly spaced values, so that ``Finite`` can make tasks of it.

        Args:
            n: The number of values in each dimension, as one integer or a dict by name. Both bounds
                are included, and a single value is the midpoint.

        Returns:
            Stacked levels: for each name, an [N] array, where N is the product of the counts.
        """
        counts = n if isinstance(n, Mapping) else dict.fromkeys(self.bounds, n)
        every_dimension(self, "n", counts)
        for count in counts.values():
            checks.size("n", count)
        checks.size("the number of grid points", math.prod(map(int, counts.values())))
        axes = [
            jnp.linspace(low, high, counts[name]) if counts[name] > 1 else (low + high)[None] / 2
            for name, low, high in zip(self.bounds, *corners(self), strict=True)
        ]
        points = jnp.stack([axis.ravel() for axis in jnp.meshgrid(*axes, indexing="ij")], axis=-1)
        return as_levels(self, points)

    @broadcasting
    def to_unit(self, levels: Mapping[str, ArrayLike]) -> Float[Array, "... D"]:
        """Maps levels to points of the unit cube.

        Args:
            levels: An array for each dimension, by name, all of one shape [...].

        Returns:
            [..., D] points, with the dimensions in alphabetical order, as ``bounds`` has them. A
            dimension of zero width is at 0.
        """
        low, high = corners(self)
        return (as_points(self, levels) - low) / jnp.where(high > low, high - low, jnp.inf)

    @broadcasting
    def from_unit(self, points: Float[ArrayLike, "... D"]) -> dict[str, jax.Array]:
        """Maps points of the unit cube to levels, which reverses ``to_unit``.

        Args:
            points: [..., D] points, with the dimensions in alphabetical order. A point outside the
                cube is clipped.

        Returns:
            The levels: a float32 array of shape [...] for each name.
        """
        low, high = corners(self)
        points = jnp.asarray(points, jnp.float32)
        checks.shape("points", points, (*points.shape[:-1], len(low)))
        return as_levels(self, jnp.where(points < 1, low + points * (high - low), high))


def corners(box: Box) -> Float[Array, "2 D"]:
    """Returns the box's lower bounds in the first row, and its upper bounds in the second."""
    return jnp.array(list(box.bounds.values()), jnp.float32).T


def as_points(box: Box, levels: Mapping[str, ArrayLike]) -> Float[Array, "... D"]:
    """Stacks the dimensions of levels along a last axis, in the order of the box's bounds."""
    every_dimension(box, "levels", levels)
    return jnp.stack([jnp.asarray(levels[name], jnp.float32) for name in box.bounds], axis=-1)


@broadcasting
def as_levels(box: Box, points: Float[Array, "... D"]) -> dict[str, jax.Array]:
    """Clips points to the box, and splits their last axis into a dict by dimension."""
    return dict(zip(box.bounds, jnp.unstack(points.clip(*corners(box)), axis=-1), strict=True))


def by_dimension(box: Box, argument: str, given: Mapping[str, Value] | None) -> dict[str, Value]:
    """Checks an argument that has a value for some of the dimensions."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{argument} must be a dict by the names of dimensions, got {given!r}")
    for name in given or {}:
        checks.one_of(f"each key of {argument}", name, box.bounds)
    return dict(given or {})


def every_dimension(box: Box, argument: str, given: Mapping[str, Value]) -> dict[str, Value]:
    """Checks an argument that has a value for each dimension."""
    known = by_dimension(box, argument, given)
    if missing := [name for name in box.bounds if name not in known]:
        raise ValueError(f"{argument} lacks the dimension {missing[0]!r}")
    return known


def _interval(name: str, pair: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
    """Checks the bounds of one dimension, and returns them as floats unless they are traced."""
    try:
        low, high = pair
        if not (checks.is_concrete(low) and checks.is_concrete(high)):
            return low, high
        low, high = float(low), float(high)
    except (TypeError, ValueError):
        raise TypeError(f"bounds[{name!r}] must be two numbers, got {pair!r}") from None
    if not (np.isfinite([low, high]).all() and low <= high):
        raise ValueError(f"bounds[{name!r}] must be finite with low <= high, got {pair!r}")
    return low, high


class Generated(Space):
    """An endless supply of levels from your own functions.

    >>> seeds = Generated(lambda key: {"seed": jax.random.bits(key)})
    >>> seeds.sample_batch(jax.random.key(0), 4)["seed"].shape
    (4,)

    Args:
        sample: A function ``key -> level`` that draws one level.
        mutate: A function ``(key, level) -> level`` that makes a small random edit, as ACCEL needs.
            ``None`` makes a space that cannot mutate.
    """

    _sample: Callable[[Key], PyTree] = static()
    _mutate: Callable[[Key, PyTree], PyTree] | None = static()

    def __init__(
        self,
        sample: Callable[[Key], PyTree],
        mutate: Callable[[Key, PyTree], PyTree] | None = None,
    ) -> None:
        checks.function("sample", sample, "key -> level")
        if mutate is not None:
            checks.function("mutate", mutate, "(key, level) -> level")
        vars(self).update(_sample=sample, _mutate=mutate)

    def replace(self, **changes: Any) -> Self:
        current: dict[str, Any] = {"sample": self._sample, "mutate": self._mutate}
        return type(self)(**current | changes)

    def sample(self, key: Key) -> PyTree:
        return strongly_typed(self._sample(key))

    @property
    def can_mutate(self) -> bool:
        return self._mutate is not None

    def mutate(self, key: Key, level: PyTree) -> PyTree:
        if self._mutate is None:
            return super().mutate(key, level)
        return strongly_typed(self._mutate(key, level))


class Seeds(Space):
    """A space whose levels are seeds, ``{"seed": uint32}``. Every adapter fixes its reset by one.

    Near seeds do not give similar levels, so a mutation is a new seed.

    >>> Seeds().sample_batch(jax.random.key(0), 4)["seed"].shape
    (4,)
    """

    def sample(self, key: Key) -> dict[str, jax.Array]:
        return {"seed": jax.random.bits(key, dtype=jnp.uint32)}

    def mutate(self, key: Key, level: PyTree) -> dict[str, jax.Array]:
        return self.sample(key)


class Nested(Space):
    """Independent spaces in dicts and tuples, to any depth. A level is nested alike.

    Each method takes one key, which it splits among the parts, or keys nested as the parts are.
    A part's result then depends on its own key alone, and one key may stand for a whole branch.

    >>> space = Nested({"body": Box({"mass": (1, 2)}), "goal": Finite(jnp.arange(100))})
    >>> a, b = jax.random.split(jax.random.key(0))
    >>> first, second = space.sample({"body": a, "goal": a}), space.sample({"body": b, "goal": a})
    >>> bool(first["goal"] == second["goal"]), bool(first["body"]["mass"] == second["body"]["mass"])
    (True, False)

    Attributes:
        parts: A dict or tuple of spaces, or of such dicts and tuples.
    """

    parts: PyTree

    def __post_init__(self) -> None:
        if not isinstance(self.parts, Mapping | tuple):
            got = type(self.parts).__name__
            raise TypeError(f"parts must be a dict or tuple of spaces, got a {got}")
        nests.check("parts", self.parts, Space, "a plrjax Space")
        # An inner Nested is replaced by its parts, so that nested keys can reach them.
        parts = nests.each(lambda part: part.parts if type(part) is Nested else part, self.parts)
        object.__setattr__(self, "parts", parts)

    def sample(self, key: PyTree) -> PyTree:
        return nests.each(lambda part, key: part.sample(key), self.parts, key=self._keys(key))

    @property
    def can_mutate(self) -> bool:
        return any(part.can_mutate for part in nests.parts(self.parts).values())

    def mutate(self, key: PyTree, level: PyTree) -> PyTree:
        """Edits every part whose space can mutate, and keeps the other parts.

        Args:
            key: One random key, or keys nested as the parts are.
            level: One level, nested as the parts are.

        Returns:
            The edited level, of the same structure and shapes.
        """
        if not self.can_mutate:
            return super().mutate(key, level)

        def edit(part: Space, key: Key, level: PyTree) -> PyTree:
            return part.mutate(key, level) if part.can_mutate else level

        return nests.each(edit, self.parts, key=self._keys(key), level=level)

    def _keys(self, key: PyTree) -> PyTree:
        """Returns a nest with one key for each part, splitting any key that stands for several."""
        try:
            return nests.each(nests.split, key, parts=self.parts)
        except ValueError:
            raise ValueError(
                f"key must be one key, or keys built as {nests.form(self.parts)}; "
                f"got {nests.form(key)}"
            ) from None
