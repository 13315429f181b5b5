"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from plrjax._core import checks
from plrjax._core.config import static
from plrjax._core.control import take
from plrjax._core.nodes import Node
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.agents.base import Agent, AgentState, adam, floats, gradient_step
from plrjax.agents.distributions import Categorical, Distribution
from plrjax.agents.networks import ActorCritic
from plrjax.rollouts import Decision, Policy, Steps
from plrjax.scoring.trajectory import Trajectory, add_advantages, checked, require

_MAX_LOG_RATIO = 30.0  # Far beyond any clip. A ratio that overflowed would make the gradient NaN.


class PPOState(AgentState):
    """``params`` are those of the network."""


class Batch(Node):
    """[T, B] each. The advantages are normalised over the rollout."""

    observation: PyTree
    action: PyTree
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    done: jax.Array


class PPO(Agent[PPOState]):
    """PPO with a clipped objective, advantages normalised per rollout, and Adam.

    With r the ratio of an action's new probability to its old, and A its advantage::

        loss = -min(r A, clip(r, 1 - clip, 1 + clip) A)
               + value_coef (value - target) ** 2 / 2 - entropy_coef entropy

    >>> from plrjax.envs import Discrete
    >>> agent, key = PPO(ActorCritic(Discrete(2)), learning_rate=1e-3), jax.random.key(0)
    >>> policy = agent.policy(agent.init(key, jnp.zeros(4)).params)
    >>> policy.act(key, None, jnp.zeros((8, 4)))[1].action.shape
    (8,)

    Attributes:
        network: An ``ActorCritic``, or a linen module with the same ``__call__`` and
            ``initial_memory``.
        learning_rate: Adam's.
        gamma: The discount.
        gae_lambda: Trades the advantages' bias against their variance.
        clip: How far a probability ratio may move from 1.
        entropy_coef: The weight of the entropy bonus. An entropy with no closed form is estimated
            from a new sample at each gradient step.
        value_coef: The weight of the value loss, half the squared error.
        max_grad_norm: Gradients are clipped to this global norm.
        num_epochs: Passes over each rollout.
        num_minibatches: Gradient steps a pass. It must divide the rollout's steps, or, for a
            recurrent network, its actors.

    References:
        Schulman et al. 2017, Proximal Policy Optimization Algorithms, arXiv 1707.06347.
    """

    network: ActorCritic = static()
    _: dataclasses.KW_ONLY
    learning_rate: Scalar = 3e-4
    gamma: Scalar = 0.99
    gae_lambda: Scalar = 0.95
    clip: Scalar = 0.2
    entropy_coef: Scalar = 0.01
    value_coef: Scalar = 0.5
    max_grad_norm: Scalar = 0.5
    num_epochs: int = static(default=4)
    num_minibatches: int = static(default=4)

    def __post_init__(self) -> None:
        for name in ("learning_rate", "entropy_coef", "value_coef"):
            checks.non_negative(name, getattr(self, name))
        checks.fraction("gamma", self.gamma)
        checks.fraction("gae_lambda", self.gae_lambda)
        checks.positive("clip", self.clip)
        checks.positive("max_grad_norm", self.max_grad_norm)
        checks.size("num_epochs", self.num_epochs)
        checks.size("num_minibatches", self.num_minibatches)

    def init(self, key: Key, observation: PyTree) -> PPOState:
        memory = jax.tree.map(lambda x: x[None], self.network.initial_memory())
        observation = jax.tree.map(lambda x: jnp.asarray(x)[None, None], observation)
        params = self.network.init(key, memory, observation, jnp.zeros((1, 1), bool))
        moments = adam(self.learning_rate, self.max_grad_norm, 0.0).init(floats(params))
        return PPOState(params, moments, jnp.int32(0))

    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        def act(key: Key, memory: PyTree, observation: PyTree) -> tuple[PyTree, Decision]:
            not_done = jnp.zeros((1, checks.batch_size("observation", observation)), bool)
            observation = jax.tree.map(lambda x: x[None], observation)
            memory, distribution, value = self._apply(params, memory, observation, not_done)
            action = distribution.mode() if greedy else distribution.sample(key)
            logits = distribution.logits if isinstance(distribution, Categorical) else None
            return memory, take(Decision(action, distribution.log_prob(action), value, logits), 0)

        return Policy(act, self.network.initial_memory())

    def add_advantages(self, trajectory: Trajectory) -> Trajectory:
        return add_advantages(trajectory, self.gamma, self.gae_lambda)

    def check_rollout_shape(self, num_steps: int, num_actors: int) -> None:
        """Raises unless such a rollout can be cut into equal minibatches."""
        recurrent = self.network.initial_memory() is not None
        count, unit = (num_actors, "actors") if recurrent else (num_steps * num_actors, "steps")
        if count % self.num_minibatches:
            raise ValueError(
                f"num_minibatches must divide the rollout's {count} {unit}, "
                f"got {self.num_minibatches}"
            )

    def update(
        self,
        key: Key,
        state: PPOState,
        trajectory: Trajectory,
        steps: Steps,
        progress: Scalar = 0.0,
    ) -> tuple[PPOState, Metrics]:
        """Learns from one rollout of ``policy(state.params)``. Advantages are added if missing.

        ``progress`` is the share of the learning rate to leave off. The metrics are means over the
        gradient steps.

        The rollout is cut into hands of ``num_minibatches`` neighbouring steps, or actors if the
        network is recurrent. A pass deals each hand round the minibatches from a random start.
        That needs no sort, and where actors are on several devices, no step leaves its own.
        """
        trajectory = checked(trajectory)
        self.check_rollout_shape(*trajectory.reward.shape)
        if trajectory.advantage is None:
            trajectory = self.add_advantages(trajectory)
        batch, memory = batch_of(trajectory, steps), steps.first_memory
        if memory is None:  # Without a memory, every step is a sequence of its own.
            batch = jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(1, -1, *x.shape[2:]), batch)
        done = checks.scalar("progress", progress).clip(0, 1)
        optimizer = adam(self.learning_rate, self.max_grad_norm, done)

        def descend(state: PPOState, turn: tuple[Key, jax.Array]) -> tuple[PPOState, Metrics]:
            key, picks = turn
            dealt = _dealt(memory, picks, axis=0), _dealt(batch, picks, axis=1)
            params, moments, metrics = gradient_step(
                lambda x: self._loss(x, *dealt, key), optimizer, state.params, state.optimizer
            )
            return state.replace(params=params, optimizer=moments), metrics

        minibatches = _deal(key, self.num_epochs, self.num_minibatches, batch.done.shape[1])
        # The last of all keys, which is none of those that dealing splits off.
        keys = jax.random.split(jax.random.fold_in(key, jnp.uint32(2**32 - 1)), len(minibatches))
        state, metrics = jax.lax.scan(descend, state, (keys, minibatches))
        return state.replace(num_updates=state.num_updates + 1), jax.tree.map(jnp.mean, metrics)

    def _apply(
        self, params: PyTree, memory: PyTree, observation: PyTree, done: jax.Array
    ) -> PyTree:
        return self.network.apply(params, memory, observation, done)

    def _loss(
        self, params: PyTree, memory: PyTree, batch: Batch, key: Key
    ) -> tuple[jax.Array, Metrics]:
        _, distribution, value = self._apply(params, memory, batch.observation, batch.done)
        terms = jax.tree.map(jnp.mean, self._step_losses(distribution, value, batch, key))
        return terms["loss"], terms

    def _step_losses(
        self, distribution: Distribution, value: jax.Array, batch: Batch, key: Key
    ) -> Metrics:
        """Each step's ``loss``, and its terms. The key is for an entropy with no closed form."""
        clip, value_coef, entropy_coef = (
            checks.scalar(name, getattr(self, name))
            for name in ("clip", "value_coef", "entropy_coef")
        )
        log_ratio = jnp.minimum(
            distribution.log_prob(batch.action) - batch.log_prob, _MAX_LOG_RATIO
        )
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
        policy_loss = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage)
        value_loss = optax.l2_loss(value, batch.target)
        exact = distribution.entropy()
        entropy = distribution.estimate_entropy(key) if exact is None else exact
        return {
            "loss": policy_loss + value_coef * value_loss - entropy_coef * entropy,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "approx_kl": ratio - 1 - log_ratio,
            "clip_fraction": jnp.float32(ratio != clipped),
        }


