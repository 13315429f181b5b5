"""Serves a policy to a loop outside JAX."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from plrjax import Decision, Policy
from plrjax._core import checks
from plrjax._core.control import repeated, select
from plrjax._core.types import PyTree
from plrjax.host import padding
from plrjax.host.arrays import as_arrays, as_numpy, to_numpy
from plrjax.host.stateful import spare_key


class Actor:
    """A policy that turns batches of observations into actions, in NumPy.

    Args:
        make_policy: ``(params, greedy) -> Policy``, such as an agent's ``policy`` method.
        params: The policy's parameters, which are copied. Set ``actor.params`` to swap them, from
            any thread.
        seed: The seed of the random stream, from 0 to 2**32 - 1.
        worker: The number of this worker. Each pair of ``seed`` and ``worker`` has its own random
            stream.
    """

    def __init__(
        self,
        make_policy: Callable[[PyTree, bool], Policy],
        params: PyTree,
        *,
        seed: int = 0,
        worker: int = 0,
    ) -> None:
        checks.function(
            "make_policy", make_policy, "(params, greedy) -> Policy, such as agent.policy"
        )
        own = spare_key(seed)
        worker = checks.count("worker", worker, minimum=0, maximum=2**32 - 1)
        self._params = jax.tree.map(jnp.array, params)
        self._key = jax.random.fold_in(own, np.uint32(worker))
        self._initial = make_policy(self._params, False).initial_memory
        self._memory: PyTree = None
        self._make_policy = make_policy
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: x for name, x in vars(self).items() if name not in ("_act", "_lock")}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._act = jax.jit(functools.partial(_act, self._make_policy), static_argnums=0)
        self._lock = threading.RLock()  # Re-entrant, as a signal handler may pickle it in a call.

    @classmethod
    def from_run(
        cls, run_folder: str | os.PathLike[str], index: int = 0, *, seed: int = 0, worker: int = 0
    ) -> Self:
        """Loads an agent from the last checkpoint of a run.

        Args:
            run_folder: The run's folder.
            index: Which agent, counted along the run's seeds and settings.
            seed: The seed of the actor's random stream.
            worker: The number of this worker. Each worker has its own random stream.

        Returns:
            An actor with that agent's policy and parameters.
        """
        from plrjax.runs.storage.run import agent  # Nothing else here needs run folders.

        return cls(*agent(run_folder, index), seed=seed, worker=worker)

    @property
    def params(self) -> PyTree:
        """The parameters in use. Set them to swap them, which compiles nothing."""
        return self._params

    @params.setter
    def params(self, params: PyTree) -> None:
        """Swaps the parameters. A call in progress ends with the old ones."""
        stacked = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), self._params)
        self._params = jax.tree.map(jnp.array, checks.rows_like("params", params, stacked))

    def act(
        self, observations: PyTree, reset: ArrayLike | None = None, *, greedy: bool = False
    ) -> Decision:
        """Chooses an action for each of a batch of observations.

        Args:
            observations: [B] the observations, as arrays or pytrees of them.
            reset: [B] for a recurrent policy, a mask of the rows that begin an episode. ``None``
                resets no row. B must then stay the same from call to call, unless every row is
                reset.
            greedy: Whether to take the policy's greedy action in place of a random one.

        Returns:
            A ``Decision`` of [B] NumPy arrays: the ``action``, and whatever else the policy gives,
            such as a ``value``.
        """
        checks.flag("greedy", greedy := checks.plain(greedy))
        observations = as_arrays("observations", observations)
        count = checks.batch_size("observations", observations)
        reset = np.zeros(count, bool) if reset is None else to_numpy(reset, bool)
        checks.shape("reset", reset, (count,))
        size = padding.bucket(count, 1)
        with self._lock:
            if self._initial is not None and (self._memory is None or reset.all()):
                fill = functools.partial(np.repeat, repeats=size, axis=0)
                self._memory = jax.tree.map(lambda x: fill(np.asarray(x)[None]), self._initial)
                self._count = count
            if self._initial is not None and count != self._count:
                raise ValueError(
                    f"observations must have the {self._count} rows that the policy has a memory "
                    f"for, got {count}; reset all rows to change their number"
                )
            padded = padding.pad((observations, reset), size)
            self._key, self._memory, decision = self._act(
                greedy, self._params, self._key, self._memory, *padded
            )
            return padding.first(count)(as_numpy(decision))


def _act(
    make_policy: Callable[[PyTree, bool], Policy],
    greedy: bool,
    params: PyTree,
    key: jax.Array,
    memory: PyTree,
    observations: PyTree,
    reset: jax.Array,
) -> tuple[jax.Array, PyTree, Decision]:
    policy = make_policy(params, greedy)
    key, own = jax.random.split(key)
    fresh = repeated(policy.initial_memory, len(reset))
    return key, *policy.act(own, select(reset, fresh, memory), observations)
