"""Double DQN (van Hasselt et al. 2016, arXiv 1509.06461) with n-step targets, on any buffer."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from plrjax._core import checks
from plrjax._core.arrays import all_elements, pick_short
from plrjax._core.config import part, static
from plrjax._core.control import select
from plrjax._core.description import Causes, Needs, Numbers, WarmUp, under
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.agents.base import (
    Agent,
    AgentState,
    adam,
    floats,
    gradient_step,
    normalized,
    with_params,
)
from plrjax.agents.experience import Experience, NStepBatch, Transition, _terminated
from plrjax.agents.masks import mask_of, masked_values
from plrjax.agents.networks import QNetwork
from plrjax.replay.base import Replay, ReplayState
from plrjax.replay.normalizers import Normalizer, RewardScaler
from plrjax.rollouts import Decision, Policy, Steps
from plrjax.sampling import noise
from plrjax.scoring.trajectory import Trajectory, add_advantages, checked


class DQNState(AgentState):
    """``params`` has the ``"network"``, and any statistics of ``"observations"`` and ``"rewards"``.

    Attributes:
        target: The target network's parameters.
    """

    target: PyTree
    replay: ReplayState


class DQN(Agent[DQNState]):
    """Double DQN with n-step targets, on any replay buffer.

    The size of an item's TD error becomes its priority. For curricula, the policy reports the
    highest Q-value as its value, and the Q-values as its logits.

    The learning rate and beta move linearly with ``update``'s ``progress``, which a ``Trainer``
    takes from its ``decay_updates`` or ``decay_steps``. With neither, they stay as they are.

    It stores each rollout, and then takes gradient steps on the buffer's weight times::

        huber(Q(s, a) - R - gamma ** n Q_target(s', argmax over b of Q(s', b)))

    where R is the discounted sum of the n rewards between s and s'.

    >>> import plrjax
    >>> replay = plrjax.PrioritizedReplay(10_000, num_streams=8)
    >>> agent, key = DQN(QNetwork(plrjax.envs.Discrete(2)), replay), jax.random.key(0)
    >>> policy = agent.behavior(agent.init(key, jnp.zeros(4)))
    >>> policy.act(key, None, jnp.zeros((8, 4)))[1].logits.shape
    (8, 2)

    Attributes:
        network: A ``QNetwork``, or a linen module from [n] observations to [n, actions]. An
            action whose value is -inf is masked: it is never taken, even at random.
        replay: Any buffer of steps whose ``num_streams`` is the number of actors.
        learning_rate: Adam's. It falls to 0.
        n_step: The rewards that a target sums before it bootstraps.
        num_batches: Gradient steps after each rollout.
        min_size: Nothing is learned until this many items have been stored.
        target_rate: How far the target network moves to the other after each gradient step.
        epsilon: The final chance of a random action. ``policy`` has it too, unless it is greedy.
        exploration_updates: The updates over which that chance falls linearly from 1.
        final_beta: If given, the buffer's ``beta`` moves to this.
        gae_lambda: Of the advantages that curricula score levels by. The agent does not use them.
        normalize_observations: By their running mean and variance, with a ``Normalizer``.
        scale_rewards: With a ``RewardScaler``.
        mode_of: ``Transition -> integers``, for ``BalancedReplay``. By default, as in
            ``Experience``: the mode in the environment's ``info``, or else ``terminated``.
        mask_actions: Whether to obey an observation's ``action_mask``, a key or an attribute that
            is true for the allowed actions.
        demos: [D] demonstrations in the order played, which the buffer keeps for good. They count
            towards ``min_size``. A ``FrameReplay`` refuses them.

    References:
        van Hasselt et al. 2016, Deep Reinforcement Learning with Double Q-learning, arXiv
        1509.06461.
    """

    network: QNetwork = static()
    replay: Replay
    _: dataclasses.KW_ONLY
    learning_rate: Scalar = 2e-3
    gamma: Scalar = 0.99
    n_step: int = static(default=3)
    batch_size: int = static(default=128)
    num_batches: int = static(default=32)
    min_size: int = static(default=1000)
    target_rate: Scalar = 0.05
    epsilon: Scalar = 0.01
    exploration_updates: int = static(default=20)
    final_beta: Scalar | None = None
    gae_lambda: Scalar = 0.95
    max_grad_norm: Scalar = 10.0
    normalize_observations: bool = static(default=False)
    scale_rewards: bool = static(default=False)
    mode_of: Callable[[Transition], jax.Array] = static(default=_terminated)
    mask_actions: bool = static(default=True)
    demos: Transition | None = None

    def __post_init__(self) -> None:
        self._experience()  # It checks the fields of the same names.
        checks.non_negative("learning_rate", self.learning_rate)
        checks.positive("max_grad_norm", self.max_grad_norm)
        for name in ("target_rate", "epsilon", "gae_lambda"):
            checks.fraction(name, getattr(self, name))
        checks.size("exploration_updates", self.exploration_updates)
        for name in ("normalize_observations", "scale_rewards", "mask_actions"):
            checks.flag(name, getattr(self, name))
        if self.demos is not None:
            checks.instance("demos", self.demos, Transition)

    def init(self, key: Key, observation: PyTree, demos: Transition | None = None) -> DQNState:
        """Takes one observation for its shapes, and any demonstrations in place of its own."""
        demos = self.demos if demos is None else demos
        observation = jax.tree.map(jnp.asarray, observation)
        params: dict[str, PyTree] = {}
        if self.normalize_observations:
            params["observations"] = Normalizer().init(observation)
        if self.scale_rewards:
            assert self.replay.num_streams is not None
            params["rewards"] = RewardScaler(self.gamma).init(self.replay.num_streams)
        batch = jax.tree.map(lambda x: x[None], observation)
        network = self.network.init(key, normalized(params, batch))
        return DQNState(
            params=params | {"network": network},
            optimizer=adam(self.learning_rate, self.max_grad_norm, 0.0).init(floats(network)),
            num_updates=jnp.int32(0),
            target=jax.tree.map(jnp.copy, network),  # A state cannot donate one array twice.
            replay=self._experience().init(observation, jnp.int32(0), demos),
        )

    def with_params(self, state: DQNState, params: PyTree) -> DQNState:
        """The target network starts from them too."""
        return state.replace(params=params, target=jax.tree.map(jnp.copy, params["network"]))

    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        return self._epsilon_greedy(params, 0.0 if greedy else self.epsilon)

    def behavior(self, state: DQNState) -> Policy:
        return self._epsilon_greedy(state.params, self._epsilon(state))

    def add_advantages(self, trajectory: Trajectory) -> Trajectory:
        return add_advantages(trajectory, self.gamma, self.gae_lambda)

    def check_rollout_shape(self, num_steps: int, num_actors: int) -> None:
        self._experience().check_rollout_shape(num_steps, num_actors)

    def update(
        self,
        key: Key,
        state: DQNState,
        trajectory: Trajectory,
        steps: Steps,
        progress: Scalar = 0.0,
    ) -> tuple[DQNState, Metrics]:
        """Stores a rollout that follows on from the last one, and learns from the buffer.

        Of the metrics, ``loss``, ``q`` and ``td_error`` are means over the gradient steps.
        """
        experience, trajectory = self._experience(), checked(trajectory)
        replay = experience.add(state.replay, trajectory, steps)
        params = self._with_statistics(state.params, trajectory, steps)
        done = checks.scalar("progress", progress).clip(0, 1)
        optimizer = adam(self.learning_rate, self.max_grad_norm, done)
        rate = checks.scalar("target_rate", self.target_rate)

        def scale(reward: jax.Array) -> jax.Array:
            return RewardScaler().apply(params["rewards"], reward) if self.scale_rewards else reward

        def descend(key: Key, carry: PyTree, batch: NStepBatch) -> tuple[PyTree, PyTree, Metrics]:
            network, target, moments = carry
            network, moments, (errors, metrics) = gradient_step(
                lambda x: self._loss(x, target, params, batch), optimizer, network, moments
            )
            followed = optax.incremental_update(floats(network), floats(target), rate)
            return (network, with_params(target, followed), moments), errors, metrics

        first = params["network"], state.target, state.optimizer
        replay, (network, target, moments), metrics = experience.learn(
            key, replay, first, descend, done, scale
        )
        state = state.replace(
            params=params | {"network": network},
            optimizer=moments,
            num_updates=state.num_updates + 1,
            target=target,
            replay=replay,
        )
        return state, metrics | {"epsilon": self._epsilon(state)}

    def needs(self) -> Needs:
        message = "nothing is learned until {} steps are stored; lower `min_size`"
        return Needs(warm_up=WarmUp(self.min_size, message, lambda x: x["replay_size"], True))

    def diagnose(self, metrics: Numbers) -> Causes:
        return super().diagnose(metrics) | self.replay.diagnose(under("replay_", metrics))

    def _experience(self) -> Experience:
        return part(self, Experience)

    def _with_statistics(self, params: PyTree, trajectory: Trajectory, steps: Steps) -> PyTree:
        params = dict(params)
        if self.normalize_observations:
            params["observations"] = Normalizer().update(params["observations"], steps.observation)
        if self.scale_rewards:
            scaler = RewardScaler(self.gamma)
            returns = scaler.cut(params["rewards"], steps.at_start)
            params["rewards"] = scaler.update(returns, trajectory.reward, trajectory.done)
        return params

    def _loss(
        self, network: PyTree, lagging: PyTree, params: PyTree, batch: NStepBatch
    ) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
        later = normalized(params, batch.next_observation)
        q_later = self._q(jax.lax.stop_gradient(network), later)
        best = self._allowed(q_later, batch.next_observation).argmax(axis=1)
        rest = batch.discount * pick_short(self._q(lagging, later), best)
        target = batch.reward + jnp.where(batch.discount > 0, rest, 0)

        # A step with a NaN or an infinity gets no gradient, and a priority that the buffer counts.
        now = normalized(params, batch.observation)
        usable = all_elements(jnp.isfinite, (now, target))
        now, target = select(usable, (now, target), jax.tree.map(jnp.zeros_like, (now, target)))
        q = pick_short(self._q(network, now), batch.action)
        is_masked = q == -jnp.inf  # As a demonstration's action may be, or that of an empty slot.
        usable, q = usable & ~is_masked, jnp.where(is_masked, 0, q)
        loss = jnp.mean(jnp.where(usable, batch.weight, 0) * optax.huber_loss(q, target))
        errors = jnp.abs(q - target)
        metrics = {"loss": loss, "q": q.mean(), "td_error": errors.mean()}
        return loss, (jnp.where(usable, errors, jnp.nan), metrics)

    def _q(self, network: PyTree, observation: PyTree) -> PyTree:
        return self.network.apply(network, observation)

    def _allowed(self, q: jax.Array, observation: PyTree) -> jax.Array:
        return masked_values(q, mask_of(observation)) if self.mask_actions else q

    def _epsilon(self, state: DQNState) -> jax.Array:
        share = jnp.minimum(state.num_updates.astype(jnp.float32) / self.exploration_updates, 1)
        return 1 - share + share * checks.scalar("epsilon", self.epsilon)

    def _epsilon_greedy(self, params: PyTree, epsilon: ArrayLike) -> Policy:
        def act(key: Key, memory: None, observation: PyTree) -> tuple[None, Decision]:
            q = self._q(params["network"], normalized(params, observation))
            q = self._allowed(q, observation)
            coin, choice = noise.uniform(key, (2, len(q)))
            so_far = jnp.cumsum(q != -jnp.inf, axis=1, dtype=jnp.float32)  # Of unmasked actions.
            random = jnp.argmax(so_far > (choice * so_far[:, -1])[:, None], axis=1)
            explores = coin < checks.scalar("epsilon", epsilon)
            action = jnp.where(explores, random, q.argmax(axis=1)).astype(jnp.int32)
            scale = RewardScaler().scale(params["rewards"]) if self.scale_rewards else 1
            return memory, Decision(action, value=scale * q.max(axis=1), logits=q)

        return Policy(act)
