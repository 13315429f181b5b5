"""PPO for the multi-task networks, which also splits a splitting network as it learns."""

import dataclasses
from collections.abc import Mapping
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from plrjax._core import checks, rules
from plrjax._core.arrays import is_at
from plrjax._core.config import static
from plrjax._core.control import select, when
from plrjax._core.types import Key, Metrics, Private, PyTree, Scalar
from plrjax.agents.base import floats
from plrjax.agents.distributions import Categorical
from plrjax.agents.multi_task.conflicts import Conflicts
from plrjax.agents.multi_task.meta_splitting import MetaSplittingNetwork
from plrjax.agents.multi_task.splitting import SplittingNetwork
from plrjax.agents.multi_task.trunk import TrunkNetwork
from plrjax.agents.ppo import PPO, PPOState
from plrjax.rollouts import Steps
from plrjax.scoring.trajectory import Trajectory, checked

Network: TypeAlias = TrunkNetwork | SplittingNetwork | MetaSplittingNetwork


class MultiTaskPPOState(PPOState):
    """The state of ``MultiTaskPPO``.

    ``params`` holds all the network's variables, of which only ``"params"`` is trained.

    Attributes:
        num_rejected: The number of steps whose task was out of range. Such steps give no gradient.
    """

    num_rejected: Int[Array, ""]
    # How the tasks' gradients have differed since the last split, if the network can split.
    conflicts: Private[Conflicts | None] = None


