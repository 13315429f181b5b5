"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347)."""

import dataclasses
import functools
from typing import Annotated

import jax
import jax.numpy as jnp
import optax

from plrjax._core import checks, nests, rules
from plrjax._core.config import static
from plrjax._core.control import take
from plrjax._core.nodes import Node
from plrjax._core.platforms import long_scan
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.agents.base import AdamAgent, AgentState, floats, gradient_step, normalized
from plrjax.agents.bounded import Beta
from plrjax.agents.distributions import Categorical, Distribution, Joint
from plrjax.agents.masks import mask_of, masked
from plrjax.agents.networks import ActorCritic
from plrjax.replay.normalizers import Normalizer, NormalizerState
from plrjax.rollouts import Decision, Policy, Steps
from plrjax.scoring.trajectory import Trajectory, checked, require

_MAX_LOG_RATIO = 30.0  # Far beyond any clip. A ratio that overflowed would make the gradient NaN.

Statistics = dict[str, NormalizerState]


class PPOState(AgentState):
    """The state of ``PPO``.

    ``params`` holds the network's variables. If ``normalize_observations`` or ``scale_rewards`` is
    on, ``params`` is instead a dict, with those variables as ``"network"`` and the running
    statistics as ``"observations"`` or ``"returns"``.
    """


class Batch(Node):
    """The [T, B] arrays that PPO's loss reads. The advantages are normalised over the rollout."""

    observation: PyTree
    action: PyTree
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    done: jax.Array