def batch_of(trajectory: Trajectory, steps: Steps) -> Batch:
    if trajectory.valid is not None:
        raise ValueError("PPO learns from every step, so trajectory.valid must be None")
    if steps.log_prob is None:
        raise ValueError("PPO needs steps.log_prob, which is None")
    checks.shape("steps.log_prob", steps.log_prob, trajectory.reward.shape)
    advantage = require(trajectory, "advantage", "PPO")
    target = advantage + require(trajectory, "value", "PPO")
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    return Batch(
        steps.observation, steps.action, steps.log_prob, advantage, target, trajectory.done
    )


def _deal(key: Key, num_epochs: int, num_minibatches: int, size: int) -> jax.Array:
    """For each gradient step, which member it takes of each hand: [steps, hands]."""
    shape = num_epochs, 1, size // num_minibatches
    first = jax.random.randint(key, shape, 0, num_minibatches, jnp.int32)
    turn = jnp.arange(num_minibatches, dtype=jnp.int32)[None, :, None]
    return ((first + turn) % num_minibatches).reshape(-1, shape[-1])


def _dealt(tree: PyTree, picks: jax.Array, axis: int) -> PyTree:
    """One member of each hand along an axis. XLA can shard this gather, as it is batched."""

    def pick(x: jax.Array) -> jax.Array:
        hands = x.reshape(*x.shape[:axis], len(picks), -1, *x.shape[axis + 1 :])
        one = functools.partial(jax.lax.dynamic_index_in_dim, axis=axis, keepdims=False)
        return jax.vmap(one, (axis, 0), axis)(hands, picks)

    return jax.tree.map(pick, tree)
