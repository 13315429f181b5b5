"""A sampler, buffer or curriculum as an object that keeps its state and its random key."""

import contextlib
import functools
import inspect
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from plrjax import Curriculum, LevelBuffer, Replay, TaskSampler, Trajectory
from plrjax._core import checks
from plrjax._core.control import strongly_typed
from plrjax._core.types import Key, PyTree
from plrjax.curricula.scouting import OnHost
from plrjax.host import padding
from plrjax.host.arrays import as_arguments, as_numpy
from plrjax.host.padding import Arguments
from plrjax.runs.storage import snapshots
from plrjax.runs.storage.descriptions import check_same, describe

FORMAT_VERSION = 1

_STATIC = ("n", "replace", "strategy", "uniform", "length")
_WRITES = ("insert", "add", "cut", "after_update")  # And all whose names begin with "update".


class Stateful:
    """Has the methods of a config, without ``key`` and ``state``. It is safe to use from threads.

    >>> sampler = TaskSampler(3, temperature=1.0, staleness_coef=0.0)
    >>> tasks = Stateful(sampler, sampler.init(), seed=0)
    >>> tasks.update_scores([0, 1, 2], [3.0, 2.0, 1.0])
    >>> (11 * tasks.sample_weights()).round().tolist(), tasks.sample(5).shape
    ([6.0, 3.0, 2.0], (5,))

    The i-th call that needs a key, from 0, gets ``fold_in(key(seed), i)``. The state is updated in
    place. Batches are padded, so a method compiles once for each power of two of their length.

    Args:
        config: A ``TaskSampler``, a ``LevelBuffer``, a replay buffer or a curriculum.
        state: From its ``init``. It is copied.
        strict: Whether a call that skipped a bad value, such as a NaN score or a task out of range,
            raises ``ValueError``. The good rows of that call have been taken all the same.
    """

    _config: Any
    _state: PyTree
    _seed: np.uint32
    _num_keys: int

    def __init__(self, config: Any, state: PyTree, seed: int = 0, *, strict: bool = True) -> None:
        if not isinstance(config, TaskSampler | LevelBuffer | Replay | Curriculum):
            raise TypeError(
                "config must be a TaskSampler, a LevelBuffer, a replay buffer or a curriculum, "
                f"got {type(config).__name__}"
            )
        if not hasattr(state, "num_draws" if isinstance(config, Curriculum) else "num_rejected"):
            name = type(config).__name__
            raise TypeError(f"state must come from {name}.init, got {type(state).__name__}")
        checks.size("seed", seed, minimum=0, maximum=2**32 - 1)
        checks.flag("strict", strict)
        self._config, self._strict, self._lock = config, strict, threading.RLock()
        self._methods = _methods(type(config))
        self._on_device, self._is_scouting = jax.device_put(config), False
        jax.eval_shape(config.metrics, state)  # It refuses another config's state.
        self._start(state, seed, num_keys=0)

    @property
    def config(self) -> Any:
        """It can be set to one whose floats differ, as to anneal a temperature."""
        return self._config

    @config.setter
    def config(self, config: Any) -> None:
        new, old = (jax.tree.structure(x) for x in (config, self._config))
        if new != old:  # type: ignore[operator]
            raise ValueError("only a config's floats can change, and not its kind, sizes or modes")
        with self._lock:
            self._config, self._on_device = config, jax.device_put(config)

    @property
    def state(self) -> PyTree:
        """A copy of the whole state, in NumPy arrays."""
        with self._lock:
            return as_numpy(self._state)

    def scout(self, play: Callable[[PyTree], Trajectory]) -> None:
        """Lets a curriculum try levels out. ``play(levels)`` plays each of them from a reset.

        Its trajectories may differ in length. Other threads wait until this returns.
        """
        if not isinstance(self._config, Curriculum):
            raise AttributeError(f"{type(self._config).__name__} has no method 'scout'")
        checks.function("play", play, "levels -> Trajectory")
        on_host = OnHost(lambda key, levels: padding.trajectory(play(as_numpy(levels))))
        with self._lock:
            key = _key(self._seed, np.uint32(self._num_keys % 2**32))
            self._is_scouting = True
            try:
                after = self._on_device.scout(key, self._state, on_host)
            finally:
                self._is_scouting = False
            self._state, self._num_keys = _unshared(after), self._num_keys + 1
            self._check_rejected("scout", self._state.num_rejected)

    def state_dict(self) -> dict[str, Any]:
        """Plain values and NumPy arrays, to pickle."""
        with self._lock:
            leaves, arrays = snapshots.take(self._state)
            counts = {"seed": int(self._seed), "num_keys": self._num_keys}
        return {
            "format_version": FORMAT_VERSION,
            "config": describe(self._config),
            "leaves": list(map(tuple, leaves)),
            "arrays": arrays,
            **counts,
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Goes on as the object that saved it would. Another config is refused, by its field."""
        version = saved.get("format_version") if isinstance(saved, dict) else None
        if version != FORMAT_VERSION:
            raise ValueError(
                f"saved must be a state_dict of format_version {FORMAT_VERSION}, got {version!r}"
            )
        check_same(saved["config"], describe(self._config))
        leaves = [snapshots.Leaf(name, tuple(shape), kind) for name, shape, kind in saved["leaves"]]
        with self._lock:
            state = snapshots.Snapshot(leaves, saved["arrays"]).to_tree(self._state)
            self._start(state, saved["seed"], saved["num_keys"])

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._methods:
            known = ", ".join(self._methods)
            raise AttributeError(f"{type(self._config).__name__} has {known}; not {name!r}")
        signature = self._methods[name]

        def method(*given: Any, **named: Any) -> Any:
            bound = signature.bind(*given, **named)
            bound.apply_defaults()
            return self._call(name, dict(bound.arguments))

        vars(method)["__signature__"] = signature
        method.__name__, method.__doc__ = name, inspect.getdoc(getattr(self._config, name))
        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._methods})

    def __reduce__(self) -> tuple[Any, ...]:
        make = functools.partial(Stateful, strict=self._strict)
        with self._lock:
            return make, (self._config, self.state, int(self._seed)), {"_num_keys": self._num_keys}

    def _start(self, state: PyTree, seed: int, num_keys: int) -> None:
        self._state = _copy(state)
        self._seed, self._num_keys = np.uint32(seed), num_keys
        self._rejected = int(self._state.num_rejected)

    def _call(self, name: str, given: Arguments) -> Any:
        draws = name == "sample" and not isinstance(self._config, Replay)
        writes = draws or name in _WRITES or name.startswith("update")
        given |= as_arguments({k: x for k, x in given.items() if k not in _STATIC})
        if given.get("beta") is not None:
            checks.fraction("beta", given["beta"])
        with self._lock:
            if writes and self._is_scouting:
                raise RuntimeError(f"play must not call {name} on the curriculum that is scouting")
            trim = self._pad(name, given)
            static = tuple((k, given.pop(k)) for k in _STATIC if k in given)
            counts = np.array([self._seed, self._num_keys % 2**32], np.uint32)
            call = self._on_device, self._state, counts, given, name, static
            if writes:
                with _uninterrupted():  # The old state is gone as soon as the call begins.
                    self._state, result, rejected = _write(*call)
            elif isinstance(result := _read(*call), type(self._state)):
                raise TypeError(f"{name} returns a state, so its name must begin with update")
            self._num_keys += _needs_key(getattr(type(self._config), name))
            result = as_numpy(result)  # This waits, so the caller may now change its arrays.
            if writes:
                self._check_rejected(name, rejected)
        return trim(result) if trim else result

    def _pad(self, name: str, given: Arguments) -> padding.Trim | None:
        """Returns what takes the padding off the result."""
        config, state = self._config, self._state
        if "n" in given:  # A replay batch's strata and weights depend on its exact size.
            return None if isinstance(config, Replay) else padding.first(padding.draws(given))
        if "trajectory" in given:
            padding.rollout(given, padding.actors_of(state))
        elif isinstance(config, Curriculum):  # Any other method is a subclass's own.
            return None
        elif name == "add":
            padding.items(given, config, state.items)
        elif name in ("insert", "update", "update_scores", "update_outcomes"):
            padding.rows(given)
        elif name == "find":
            count = padding.rows(given, has_mask=False)
            _conform(given, state)
            return padding.first(count)
        elif name == "window":
            count = padding.rows(given, has_mask=False)
            return lambda tree: jax.tree.map(lambda x: x[:, :count], tree)
        _conform(given, state)
        return None

    def _check_rejected(self, name: str, total: jax.Array) -> None:
        before, self._rejected = self._rejected, int(total)
        if self._strict and self._rejected > before:
            raise ValueError(
                f"{name} skipped {self._rejected - before} bad rows or episodes, and took the "
                "others. A bad one has a NaN or an infinity, a negative priority, more successes "
                "than trials, or a task or mode out of range"
            )


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C."""
    handler, received = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


def _conform(given: Arguments, state: PyTree) -> None:
    """Casts what is to be stored, since ``jit`` would wrap 64-bit integers around unseen."""
    for name in given.keys() & {"items", "levels", "extras"}:
        if leaves := jax.tree.leaves(given[name]):
            store = getattr(state, name)
            one = next(iter(jax.tree.leaves(store)), leaves[0])
            batch = leaves[0].shape[: max(leaves[0].ndim - one.ndim + 1, 1)]
            given[name] = checks.rows_like(name, given[name], store, *batch)


def _methods(kind: type) -> dict[str, inspect.Signature]:
    """Those that take a state, with the arguments that the user still gives."""
    found = {}
    for name, function in inspect.getmembers(kind, inspect.isfunction):
        parameters = inspect.signature(function).parameters
        if "state" in parameters and not name.startswith("_"):
            left = [p for p in parameters.values() if p.name not in ("self", "key", "state")]
            found[name] = inspect.Signature(left)
    return found


@functools.cache
def _needs_key(function: Callable) -> bool:
    return "key" in inspect.signature(function).parameters


@jax.jit
def _key(seed: jax.Array, index: jax.Array) -> Key:
    return jax.random.fold_in(jax.random.key(seed), index)


def _apply(
    config: Any, state: PyTree, counts: jax.Array, given: Arguments, name: str, static: tuple
) -> Any:
    key = {"key": _key(*counts)} if _needs_key(getattr(type(config), name)) else {}
    return getattr(config, name)(**key, state=state, **given, **dict(static))


_read = jax.jit(_apply, static_argnums=(4, 5))


@functools.partial(jax.jit, static_argnums=(4, 5), donate_argnums=1)
def _write(
    config: Any, state: PyTree, counts: jax.Array, given: Arguments, name: str, static: tuple
) -> tuple[PyTree, Any, jax.Array]:
    result = _apply(config, state, counts, given, name, static)
    state, result = result if name == "sample" else (result, None)
    return state, result, state.num_rejected


@jax.jit
def _copy(state: PyTree) -> PyTree:
    return jax.tree.map(jnp.copy, strongly_typed(state))


def _unshared(state: PyTree) -> PyTree:
    """One array cannot be donated twice, so a state that has one in two places is copied."""
    leaves = jax.tree.leaves(state)
    return state if len(set(map(id, leaves))) == len(leaves) else _copy(state)