class PPO(AdamAgent[PPOState]):
    """PPO with a clipped objective, advantages normalised per rollout, and Adam.

    Let r be the ratio of an action's new probability to its old, and A its advantage. Then::

        loss = -min(r A, clip(r, 1 - clip, 1 + clip) A)
               + value_coef (value - target) ** 2 / 2 - entropy_coef entropy

    An entropy with no closed form is estimated from a new sample at each gradient step. The
    statistics of ``normalize_observations`` include a rollout only after PPO has learned from it,
    so every ratio starts at 1. Under ``scale_rewards``, the policy still reports values in the
    rewards' own units.

    >>> from plrjax.envs import Discrete
    >>> agent, key = PPO(ActorCritic(Discrete(2)), learning_rate=1e-3), jax.random.key(0)
    >>> policy = agent.policy(agent.init(key, jnp.zeros(4)).params)
    >>> policy.act(key, None, jnp.zeros((8, 4)))[1].action.shape
    (8,)

    Attributes:
        network: An ``ActorCritic``, or a linen module with the same ``__call__`` and
            ``initial_memory``.
        gae_lambda: The lambda of generalised advantage estimation, from 0 to 1. Higher values give
            the advantages less bias and more variance.
        clip: How far a probability ratio may move from 1 before the objective is clipped.
        entropy_coef: The weight of the entropy bonus in the loss.
        value_coef: The weight of the value loss, which is half the squared error.
        num_epochs: The number of passes over each rollout.
        num_minibatches: The number of gradient steps in each pass. This must divide the number of
            actors times their steps or, for a recurrent network, the number of actors.
        scale_rewards: Whether the network learns values in units of the running root mean square of
            the discounted return.
        beta_action: The greedy action of a ``Beta`` policy: its ``"mode"`` or its ``"mean"``.

    References:
        Schulman et al. 2017, Proximal Policy Optimization Algorithms, arXiv 1707.06347.
    """

    network: ActorCritic = static()
    _: dataclasses.KW_ONLY
    clip: rules.Positive = 0.2
    entropy_coef: rules.NonNegative = 0.01
    value_coef: rules.NonNegative = 0.5
    num_epochs: rules.Size = static(default=4)
    num_minibatches: rules.Size = static(default=4)
    beta_action: Annotated[str, rules.one_of(("mode", "mean"))] = static(default="mode")

    def init(self, key: Key, observation: PyTree) -> PPOState:
        memory = jax.tree.map(lambda x: x[None], self._initial_memory())
        statistics = {"returns": Normalizer().init(0.0)} if self.scale_rewards else {}
        if self.normalize_observations:
            statistics["observations"] = Normalizer().init(observation)
        observation = jax.tree.map(lambda x: jnp.asarray(x)[None, None], observation)
        inputs = memory, normalized(statistics, observation), jnp.zeros((1, 1), bool)
        network = self.network.init(key, *inputs)
        moments = self._optimizer().init(floats(network))
        return PPOState(self._joined(network, statistics), moments, jnp.int32(0))

    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        parts = self._parts(params)

        def act(key: Key, memory: PyTree, observation: PyTree) -> tuple[PyTree, Decision]:
            not_done = jnp.zeros((1, checks.batch_size("observation", observation)), bool)
            observation = jax.tree.map(lambda x: x[None], observation)
            memory, distribution, value = self._apply(*parts, memory, observation, not_done)
            value *= _scale(parts[1])
            action = self._greedy(distribution) if greedy else distribution.sample(key)
            logits = distribution.logits if isinstance(distribution, Categorical) else None
            return memory, take(Decision(action, distribution.log_prob(action), value, logits), 0)

        return Policy(act, self._initial_memory())

    def check_rollout_shape(self, num_steps: int, num_actors: int) -> None:
        """Checks that a rollout can be cut into equal minibatches, and raises if it cannot.

        Args:
            num_steps: The length T of a rollout.
            num_actors: The number B of actors. ``num_minibatches`` must divide T times B or, for a
                recurrent network, B.
        """
        recurrent = self._initial_memory() is not None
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
        """Takes ``num_epochs * num_minibatches`` gradient steps on one rollout.

        The rollout is cut into groups of ``num_minibatches`` neighbouring steps, or actors if the
        network is recurrent. In each pass, every group gives one member to each minibatch, in
        rotation from a random start. This shuffle needs no sort, and if the actors are on several
        devices, no step leaves its device.

        Args:
            key: A random key.
            state: The agent's state.
            trajectory: [T, B] rewards, endings and values from a rollout of
                ``policy(state.params)``. Advantages are added if they are missing.
            steps: [T, B] the same rollout's observations, actions and log-probabilities.
            progress: The share of the run that is done, from 0 to 1. The learning rate is
                multiplied by ``1 - progress``.

        Returns:
            The new state, and the means over the gradient steps of ``loss``, ``policy_loss``,
            ``value_loss``, ``entropy``, ``approx_kl`` and ``clip_fraction``.
        """
        trajectory = checked(trajectory)
        self.check_rollout_shape(*trajectory.reward.shape)
        batch, memory = self._batch(trajectory, steps), steps.first_memory
        network, statistics = self._parts(state.params)
        if self.scale_rewards:
            returns = _empirical_returns(trajectory, checks.scalar("gamma", self.gamma))
            statistics["returns"] = Normalizer().update(statistics["returns"], returns)
            batch = batch.replace(target=batch.target / _scale(statistics))
        if memory is None:  # Without a memory, every step is a sequence of its own.
            batch = jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(1, -1, *x.shape[2:]), batch)
        optimizer = self._optimizer(progress)

        def descend(carry: PyTree, turn: tuple[Key, jax.Array]) -> tuple[PyTree, Metrics]:
            key, picks = turn
            minibatch = _minibatch(memory, picks, axis=0), _minibatch(batch, picks, axis=1)
            network, moments, metrics = gradient_step(
                lambda x: self._loss(x, *minibatch, key, statistics), optimizer, *carry
            )
            return (network, moments), metrics

        minibatches = _shuffle(key, self.num_epochs, self.num_minibatches, batch.done.shape[1])
        # Folding in the largest index avoids every key that the shuffle splits off.
        keys = jax.random.split(jax.random.fold_in(key, jnp.uint32(2**32 - 1)), len(minibatches))
        first = network, state.optimizer
        (network, moments), metrics = jax.lax.scan(descend, first, (keys, minibatches))
        if self.normalize_observations:
            seen = Normalizer().update(statistics["observations"], steps.observation)
            statistics = statistics | {"observations": seen}
        params = self._joined(network, statistics)
        state = state.replace(params=params, optimizer=moments, num_updates=state.num_updates + 1)
        return state, jax.tree.map(jnp.mean, metrics)

    def _batch(self, trajectory: Trajectory, steps: Steps) -> Batch:
        """Checks a rollout, and returns its batch with value targets and normalised advantages."""
        if trajectory.advantage is None:
            trajectory = self.add_advantages(trajectory)
        if trajectory.valid is not None:
            raise ValueError("PPO learns from every step, so trajectory.valid must be None")
        if steps.log_prob is None:
            raise ValueError("PPO needs steps.log_prob, so the policy's Decision must have one")
        checks.shape("steps.log_prob", steps.log_prob, trajectory.reward.shape)
        advantage = require(trajectory, "advantage", "PPO")
        target = advantage + require(trajectory, "value", "PPO")
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        return Batch(
            steps.observation, steps.action, steps.log_prob, advantage, target, trajectory.done
        )

    def _greedy(self, distribution: Distribution) -> PyTree:
        if isinstance(distribution, Joint):
            return nests.each(self._greedy, distribution.parts)
        if isinstance(distribution, Beta) and self.beta_action == "mean":
            return distribution.mean()
        return distribution.mode()

    def _initial_memory(self) -> PyTree:
        return self.network.initial_memory()

    def _parts(self, params: PyTree) -> tuple[PyTree, Statistics]:
        """Splits ``params`` into the variables that get gradients, and the rest."""
        if not (self.normalize_observations or self.scale_rewards):
            return params, {}
        return params["network"], {name: x for name, x in params.items() if name != "network"}

    def _joined(self, network: PyTree, statistics: Statistics) -> PyTree:
        """Puts together the ``params`` that ``_parts`` has split."""
        return statistics | {"network": network} if statistics else network

    def _apply(
        self,
        network: PyTree,
        statistics: Statistics,
        memory: PyTree,
        observation: PyTree,
        done: jax.Array,
    ) -> PyTree:
        """Returns the new memory, the masked distributions and the values, for [T, B] steps."""
        inputs = memory, normalized(statistics, observation), done
        outputs: PyTree = self.network.apply(network, *inputs)
        memory, distribution, value = outputs
        mask = mask_of(observation) if self.mask_actions else None
        return memory, masked(distribution, mask), value

    def _loss(
        self, network: PyTree, memory: PyTree, batch: Batch, key: Key, statistics: Statistics
    ) -> tuple[jax.Array, Metrics]:
        inputs = memory, batch.observation, batch.done
        _, distribution, value = self._apply(network, statistics, *inputs)
        terms = jax.tree.map(jnp.mean, self._step_losses(distribution, value, batch, key))
        return terms["loss"], terms

    def _step_losses(
        self, distribution: Distribution, value: jax.Array, batch: Batch, key: Key
    ) -> Metrics:
        """Returns each step's ``loss`` and its terms. The key is for estimating the entropy."""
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


