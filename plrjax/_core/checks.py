"""Argument checks. Each error names the argument, what it got and what it needs."""

import difflib
import math
import numbers
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np

from plrjax._core import nests

Shape = tuple[int, ...]
Kind = TypeVar("Kind")

# Hyperparameters are computed in float32, where XLA takes anything below the smallest for 0.
SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def is_concrete(value: Any) -> bool:
    """Returns whether a value can be read now, and not only when the compiled program runs."""
    return not isinstance(value, jax.core.Tracer)


def plain(value: Any) -> Any:
    """Converts a concrete array with no axes to a Python scalar, and leaves other values alone."""
    is_array = isinstance(value, np.generic | np.ndarray | jax.Array) and is_concrete(value)
    return value.item() if is_array and not value.shape else value


def size(name: str, value: Any, minimum: int = 1, maximum: int = 2**30) -> None:
    """Requires a static integer; by default, one that an int32 can index."""
    if not is_concrete(value):
        raise TypeError(f"{name} sets a shape and must be static under jit, got a traced value")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    if int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {value}")


def count(name: str, value: Any, minimum: int = 1, maximum: int = 2**30) -> int:
    """Checks as ``size`` does, and returns an ``int``, since NumPy integers can overflow."""
    size(name, value := plain(value), minimum, maximum)
    return int(value)


def flag(name: str, value: Any) -> None:
    """Requires a static ``True`` or ``False``."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False (static under jit), got {value!r}")


def _numbers(name: str, value: Any) -> np.ndarray:
    """Returns a hyperparameter's numbers: one, several for a sweep, or none while it is traced."""
    if not is_concrete(value):
        return np.empty(0)
    if not isinstance(value, numbers.Real | np.ndarray | jax.Array) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, got {value!r}")
    values = np.asarray(value, np.float64)
    if np.any(np.isfinite(values) & (abs(values) > _LARGEST)):
        raise ValueError(f"{name} must fit a float32, which ends at {_LARGEST:.1e}, got {value}")
    return values


def positive(name: str, value: Any) -> None:
    """Requires a finite number above 0."""
    values = _numbers(name, value)
    if not np.all((values > 0) & (values < math.inf)):
        raise ValueError(f"{name} must be positive and finite, got {value}")
    if np.any(values < SMALLEST):
        raise ValueError(f"{name} must be at least {SMALLEST:.1e} to fit a float32, got {value}")


def non_negative(name: str, value: Any) -> None:
    """Requires a finite number from 0 up."""
    values = _numbers(name, value)
    if not np.all((values >= 0) & (values < math.inf)):
        raise ValueError(f"{name} must be finite and at least 0, got {value}")


def within(name: str, value: Any, low: Any = -math.inf, high: Any = math.inf) -> None:
    """Requires a finite number from ``low`` to ``high``, which may be hyperparameters too."""
    values = _numbers(name, value)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {value}")
    # As float32, in which a bound and a value on it are equal however each was written.
    values = values.astype(np.float32)
    for word, bound, is_beyond in (("least", low, np.less), ("most", high, np.greater)):
        if values.size and is_concrete(bound) and is_beyond(values, np.float32(bound)).any():
            raise ValueError(f"{name} must be at {word} {bound}, got {value}")


def pair(name: str, value: Any, meaning: str) -> tuple[Any, Any]:
    """Requires two finite numbers, and returns them. ``meaning`` describes them in the error."""
    try:
        first, second = value
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be two numbers, {meaning}; got {value!r}") from None
    within(name, first)
    within(name, second)
    return first, second


def ascending_pair(name: str, value: Any) -> tuple[Any, Any]:
    """Requires a pair ``(low, high)`` with low below high, and returns it."""
    low, high = pair(name, value, "(low, high)")
    if is_concrete(low) and is_concrete(high) and np.any(np.asarray(low) >= high):
        raise ValueError(f"{name} must go from low to high, got {low} and {high}")
    return low, high


def fraction(name: str, value: Any, minimum: float = 0) -> None:
    """Requires a number from ``minimum`` to 1."""
    values = _numbers(name, value)
    if not np.all((values >= minimum) & (values <= 1)):
        raise ValueError(f"{name} must be between {minimum} and 1, got {value}")


