"""A sampler, buffer or curriculum as an object that keeps its state and its random key."""

import dataclasses
import difflib
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from plrjax import Curriculum, Replay, Trajectory
from plrjax._core import checks
from plrjax._core.description import Causes, Described, Numbers
from plrjax._core.types import Key, PyTree
from plrjax.curricula.diagnosis import CHECK_AT, warn_if_idle
from plrjax.curricula.scouting import OnHost
from plrjax.envs.adapters.wrapping import layers
from plrjax.host import loans, padding, signals
from plrjax.host.arrays import as_numpy, from_tensor
from plrjax.host.calls import nth_key
from plrjax.host.holder import Holder
from plrjax.host.methods import Method, Shapes, methods_of
from plrjax.host.padding import Arguments
from plrjax.host.saved import Saved
from plrjax.saving import old_features
from plrjax.saving.snapshots import is_key


class Stateful:
    """A sampler, buffer or curriculum with its own state and key, for use outside JAX.

    It has the methods of its config, without their ``key`` and ``state`` arguments. They take and
    give NumPy arrays, and several threads may call them.

    >>> import plrjax
    >>> sampler = plrjax.TaskSampler(3, temperature=1.0, staleness_coef=0.0)
    >>> tasks = Stateful(sampler, sampler.init(), seed=0)
    >>> tasks.update_scores([0, 1, 2], [3.0, 2.0, 1.0])
    >>> (11 * tasks.sample_weights()).round().tolist(), tasks.sample(5).shape
    ([6.0, 3.0, 2.0], (5,))

    The i-th call that needs a key, from 0, gets ``fold_in(key(seed), i)``. The state is updated in
    place. Batches are padded, so a method compiles once for each power of two of their length. A
    signal handler may save the object or raise: it finds the state from before a call or after it.
    What the config's ``diagnose`` finds is given as a warning, once for each cause.

    The config's fields are attributes too, and its floats can be set: ``tasks.temperature = 0.5``.
    Any array that a method takes may be a PyTorch tensor, on any device.

    Args:
        config: A ``TaskSampler``, a ``LevelBuffer``, a replay buffer or a curriculum.
        state: The result of the config's ``init``. Your own copy is never changed. A large array is
            copied only if you still refer to it at the first write.
        seed: The seed of the random keys, from 0 to 2**32 - 1.
        strict: Whether a call that skipped a bad value, such as a NaN score or a task out of range,
            raises ``ValueError``. The good rows of that call have been taken all the same.
    """

    _holder: Holder

    def __init__(self, config: Any, state: PyTree, seed: int = 0, *, strict: bool = True) -> None:
        if not (hasattr(type(config), "sample") and hasattr(type(config), "metrics")):
            raise TypeError(
                "config must be a TaskSampler, a LevelBuffer, a replay buffer or a curriculum, "
                f"got {type(config).__name__}"
            )
        if not hasattr(state, "num_draws" if isinstance(config, Curriculum) else "num_rejected"):
            name = type(config).__name__
            raise TypeError(f"state must come from {name}.init, got {type(state).__name__}")
        seed = checks.count("seed", seed, minimum=0, maximum=2**32 - 1)
        jax.eval_shape(config.metrics, state)  # This refuses another config's state.
        self._first_config, self._lock, self._is_scouting = config, threading.RLock(), False
        self._methods, self._num_updates, self._warned = methods_of(type(config)), 0, set[str]()
        self._start(Saved(config, state, seed, num_keys=0))
        self.strict = strict

    @property
    def config(self) -> Any:
        """The config. It can be set to one whose floats differ, as to anneal a temperature."""
        return self._holder.config

    @config.setter
    def config(self, config: Any) -> None:
        if _layout(config) != _layout(self.config):
            raise ValueError("only a config's floats can change, and not its kind, sizes or modes")
        with self._lock:
            self._holder.set_config(config)

    @property
    def strict(self) -> bool:
        """Whether a call that skipped a bad value raises ``ValueError``. It can be set."""
        return self._strict

    @strict.setter
    def strict(self, strict: bool) -> None:
        checks.flag("strict", strict)
        self._strict = bool(strict)

    @property
    def state(self) -> PyTree:
        """A copy of the whole state, in NumPy arrays."""
        with self._lock:
            return as_numpy(self._state)

    def scout(self, play: Callable[[PyTree], Trajectory]) -> None:
        """Lets a curriculum play levels only to score them, if any are due.

        Other threads wait until this returns. If ``play`` raises, the state stays as it was.

        Args:
            play: ``levels -> Trajectory``, which plays each of [n] levels from a reset and returns
                a trajectory of [T, n]. It may be called several times, and T may differ each time.
        """
        if not isinstance(self.config, Curriculum):
            raise AttributeError(f"{type(self.config).__name__} has no method 'scout'")
        checks.function("play", play, "levels -> Trajectory")
        postponed: list = []

        def padded(key: Key, levels: PyTree) -> Trajectory:
            return padding.trajectory(play(as_numpy(levels)))

        with self._lock:
            self._refuse_if_scouting("scout")
            with signals.deferred():
                self._holder.own()
            try:
                self._is_scouting, config = True, self._holder.on_device.tree
                on_host = OnHost(padded, postponed, config)
                after = _unshared(config.scout(self._holder.key, self._state, on_host))
            finally:
                self._is_scouting = False
            with signals.deferred():
                for write in postponed:
                    after = _in_place(write, after)
                self._check_rejected("scout", self._holder.advance(after))

    def diagnose(self) -> Causes:
        """Says in words why the config is doing nothing now, if that is so.

        Returns:
            A message for each cause, by a short name for that cause. It is empty if all is well.
        """
        return self.config.diagnose(self._numbers()) if isinstance(self.config, Described) else {}

    def state_dict(self) -> dict[str, Any]:
        """Returns everything that ``load_state_dict`` needs to go on from this moment.

        Returns:
            A dict of plain values and NumPy arrays, to pickle. Later calls do not change them. On a
            CPU, an array of 4 MiB or more is a read-only view, and the next write has to copy that
            array unless you have dropped the view.
        """
        with self._lock:
            return self._holder.saved().to_dict(self._first_config)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restores the state, the random stream, and any floats that were set on the saved object.

        Args:
            saved: The result of ``state_dict``, of an object that was made with the same config.

        Raises:
            ValueError: If the saved config differs in any other way. The message names the field.
        """
        with self._lock:
            self._refuse_if_scouting("load_state_dict")
            fitting = old_features.carried_over(saved, self.config, self._state)
            self._start(self._holder.saved().from_dict(fitting, self._first_config))
        if fitting is not saved:
            warnings.warn(old_features.NOTICE, stacklevel=2)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._methods:
            if name in _fields(self.config):
                owners = layers(self.config, "replay", Replay)
                return next(getattr(x, name) for x in owners if hasattr(x, name))
            known = ", ".join(self._methods)
            raise AttributeError(f"{type(self.config).__name__} has {known}; not {name!r}")
        about = self._methods[name]

        def method(*given: Any, **named: Any) -> Any:
            return self._call(about, given, named)

        vars(method)["__signature__"] = about.signature
        method.__name__, method.__doc__ = name, about.doc
        return method

    def __setattr__(self, name: str, value: Any) -> None:
        is_new = not (name.startswith("_") or name in vars(self) or hasattr(type(self), name))
        if is_new and "_strict" in vars(self) and name not in self._methods:
            fields, owner = _fields(self.config), type(self.config).__name__
            if name in fields:
                with self._lock:
                    self.config = self.config.replace(**{name: from_tensor(value)})
                return
            if type(self) is Stateful:  # A subclass may add attributes of its own.
                nearest = difflib.get_close_matches(name, fields, n=1)
                hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
                raise AttributeError(f"{owner} has no field {name!r} to set{hint}")
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._methods, *_fields(self.config)})

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            remade = "_lock", "_methods", "_holder", "_shapes"
            fields = {name: x for name, x in vars(self).items() if name not in remade}
            saved = self._holder.saved()
            held = saved._replace(state=jax.tree.map(_view, saved.state))._asdict()
            own = {"_is_scouting": False, "_warned": set(self._warned)}
            return fields | own | {f"_{name}": x for name, x in held.items()}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        held = {x: vars(self).pop(f"_{x}") for x in Saved._fields if f"_{x}" in fields}
        # A pickle of format 1 has called the constructor, and adds only the count of keys.
        saved = self._holder.saved()._replace(**held) if "_holder" in vars(self) else Saved(**held)
        self._lock, self._methods = threading.RLock(), methods_of(type(saved.config))
        self._start(saved._replace(seed=int(saved.seed)))

    @property
    def _state(self) -> PyTree:
        return self._holder.state

    def _start(self, saved: Saved) -> None:
        self._shapes, self._holder = Shapes.of(saved.config, saved.state), Holder(saved)

    def _refuse_if_scouting(self, name: str) -> None:
        if self._is_scouting:
            raise RuntimeError(f"play must not call {name} on the curriculum that is scouting")

    def _call(self, method: Method, by_place: tuple, by_name: Arguments) -> Any:
        """Runs one of the config's methods on NumPy arguments, with this object's key and state."""
        given, static, trim = method.prepare(by_place, by_name, self._shapes)
        with self._lock:
            if method.writes:
                result = self._change(method.name, method.function, given, static)
            else:
                result, _ = self._holder.call(method.function, False, given, static)
            if method.is_update:
                self._warn_if_idle()
        return trim(result) if trim else result

    def _change(self, name: str, method: Callable, given: Arguments, static: tuple) -> Any:
        """Calls a pure method that returns a state, or a state and a result, in place."""
        with self._lock:
            self._refuse_if_scouting(name)
            result, num_rejected = self._holder.call(method, True, given, static)
            self._check_rejected(name, num_rejected)
        return result

    def _numbers(self) -> Numbers:
        metrics = self._call(self._methods["metrics"], (), {})
        return {name: x.item() for name, x in metrics.items() if x.size == 1}

    def _warn_if_idle(self) -> None:
        """Warns, once for each cause, of what the config's ``diagnose`` finds."""
        self._num_updates += 1
        if self._num_updates in CHECK_AT and isinstance(self.config, Described):
            warn_if_idle(self.config, self._numbers(), self._num_updates, self._warned)

    def _check_rejected(self, name: str, count: int) -> None:
        if self._strict and count > 0:
            raise ValueError(
                f"{name} skipped {count} bad rows or episodes, and took the "
                "others. A bad row has a NaN or an infinity, a negative priority, more successes "
                "than trials, or a task or mode out of range"
            )