class MultiTaskPPO(PPO):
    """PPO for a multi-task network and discrete actions.

    An observation must be a dict ``{"features": [n] floats, "task": an integer}``. The options
    ``normalize_observations`` and ``scale_rewards`` must stay off.

    A ``SplittingNetwork`` is split between the two tasks whose mean gradients since the last split
    differ most. An update makes at most one split, and clones Adam's moments with the weights.

    Attributes:
        network: A ``TrunkNetwork``, ``SplittingNetwork`` or ``MetaSplittingNetwork``, whose outputs
            are a logit for each action and then the value.
        split_threshold: A splitting network is split once the squared distance between two tasks'
            mean gradients is this many times what noise would give.
    """

    network: Network = static()  # type: ignore[assignment]
    _: dataclasses.KW_ONLY
    split_threshold: rules.NonNegative = 5.0

    def __post_init__(self) -> None:
        checks.instance("network", self.network, Network)
        checks.size("network.num_outputs (the actions and the value)", self.network.num_outputs, 2)
        if self.normalize_observations or self.scale_rewards:
            raise ValueError(
                "normalize_observations and scale_rewards must be off in MultiTaskPPO, since all "
                "tasks would share the statistics; scale either with plrjax.envs.Transformed"
            )
        super().__post_init__()

    def init(self, key: Key, observation: PyTree) -> MultiTaskPPOState:
        variables = self.network.init(key, *_inputs(observation, 0))
        moments = self._optimizer().init(floats(variables["params"]))
        state = MultiTaskPPOState(variables, moments, jnp.int32(0), jnp.int32(0))
        if not isinstance(self.network, SplittingNetwork) or self.network.capacity == 1:
            return state
        return state.replace(conflicts=Conflicts.none(self.network, variables))

    def update(
        self,
        key: Key,
        state: PPOState,
        trajectory: Trajectory,
        steps: Steps,
        progress: Scalar = 0.0,
    ) -> tuple[MultiTaskPPOState, Metrics]:
        """Splits the network if two tasks conflict, and then learns from the rollout as PPO does.

        A split changes no output, so the rollout is still on-policy after it.

        Args:
            key: A random key.
            state: The agent's state, from this class's ``init``.
            trajectory: [T, B] rewards, endings and values from a rollout of
                ``policy(state.params)``. Advantages are added if they are missing.
            steps: [T, B] the same rollout's observations, actions and log-probabilities.
            progress: The share of the run that is done, from 0 to 1, for the learning rate.

        Returns:
            The new state, and PPO's metrics with ``num_rejected``. A splitting network adds
            ``copies/layer_k``, the number of copies that layer k has in use.
        """
        state = checks.state(state, MultiTaskPPOState, "MultiTaskPPO")
        network, trajectory = self.network, checked(trajectory)
        if isinstance(network, SplittingNetwork) and state.conflicts is not None:
            state = when(
                (network.num_copies(state.params) < network.capacity).any(),
                lambda old: self._split(network, old, trajectory, steps),
                state,
            )

        learned, metrics = super().update(key, state, trajectory, steps, progress)
        _, tasks = _inputs(steps.observation, 2)
        unknown = ((tasks < 0) | (tasks >= network.num_tasks)).sum(dtype=jnp.int32)
        num_rejected = state.num_rejected + jnp.minimum(unknown, 2**31 - 1 - state.num_rejected)
        state = cast(MultiTaskPPOState, learned).replace(num_rejected=num_rejected)
        metrics["num_rejected"] = num_rejected
        if isinstance(network, SplittingNetwork):
            used = zip(network.layer_names, network.num_copies(state.params), strict=True)
            metrics |= {f"copies/{name}": count for name, count in used}
        return state, metrics

    def _initial_memory(self) -> None:
        return None

    def _parts(self, params: PyTree) -> tuple[PyTree, PyTree]:
        return params["params"], params

    def _joined(self, trained: PyTree, variables: PyTree) -> PyTree:
        return {**variables, "params": trained}

    def _apply(
        self, trained: PyTree, variables: PyTree, memory: None, observation: PyTree, done: jax.Array
    ) -> PyTree:
        inputs = _inputs(observation, done.ndim)
        outputs: PyTree = self.network.apply(self._joined(trained, variables), *inputs)
        return None, *_heads(outputs)

    def _split(
        self,
        network: SplittingNetwork,
        state: MultiTaskPPOState,
        trajectory: Trajectory,
        steps: Steps,
    ) -> MultiTaskPPOState:
        """Adds a rollout's gradients to the conflicts, and splits if they exceed the threshold."""
        assert state.conflicts is not None
        before = state.params
        gradients, counts = self._task_gradients(network, before, trajectory, steps)
        conflicts = state.conflicts.add(network, before, gradients, counts)
        chosen = conflicts.choose(network, before, self.split_threshold)
        after = network.split(before, *chosen)
        return state.replace(
            params=after,
            optimizer=network.follow_split(state.optimizer, before, after),
            conflicts=select(chosen.where, Conflicts.none(network, after), conflicts),
        )

    def _task_gradients(
        self, network: SplittingNetwork, variables: PyTree, trajectory: Trajectory, steps: Steps
    ) -> tuple[PyTree, jax.Array]:
        """Returns each task's gradient of PPO's loss before any step, and its number of steps."""
        # The actors' axis goes first, or actors on several devices would be gathered on each.
        batch = jax.tree.map(lambda x: x.swapaxes(0, 1), self._batch(trajectory, steps))
        features, tasks = _inputs(batch.observation, 2)

        def loss(outputs: jax.Array) -> jax.Array:
            return self._step_losses(*_heads(outputs), batch, jax.random.key(0))["loss"]

        counts = is_at(tasks, network.num_tasks).sum((0, 1), dtype=jnp.float32)
        return network.task_gradients(variables, features, tasks, loss), counts


def _heads(outputs: jax.Array) -> tuple[Categorical, jax.Array]:
    return Categorical(outputs[..., :-1]), outputs[..., -1]


def _inputs(observation: PyTree, batch_ndim: int) -> tuple[jax.Array, jax.Array]:
    """Checks an observation, and returns its flattened features and its tasks."""
    if not isinstance(observation, Mapping) or set(observation) != {"features", "task"}:
        got = list(observation) if isinstance(observation, Mapping) else "no dict"
        raise ValueError(f"an observation must be a dict of features and task, got {got}")
    features, tasks = jnp.asarray(observation["features"]), jnp.asarray(observation["task"])
    checks.shape("an observation's task", tasks, features.shape[:batch_ndim])
    return features.reshape(*tasks.shape, -1), tasks
