"""Sorts the arrays of a method's ``snapshot`` by the log that they go to.

Tickets named ``draws``, beside a ``box`` and perhaps a ``mixture``, go to ``lessons.jsonl`` after
every update. A ``forecast`` of ``levels`` and ``outcomes`` goes to ``levels.jsonl``, and all other
arrays to ``snapshots.jsonl``, at each evaluation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from plrjax import Ticket
from plrjax._core.control import take
from plrjax._core.types import PyTree
from plrjax.runs.problems import by_name
from plrjax.saving.snapshots import without_keys

Snapshot = dict[str, PyTree]

_NUM_ACTORS = 32  # Whose draws are logged.
_MAX_NUMBERS = 2**16  # In one array of a snapshot.


class Lesson(NamedTuple):
    """What the teachers of a run drew in one update, in their box's units.

    Attributes:
        levels: [K] draws that actors are playing.
        origin: [K] how each was drawn.
        is_new: [K] whether each is to be logged, being new in this update and no repeat.
        box: The [2] limits of each dimension.
        mixture: Gaussian components. Their weights are 0 unless they changed in this update.
    """

    levels: dict[str, jax.Array]
    origin: jax.Array
    is_new: jax.Array
    box: dict[str, jax.Array]
    mixture: dict[str, jax.Array] | None

    def to_json(self, with_box: bool) -> dict[str, Any]:
        """Returns the row of ``lessons.jsonl``. The arrays must be on the host."""
        row = as_lists(take({"levels": self.levels, "origin": self.origin}, self.is_new))
        if self.mixture is not None and self.mixture["weight"].any():
            used = np.flatnonzero(self.mixture["weight"]).tolist()
            row["mixture"] = [{"origin": i} | as_lists(take(self.mixture, i)) for i in used]
        return row | ({"box": as_lists(self.box)} if with_box else {})


def lesson(snapshot: Callable[[PyTree], Snapshot], before: PyTree, after: PyTree) -> Lesson | None:
    """Returns what was drawn between two states, if their snapshots show draws."""
    if not (teachers := _teachers(new := snapshot(after))):
        return None
    old, draws, mixture = snapshot(before), [], None
    for prefix in teachers:
        then, now = old[prefix + "draws"], new[prefix + "draws"]
        now = take(now, jnp.argsort(~now.valid)[:_NUM_ACTORS])  # Restarted actors have no draw.
        was_held = (now.serial[:, None] == then.serial[None]) & then.valid[None]
        is_repeat = jnp.tril((now.serial[:, None] == now.serial[None]) & now.valid[None], -1)
        is_new = now.valid & ~was_held.any(axis=1) & ~is_repeat.any(axis=1)
        origin = getattr(now, "origin", jnp.zeros(len(is_new), jnp.int32))
        draws.append((now.levels, origin, is_new))
        if mixture is None and (fit := new.get(prefix + "mixture")):
            has_changed = (fit["mean"] != old[prefix + "mixture"]["mean"]).any()
            mixture = fit | {"weight": jnp.where(has_changed, fit["weight"], 0)}

    def outermost(*limits: jax.Array) -> jax.Array:
        return jnp.stack([jnp.stack(limits).min(), jnp.stack(limits).max()])

    box = jax.tree.map(outermost, *(new[prefix + "box"] for prefix in teachers))
    return Lesson(*jax.tree.map(lambda *x: jnp.concatenate(x), *draws), box, mixture)  # type: ignore[call-arg]


def at_evaluation(snapshot: Snapshot) -> tuple[PyTree | None, dict[str, jax.Array]]:
    """Returns a snapshot's forecast, if it has one, and its other arrays by their dotted names."""
    taught = {x + name for x in _teachers(snapshot) for name in ("draws", "box", "mixture")}
    rest = {name: x for name, x in snapshot.items() if name not in taught}
    forecast = rest.pop("forecast") if isinstance(rest.get("forecast"), dict) else None
    arrays = {name: jnp.asarray(x) for name, x in by_name(without_keys(rest)).items()}
    for name, x in arrays.items():
        if x.size > _MAX_NUMBERS:
            raise ValueError(
                f"the snapshot {name!r} has {x.size:,} numbers, and a log takes at most "
                f"{_MAX_NUMBERS:,}; show a part of it, or a histogram"
            )
    return forecast, arrays


def as_lists(arrays: PyTree) -> PyTree:
    """Returns host arrays as lists, for JSON."""
    return jax.tree.map(lambda x: x.tolist(), arrays)


def _teachers(snapshot: Snapshot) -> list[str]:
    """Returns the prefix of each part whose snapshot has draws from a box."""
    prefixes = [x.removesuffix("box") for x in snapshot if x.rpartition("/")[2] == "box"]
    return [x for x in prefixes if isinstance(snapshot.get(x + "draws"), Ticket)]