def _fields(config: Any) -> list[str]:
    """Returns the names of the fields of a config, and of any buffers that it wraps."""
    return [field.name for x in layers(config, "replay", Replay) for field in dataclasses.fields(x)]


def _layout(config: Any) -> tuple[Any, list[tuple[int, ...]]]:
    """Returns the structure and the shapes of a config, which must never change."""
    leaves, structure = jax.tree.flatten(config)
    return structure, list(map(np.shape, leaves))


def _view(leaf: jax.Array) -> Any:
    """Returns a leaf in a form to pickle, with no copy on a CPU."""
    return leaf if is_key(leaf) else np.asarray(leaf)


def spare_key(seed: int) -> Key:
    """Returns a key of this seed that a ``Stateful`` would reach only at its 2**32nd call."""
    seed = checks.count("seed", seed, minimum=0, maximum=2**32 - 1)
    return nth_key(np.uint32(seed), np.uint32(2**32 - 1))


@functools.partial(jax.jit, donate_argnums=1)
def _in_place(write: jax.tree_util.Partial, state: PyTree) -> PyTree:
    return write(state)


def _unshared(state: PyTree) -> PyTree:
    """Copies a state that has one array in two places, as an array cannot be donated twice."""
    leaves = jax.tree.leaves(state)
    return state if len(set(map(id, leaves))) == len(leaves) else loans.copy(state)