def _scale(statistics: Statistics) -> Scalar:
    """Returns the unit of the learned values: the returns' root mean square, or 1 if unscaled.

    The standard deviation would not do, as it is near 0 where a steady reward makes values large.
    """
    if "returns" not in statistics:
        return 1.0
    size = jnp.sqrt(statistics["returns"].mean ** 2 + statistics["returns"].variance)
    return jnp.where(size > 0, size, 1)


def _empirical_returns(trajectory: Trajectory, gamma: jax.Array) -> jax.Array:
    """Estimates discounted returns from rewards alone, as if each actor went on as it has so far.

    The estimates do not use the learned values, which would feed back into their own scale.
    """
    going_on = jnp.where(trajectory.done, 0, gamma)
    tail = trajectory.reward.mean(axis=0) / jnp.maximum(1 - going_on.mean(axis=0), 1e-3)

    def earlier(later: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = row[0] + row[1] * later
        return total, total

    return long_scan(earlier, tail, (trajectory.reward[::-1], going_on[::-1]))[1]


def _shuffle(key: Key, num_epochs: int, num_minibatches: int, size: int) -> jax.Array:
    """Returns which member of each group each gradient step takes, as [steps, groups] indices."""
    shape = num_epochs, 1, size // num_minibatches
    first = jax.random.randint(key, shape, 0, num_minibatches, jnp.int32)
    turn = jnp.arange(num_minibatches, dtype=jnp.int32)[None, :, None]
    return ((first + turn) % num_minibatches).reshape(-1, shape[-1])


def _minibatch(tree: PyTree, picks: jax.Array, axis: int) -> PyTree:
    """Takes one member of each group along an axis. XLA can shard this gather, as it is batched."""

    def pick(x: jax.Array) -> jax.Array:
        groups = x.reshape(*x.shape[:axis], len(picks), -1, *x.shape[axis + 1 :])
        one = functools.partial(jax.lax.dynamic_index_in_dim, axis=axis, keepdims=False)
        return jax.vmap(one, (axis, 0), axis)(groups, picks)

    return jax.tree.map(pick, tree)