def one_of(name: str, value: Any, options: Iterable[str]) -> None:
    """Requires one of the given names, and suggests the nearest."""
    options = list(options)
    if isinstance(value, str) and value in options:
        return
    nearest = difflib.get_close_matches(str(value).strip().lower(), options, n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    raise ValueError(f"{name} must be one of {', '.join(options)}; got {value!r}{hint}")


def describe_character(character: str) -> str:
    """Names a character for a message, as in ``U+00A0 (no-break space)``."""
    return f"U+{ord(character):04X} ({unicodedata.name(character, 'a control code').lower()})"


def function(name: str, value: Any, signature: str) -> None:
    """Requires a callable."""
    if not callable(value):
        raise TypeError(f"{name} must be a function {signature}, got {value!r}")


def instance(name: str, value: Any, kind: Any, advice: str = "") -> None:
    """Requires an instance of one of the library's classes, or of a union of them."""
    if not isinstance(value, kind):
        got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        kinds = " or ".join(x.__name__ for x in get_args(kind) or [kind])
        raise TypeError(f"{name} must be a plrjax {kinds}, got {got}{advice and '; '}{advice}")


def state(value: Any, kind: type[Kind], owner: str) -> Kind:
    """Requires a state of the class that its owner's ``init`` makes, and returns it."""
    if not isinstance(value, kind):
        raise TypeError(f"state must come from {owner}.init, got {type(value).__name__}")
    return value


def shape(name: str, value: Any, *allowed: Shape) -> None:
    """Requires exactly one of the shapes: nothing is broadcast silently."""
    if np.shape(value) not in allowed:
        needed = " or ".join(map(str, dict.fromkeys(allowed)))
        raise ValueError(f"{name} must have shape {needed}, got {np.shape(value)}")


def scalar(name: str, value: Any) -> jax.Array:
    """Returns a hyperparameter as a float32 scalar."""
    if np.shape(value) != ():
        raise ValueError(
            f"{name} must be a scalar, got shape {np.shape(value)}; sweep it with jax.vmap"
        )
    return jnp.asarray(value, jnp.float32)


def mask(name: str, value: Any, *allowed: Shape) -> jax.Array:
    """Returns a boolean array of one of the shapes. ``None`` is all true, in the first shape."""
    if value is None:
        return jnp.ones(allowed[0], bool)
    array = jnp.asarray(value)
    if array.dtype != bool:
        raise TypeError(f"{name} must be a boolean mask, got dtype {array.dtype}")
    shape(name, array, *allowed)
    return array


def draws(n: Any, where: Any) -> tuple[int, jax.Array]:
    """Returns the number of rows that ``sample`` is to draw, and the [n] mask of those wanted."""
    return (n := count("n", n)), mask("where", where, (n,))


def sizes(name: str, values: Any) -> tuple[int, ...]:
    """Returns the widths of some layers as a tuple."""
    if not isinstance(values, Sequence):
        raise TypeError(f"{name} must be a tuple with each layer's width, got {values!r}")
    return tuple(count(name, value) for value in values)


def integers(name: str, value: Any) -> jax.Array:
    """Returns an int32 array. Values that do not fit saturate, so they stay out of range."""
    array = value if isinstance(value, np.ndarray) else jnp.asarray(value)
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integers, got dtype {array.dtype}")
    if array.size and not np.can_cast(array.dtype, np.int32):
        array = array.clip(max(jnp.iinfo(array.dtype).min, -(2**31)), 2**31 - 1)
    return jnp.asarray(array, jnp.int32)


def rows_like(name: str, rows: Any, store: Any, *batch: int) -> Any:
    """Returns a batch in the dtypes of a store, a pytree whose leaves have a leading axis of slots.

    A leaf of another shape, or of a dtype whose values might not survive, raises and is named.
    """
    expected: object = jax.tree.structure(store)
    if (got := jax.tree.structure(rows)) != expected:
        raise ValueError(f"{name} must be built as {expected}, got {got}")

    def conform(path: Any, leaf: Any, stored: jax.Array) -> jax.Array:
        label = name + jax.tree_util.keystr(path)
        shape(label, leaf, (*batch, *stored.shape[1:]))
        leaf = jnp.asarray(unwrapped(label, leaf, stored.dtype))
        if leaf.dtype == stored.dtype:
            return leaf
        if not _fits(leaf.dtype, stored.dtype):
            raise TypeError(
                f"{label} has dtype {leaf.dtype}, which may not fit the {stored.dtype} that is "
                "stored; cast one of them"
            )
        return leaf.astype(stored.dtype)

    return jax.tree_util.tree_map_with_path(conform, rows, store)


def unwrapped(name: str, value: Any, dtype: Any) -> Any:
    """Casts NumPy integers to another integer dtype, and raises where JAX would wrap them."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    value = np.asarray(value)
    if not all(jnp.issubdtype(each, jnp.integer) for each in (value.dtype, dtype)):
        return value
    if (lost := value[value != value.astype(dtype)]).size:
        raise does_not_fit(name, lost[0], dtype)
    return value.astype(dtype)


def does_not_fit(name: str, value: Any, dtype: Any) -> ValueError:
    """Returns the error for an integer that the stored dtype cannot hold."""
    hint = "; seeds fit np.uint32, and 64 bits need jax_enable_x64" if abs(value) >= 2**31 else ""
    return ValueError(f"{name} holds {value}, which does not fit the stored {dtype}{hint}")


def _fits(source: Any, target: Any) -> bool:
    """Returns whether every value of the dtype ``source`` survives a cast to ``target``."""
    keys = any(jnp.issubdtype(dtype, jax.dtypes.extended) for dtype in (source, target))
    if not keys and jnp.issubdtype(source, jnp.integer) and jnp.issubdtype(target, jnp.floating):
        return jnp.iinfo(source).max <= 2 ** (jnp.finfo(target).nmant + 1)  # NumPy is laxer.
    return not keys and np.can_cast(source, target)


def first_key(keys: jax.Array, advice: str) -> jax.Array:
    """Returns the first of a batch of keys, which may be typed keys or rows of words."""
    if keys.ndim != (1 if jnp.issubdtype(keys.dtype, jax.dtypes.prng_key) else 2):
        raise ValueError(f"keys of shape {keys.shape} are not one for each environment; {advice}")
    return keys[0]


def batch_size(name: str, tree: Any) -> int:
    """Returns the length of the leading axis, which all leaves of the pytree must share."""
    shapes = {label: np.shape(leaf) for label, leaf in nests.by_path(tree, name).items()}
    lengths = {leaf_shape[:1] for leaf_shape in shapes.values()}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        found = ", ".join(f"{leaf}: {dims}" for leaf, dims in list(shapes.items())[:8])
        raise ValueError(
            f"{name} must be arrays stacked on one non-empty leading axis, got {found or 'none'}"
        )
    return lengths.pop()[0]
