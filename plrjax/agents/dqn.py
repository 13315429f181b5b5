"""Double DQN (van Hasselt et al. 2016, arXiv 1509.06461) with n-step targets, on any buffer."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from plrjax._core import checks, rules
from plrjax._core.arrays import all_elements, pick_short
from plrjax._core.config import part, static
from plrjax._core.control import select
from plrjax._core.description import Causes, Needs, Numbers, WarmUp, under
from plrjax._core.types import Key, Metrics, PyTree, Scalar
from plrjax.agents.base import AdamAgent, AgentState, floats, gradient_step, normalized, with_params
from plrjax.agents.experience import Experience, NStepBatch, OffPolicyConfig, Transition
from plrjax.agents.masks import mask_of, masked_values
from plrjax.agents.networks import QNetwork
from plrjax.replay.base import ReplayState
from plrjax.replay.normalizers import Normalizer, RewardScaler
from plrjax.rollouts import Decision, Policy, Steps
from plrjax.sampling import noise
from plrjax.scoring.trajectory import Trajectory, checked


class DQNState(AgentState):
    """The state of ``DQN``.

    ``params`` is a dict. It has the Q-network's variables as ``"network"``, and any running
    statistics as ``"observations"`` and ``"rewards"``.

    Attributes:
        target: The target network's variables.
        replay: The replay buffer's state.
    """

    target: PyTree
    replay: ReplayState


class DQN(OffPolicyConfig, AdamAgent[DQNState]):
    """Double DQN with n-step targets, on any replay buffer.

    Each update stores its rollout, and then takes gradient steps. The loss of a drawn step is its
    importance weight times::

        huber(Q(s, a) - R - gamma ** n Q_target(s', argmax over b of Q(s', b)))

    where R is the discounted sum of the n rewards between s and s'. The step's absolute TD error
    becomes its priority. For curricula, the policy reports the highest Q-value as its value, and
    the Q-values as its logits. An action whose Q-value is -inf is masked: it is never taken, even
    at random.

    The learning rate and beta move linearly with ``update``'s ``progress``, which a ``Trainer``
    takes from its ``decay_updates`` or ``decay_steps``. If the trainer has neither, both stay
    constant.

    >>> import plrjax
    >>> replay = plrjax.PrioritizedReplay(10_000, num_streams=8)
    >>> agent, key = DQN(QNetwork(plrjax.envs.Discrete(2)), replay), jax.random.key(0)
    >>> policy = agent.behavior(agent.init(key, jnp.zeros(4)))
    >>> policy.act(key, None, jnp.zeros((8, 4)))[1].logits.shape
    (8, 2)

    Attributes:
        network: A ``QNetwork``, or a linen module from [n] observations to [n, actions] Q-values.
        gae_lambda: The lambda of the advantages that curricula score levels by. DQN itself does not
            use advantages.
        scale_rewards: Whether to divide rewards by the running standard deviation of the discounted
            return.
        target_rate: The share of the way that the target network moves towards the trained network
            after each gradient step.
        epsilon: The final probability of a random action. Evaluation uses it too, unless it is
            greedy.
        exploration_updates: The number of updates over which the probability of a random action
            falls linearly from 1 to ``epsilon``.
        demos: [D] demonstration steps in the order played, or ``None``. The buffer keeps them for
            good and counts them towards ``min_size``; a ``FrameReplay`` refuses them.

    References:
        van Hasselt et al. 2016, Deep Reinforcement Learning with Double Q-learning, arXiv
        1509.06461.
    """

    network: QNetwork = static()
    _: dataclasses.KW_ONLY
    learning_rate: Scalar = 2e-3
    target_rate: rules.Fraction = 0.05
    epsilon: rules.Fraction = 0.01
    exploration_updates: rules.Size = static(default=20)
    max_grad_norm: Scalar = 10.0
    demos: Annotated[Transition, rules.instance(Transition)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._experience()  # Building it checks the fields that it shares with this class.

    def init(self, key: Key, observation: PyTree, demos: Transition | None = None) -> DQNState:
        """Creates the state of an untrained agent, with its target network and its buffer.

        Args:
            key: A random key for the network's parameters.
            observation: One observation without a batch axis, for its shapes and dtypes.
            demos: [D] demonstration steps to store. ``None`` stores the agent's own ``demos``, if
                any.

        Returns:
            The state, with ``num_updates`` at 0.
        """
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
            optimizer=self._optimizer().init(floats(network)),
            num_updates=jnp.int32(0),
            target=jax.tree.map(jnp.copy, network),  # A state cannot donate one array twice.
            replay=self._experience().init(observation, jnp.int32(0), demos),
        )

    def with_params(self, state: DQNState, params: PyTree) -> DQNState:
        """Puts a trained agent's parameters in a new state, and in its target network too.

        Args:
            state: A new state from ``init``, whose optimiser state and buffer are kept.
            params: The ``params`` of a trained ``DQN`` with the same network.

        Returns:
            The state with those parameters.
        """
        return state.replace(params=params, target=jax.tree.map(jnp.copy, params["network"]))

    def policy(self, params: PyTree, greedy: bool = False) -> Policy:
        return self._epsilon_greedy(params, 0.0 if greedy else self.epsilon)

    def behavior(self, state: DQNState) -> Policy:
        return self._epsilon_greedy(state.params, self._epsilon(state))

    def update(
        self,
        key: Key,
        state: DQNState,
        trajectory: Trajectory,
        steps: Steps,
        progress: Scalar = 0.0,
    ) -> tuple[DQNState, Metrics]:
        """Stores a rollout, and then takes ``num_batches`` gradient steps on the buffer.

        Args:
            key: A random key for the draws.
            state: The agent's state.
            trajectory: [T, B] the rewards and endings of a rollout that follows on from the last
                one.
            steps: [T, B] the same rollout's observations, actions and next observations.
            progress: The share of the run that is done, from 0 to 1, for the learning rate and
                beta.

        Returns:
            The new state, and metrics: the means over the gradient steps of ``loss``, ``q`` and
            ``td_error``; ``epsilon``; and the buffer's own with the prefix ``replay_``.
        """
        experience, trajectory = self._experience(), checked(trajectory)
        replay = experience.add(state.replay, trajectory, steps)
        params = self._with_statistics(state.params, trajectory, steps)
        optimizer = self._optimizer(progress)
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
            key, replay, first, descend, progress, scale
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
        """Returns ``params`` with a rollout added to the statistics of observations and rewards."""
        params = dict(params)
        if self.normalize_observations:
            params["observations"] = Normalizer().update(params["observations"], steps.observation)
        if self.scale_rewards:
            scaler = RewardScaler(self.gamma)
            returns = scaler.cut(params["rewards"], steps.at_start)
            params["rewards"] = scaler.update(returns, trajectory.reward, trajectory.done)
        return params

    def _loss(
        self, network: PyTree, target_network: PyTree, params: PyTree, batch: NStepBatch
    ) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
        """Returns the loss, and beside it each step's absolute TD error and the metrics."""
        later = normalized(params, batch.next_observation)
        q_later = self._q(jax.lax.stop_gradient(network), later)
        best = self._allowed(q_later, batch.next_observation).argmax(axis=1)
        rest = batch.discount * pick_short(self._q(target_network, later), best)
        target = batch.reward + jnp.where(batch.discount > 0, rest, 0)

        # A step with a NaN or an infinity gets no gradient, and a NaN priority, which is counted.
        now = normalized(params, batch.observation)
        usable = all_elements(jnp.isfinite, (now, target))
        now, target = select(usable, (now, target), jax.tree.map(jnp.zeros_like, (now, target)))
        q = pick_short(self._q(network, now), batch.action)
        is_masked = q == -jnp.inf  # A demonstration or an empty slot may hold a masked action.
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
            so_far = jnp.cumsum(q != -jnp.inf, axis=1, dtype=jnp.float32)  # Counts allowed actions.
            random = jnp.argmax(so_far > (choice * so_far[:, -1])[:, None], axis=1)
            explores = coin < checks.scalar("epsilon", epsilon)
            action = jnp.where(explores, random, q.argmax(axis=1)).astype(jnp.int32)
            scale = RewardScaler().scale(params["rewards"]) if self.scale_rewards else 1
            return memory, Decision(action, value=scale * q.max(axis=1), logits=q)

        return Policy(act)
