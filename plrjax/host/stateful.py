"""A sampler, buffer or curriculum as an object that keeps its state and its random key."""

import dataclasses
import difflib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from plrjax import Curriculum, Replay, Trajectory
from plrjax._core import checks
from plrjax._core.description import Causes, Described, Numbers
from plrjax._core.types import Key, PyTree
from plrjax.curricula.base import tracked_actors
from plrjax.curricula.diagnosis import EQUAL_SCORES, kind_of, scores_differ, worth_a_warning
from plrjax.curricula.scouting import OnHost
from plrjax.envs.adapters.wrapping import layers
from plrjax.host import loans, padding, signals
from plrjax.host.arrays import as_arguments, as_numpy, as_numpy_sharing, from_tensor
from plrjax.host.padding import Arguments
from plrjax.host.saved import Saved
from plrjax.saving import old_features
from plrjax.saving.snapshots import is_key

_STATIC = ("n", "replace", "strategy", "uniform", "length")
_WRITES = ("add", "cut", "after_update")  # `insert`, `update...` and some `sample`s also write.
_STORED = ("levels", "extras")  # Arguments that a state stores in its fields of the same names.
_CHECK_AT = (10, 30, 100, 300, 1000)  # The counts of updates after which `diagnose` is called.
_PATIENCE = 100  # Updates that a warm-up may take without a warning.
_MANY_LEVELS = 1000  # A warm-up of fewer levels never gets a warning, however slow it is.
_FEW_DRAWS = 100  # After fewer draws, the scores may well be equal by chance.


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

    _config: Any
    _state: PyTree
    _loans: loans.Loans
    _seed: np.uint32
    _num_keys: int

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
        self._methods, self._num_updates, self._warned = _methods(type(config)), 0, set[str]()
        self._start(Saved(config, state, seed, num_keys=0))
        self.strict = strict

    @property
    def config(self) -> Any:
        """The config. It can be set to one whose floats differ, as to anneal a temperature."""
        return self._config

    @config.setter
    def config(self, config: Any) -> None:
        if _layout(config) != _layout(self._config):
            raise ValueError("only a config's floats can change, and not its kind, sizes or modes")
        with self._lock, signals.deferred():
            self._config, self._on_device = config, jax.device_put(config)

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
            return as_numpy(self._readable())

    def scout(self, play: Callable[[PyTree], Trajectory]) -> None:
        """Lets a curriculum play levels only to score them, if any are due.

        Other threads wait until this returns. If ``play`` raises, the state stays as it was.

        Args:
            play: ``levels -> Trajectory``, which plays each of [n] levels from a reset and returns
                a trajectory of [T, n]. It may be called several times, and T may differ each time.
        """
        if not isinstance(self._config, Curriculum):
            raise AttributeError(f"{type(self._config).__name__} has no method 'scout'")
        checks.function("play", play, "levels -> Trajectory")
        postponed: list = []

        def padded(key: Key, levels: PyTree) -> Trajectory:
            return padding.trajectory(play(as_numpy(levels)))

        with self._lock:
            self._refuse_if_scouting("scout")
            with signals.deferred():
                self._settle_loans()
            key = _key(self._seed, np.uint32(self._num_keys % 2**32))
            try:
                self._is_scouting = True
                on_host = OnHost(padded, postponed, self._on_device)
                after = _unshared(self._on_device.scout(key, self._state, on_host))
            finally:
                self._is_scouting = False
            with signals.deferred():
                for write in postponed:
                    after = _in_place(write, after)
                self._state, self._num_keys = after, self._num_keys + 1
                self._check_rejected("scout", after.num_rejected)

    def diagnose(self) -> Causes:
        """Says in words why the config is doing nothing now, if that is so.

        Returns:
            A message for each cause, by a short name for that cause. It is empty if all is well.
        """
        return self._config.diagnose(self._numbers()) if isinstance(self._config, Described) else {}

    def state_dict(self) -> dict[str, Any]:
        """Returns everything that ``load_state_dict`` needs to go on from this moment.

        Returns:
            A dict of plain values and NumPy arrays, to pickle. Later calls do not change them. On a
            CPU, an array of 4 MiB or more is a read-only view, and the next write has to copy that
            array unless you have dropped the view.
        """
        with self._lock:
            return self._now().to_dict(self._first_config)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restores the state, the random stream, and any floats that were set on the saved object.

        Args:
            saved: The result of ``state_dict``, of an object that was made with the same config.

        Raises:
            ValueError: If the saved config differs in any other way. The message names the field.
        """
        with self._lock:
            self._refuse_if_scouting("load_state_dict")
            fitting = old_features.carried_over(saved, self._config, self._readable())
            self._start(self._now().from_dict(fitting, self._first_config))
        if fitting is not saved:
            warnings.warn(old_features.NOTICE, stacklevel=2)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._methods:
            if name in _fields(self._config):
                owners = layers(self._config, "replay", Replay)
                return next(getattr(x, name) for x in owners if hasattr(x, name))
            known = ", ".join(self._methods)
            raise AttributeError(f"{type(self._config).__name__} has {known}; not {name!r}")
        signature, defaults, doc = self._methods[name]

        def method(*given: Any, **named: Any) -> Any:
            return self._call(name, defaults | signature.bind(*given, **named).arguments)

        vars(method)["__signature__"] = signature
        method.__name__, method.__doc__ = name, doc
        return method

    def __setattr__(self, name: str, value: Any) -> None:
        is_new = not (name.startswith("_") or name in vars(self) or hasattr(type(self), name))
        if is_new and "_strict" in vars(self) and name not in self._methods:
            fields, owner = _fields(self._config), type(self._config).__name__
            if name in fields:
                with self._lock:
                    self.config = self._config.replace(**{name: from_tensor(value)})
                return
            if type(self) is Stateful:  # A subclass may add attributes of its own.
                nearest = difflib.get_close_matches(name, fields, n=1)
                hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
                raise AttributeError(f"{owner} has no field {name!r} to set{hint}")
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._methods, *_fields(self._config)})

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            remade = "_lock", "_methods", "_on_device", "_loans"
            fields = {name: x for name, x in vars(self).items() if name not in remade}
            views = jax.tree.map(_view, self._readable())
            return fields | {"_state": views, "_is_scouting": False, "_warned": set(self._warned)}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._lock, self._methods = threading.RLock(), _methods(type(self._config))
        self._start(Saved(self._config, self._state, int(self._seed), self._num_keys))

    def _now(self) -> Saved:
        return Saved(self._config, self._readable(), int(self._seed), self._num_keys)

    def _start(self, saved: Saved) -> None:
        with signals.deferred():
            self._state, self._loans = loans.borrow(saved.state)
            self._config, self._on_device = saved.config, jax.device_put(saved.config)
            self._seed, self._num_keys = np.uint32(saved.seed), saved.num_keys
            self._rejected = int(self._state.num_rejected)
            self._num_actors = tracked_actors(self._state)

    def _readable(self) -> PyTree:
        if self._loans:
            self._state = loans.readable(self._state, self._loans)
        return self._state

    def _settle_loans(self) -> None:
        if self._loans:
            self._state = loans.settle(self._readable(), self._loans)

    def _refuse_if_scouting(self, name: str) -> None:
        if self._is_scouting:
            raise RuntimeError(f"play must not call {name} on the curriculum that is scouting")

    def _call(self, name: str, given: Arguments) -> Any:
        """Runs one of the config's methods on NumPy arguments, with this object's key and state."""
        draws = name == "sample" and not isinstance(self._config, Replay)
        is_update = name == "insert" or name.startswith("update")
        given |= {k: checks.plain(from_tensor(given[k])) for k in _STATIC if k in given}
        with self._lock:
            trim = self._prepare(name, given)
            static = tuple([(k, given.pop(k)) for k in _STATIC if k in given])
            method = getattr(type(self._config), name)
            if draws or is_update or name in _WRITES:
                result = self._change(name, method, given, static)
            else:
                method = Replay._sample_padded if method is Replay.sample else method
                result = _read(
                    self._on_device, self._readable(), self._counts(method), given, method, static
                )
                if isinstance(result, type(self._state)):
                    raise TypeError(f"{name} returns a state, so its name must begin with update")
                self._num_keys += _needs_key(method)
                is_gathered = method in (Replay._sample_padded, Replay.window)
                result = as_numpy_sharing(result) if is_gathered else as_numpy(result)
            if is_update:
                self._warn_if_idle()
        return trim(result) if trim else result

    def _change(self, name: str, method: Callable, given: Arguments, static: tuple) -> Any:
        """Calls a pure method that returns a state, or a state and a result, in place."""
        with self._lock:
            self._refuse_if_scouting(name)
            with signals.deferred():  # The old state is gone as soon as the call begins.
                self._settle_loans()
                call = self._on_device, self._state, self._counts(method), given, method, static
                self._state, result = _write(*call)
                self._num_keys += _needs_key(method)
                # This waits for the call, so the caller may then change the arrays it passed.
                result, rejected = as_numpy(result)
                self._check_rejected(name, rejected)
        return result

    def _counts(self, method: Callable) -> np.ndarray | None:
        """Returns the seed and the index of the method's key, or ``None`` if it takes no key."""
        if not _needs_key(method):
            return None
        return np.array([self._seed, self._num_keys % 2**32], np.uint32)

    def _prepare(self, name: str, given: Arguments) -> padding.Trim | None:
        """Casts and pads the arguments in place. Returns a function that trims the result."""
        config, state = self._config, self._state
        stored = () if isinstance(config, Curriculum) else _STORED
        stores = {k: getattr(state, k) for k in stored if hasattr(state, k)}
        if isinstance(config, Replay) and "items" in given:
            stores["items"] = config._like(state)
        given |= as_arguments({k: x for k, x in given.items() if k not in _STATIC}, stores)
        if given.get("beta") is not None:
            checks.fraction("beta", given["beta"])
        if "n" in given and not isinstance(config, Replay):
            return padding.trimming(padding.draws(given))
        if getattr(type(config), name) is Replay.sample:  # Strata and weights depend on the count.
            given["count"] = np.int32(count := padding.draws(given))
            return (lambda batch: batch._first(count)) if count < given["n"] else None
        if "trajectory" in given:
            padding.rollout(given, self._num_actors)
        elif hasattr(getattr(type(config), name), "is_row_by_row"):
            return padding.trimming(padding.rows(given, has_mask=False))
        elif isinstance(config, Curriculum):  # Any other method is a subclass's own.
            return None
        elif name == "add":
            padding.items(given, config, stores["items"])
        elif name in ("insert", "update", "update_scores", "update_outcomes"):
            padding.rows(given)
        elif name == "window":
            count = padding.rows(given, has_mask=False)
            return lambda tree: jax.tree.map(lambda x: x[:, :count], tree)
        return None

    def _numbers(self) -> Numbers:
        return {name: x.item() for name, x in self._call("metrics", {}).items() if x.size == 1}

    def _warn_if_idle(self) -> None:
        """Warns, once for each cause, of what the config's ``diagnose`` finds."""
        self._num_updates += 1
        if self._num_updates not in _CHECK_AT or not isinstance(self._config, Described):
            return
        metrics = self._numbers()
        if scores_differ(metrics):  # If they are equal later, all levels have been mastered.
            self._warned.add(EQUAL_SCORES)
        excused = EQUAL_SCORES in self._warned or metrics.get("num_draws", _FEW_DRAWS) < _FEW_DRAWS
        due = worth_a_warning(self._config, metrics, self._num_updates, _PATIENCE, 0, _MANY_LEVELS)
        for cause, message in due.items():
            if cause not in self._warned and not (excused and kind_of(cause) == EQUAL_SCORES):
                self._warned.add(cause)
                warnings.warn(f"{type(self._config).__name__}: {message}", stacklevel=4)

    def _check_rejected(self, name: str, total: Any) -> None:
        before, self._rejected = self._rejected, int(total)
        if self._strict and self._rejected > before:
            raise ValueError(
                f"{name} skipped {self._rejected - before} bad rows or episodes, and took the "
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


class _Method(NamedTuple):
    signature: inspect.Signature  # Without `self`, `key` and `state`.
    defaults: Arguments
    doc: str | None


def _methods(kind: type) -> dict[str, _Method]:
    """Returns the public methods of a class that take a state, by name."""
    found = {}
    for name, function in inspect.getmembers(kind, inspect.isfunction):
        parameters = inspect.signature(function).parameters
        if "state" in parameters and not name.startswith("_"):
            left = [p for p in parameters.values() if p.name not in ("self", "key", "state")]
            defaults = {p.name: p.default for p in left if p.default is not p.empty}
            found[name] = _Method(inspect.Signature(left), defaults, inspect.getdoc(function))
    return found


@functools.cache
def _needs_key(function: Callable) -> bool:
    return "key" in inspect.signature(function).parameters


@jax.jit
def _key(seed: jax.Array, index: jax.Array) -> Key:
    return jax.random.fold_in(jax.random.key(seed), index)


def spare_key(seed: int) -> Key:
    """Returns a key of this seed that a ``Stateful`` would reach only at its 2**32nd call."""
    seed = checks.count("seed", seed, minimum=0, maximum=2**32 - 1)
    return _key(np.uint32(seed), np.uint32(2**32 - 1))


def _apply(
    config: Any, state: PyTree, counts: Any, given: Arguments, method: Callable, static: tuple
) -> Any:
    key = {} if counts is None else {"key": _key(*counts)}
    return method(config, **key, state=state, **given, **dict(static))


_read = jax.jit(_apply, static_argnums=(4, 5))


@functools.partial(jax.jit, static_argnums=(4, 5), donate_argnums=1)
def _write(
    config: Any, state: PyTree, counts: Any, given: Arguments, method: Callable, static: tuple
) -> tuple[PyTree, tuple[Any, jax.Array]]:
    result = _apply(config, state, counts, given, method, static)
    state, result = result if type(result) is tuple else (result, None)
    return state, (result, state.num_rejected)


@functools.partial(jax.jit, donate_argnums=1)
def _in_place(write: jax.tree_util.Partial, state: PyTree) -> PyTree:
    return write(state)


def _unshared(state: PyTree) -> PyTree:
    """Copies a state that has one array in two places, as an array cannot be donated twice."""
    leaves = jax.tree.leaves(state)
    return state if len(set(map(id, leaves))) == len(leaves) else loans.copy(state)
