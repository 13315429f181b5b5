"""Rewind, which restarts actors from the states where they have most to learn."""

import dataclasses
import functools
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from plrjax._core import checks, rules
from plrjax._core.config import static
from plrjax._core.control import in_any_row, repeated, strongly_typed, take
from plrjax._core.counters import Counter
from plrjax._core.description import Causes, Needs, Numbers, arrays_of, causes_of
from plrjax._core.segments import add_at
from plrjax._core.types import Key, Metrics, Private, PyTree
from plrjax.curricula.base import Curriculum, CurriculumState, ScoredLevels, Ticket, check_rollout
from plrjax.curricula.restarts import Restarts, Visits, checked_visits, refuse_restarting
from plrjax.curricula.scouting import Play
from plrjax.envs.base import Env, check_env, settled_reset, time_limit_of
from plrjax.rewind import randomness, scouts
from plrjax.rewind.archive import Archive, draw
from plrjax.rewind.need import Recent
from plrjax.rewind.scoring import StateScorer, values_along
from plrjax.rewind.trails import Place, follow, joined
from plrjax.rollouts import Policy
from plrjax.scoring.trajectory import Trajectory, checked
from plrjax.spaces import Space

_NUM_STARTS = 8  # For each actor and rollout. An actor with more episodes goes through them again.
_SCOUT_STEPS = 32
_MIN_TRAIL_SIZE, _MAX_STRIDE, _NUM_PARTS = 4, 8, 16
_MIN_NEED = 0.25
_USUAL_LIMIT = 1000  # For an environment that states none.


class RewindState(CurriculumState):
    """The state of ``Rewind``. Its counts include those of the inner curriculum.

    Attributes:
        inner: The state of the curriculum that chooses the true starts.
        random_steps: The steps that Rewind's own scouts have played.
        restarted: [B] a mask of the actors that play the next rollout from kept states.
    """

    inner: CurriculumState
    random_steps: Counter
    restarted: Bool[Array, "B"]
    archive: Private[Archive]
    starts: Private[Place]  # [J, B] where the actors restart in the next rollout.
    is_redrawn: Private[Bool[Array, ""]]  # Whether `starts` has changed since the last visit.
    recent: Private[Recent]
    scout_batches_due: Private[Float[Array, ""]]
    changing_keys: Private[Bool[Array, "keys"]]
    num_visits: Private[Int[Array, ""]]

    @property
    def num_rejected(self) -> jax.Array:
        """The episodes that the inner curriculum skipped for a bad value."""
        return self.inner.num_rejected

    def _with_inner(self, inner: CurriculumState) -> "RewindState":
        counts = inner.num_draws + 0, inner.scouted_steps + self.random_steps
        return self.replace(inner=inner, num_draws=counts[0], scouted_steps=counts[1])


class Rewind(Curriculum[RewindState, Ticket]):
    """Restarts some actors from visited states, just before the agent would go wrong.

    A trail is an episode from its true start, across any restarts. Rewind keeps the trails that
    went better than the agent expects, and those that reached rare observations. With V the agent's
    present values, and r the reward between two kept states that are s steps apart::

        best[k] = r[k] + gamma ** s * max(best[k + 1], min(V[k + 1], most[k + 1]))
        regret[k] = max(best[k] - V[k], 0)

    Here most[k] is the highest return that the trail earned from any of its states from k on. The
    regret vanishes where the agent has caught up, so restarts move back along a trail by
    themselves. Scouts play random actions from the rare states, to find the first rewards. The
    task's rewards stay as they are, and the inner curriculum never sees a restarted episode.

    >>> import plrjax
    >>> from plrjax.agents import PPO, ActorCritic
    >>> from plrjax.training import Trainer
    >>> env, key = plrjax.envs.BitFlipping(3), jax.random.key(0)
    >>> rewind = Rewind(env, plrjax.Uniform(plrjax.envs.RandomBits(3)))
    >>> trainer = Trainer(env, rewind, PPO(ActorCritic(env.action_space)), 8, num_steps=4)
    >>> state, metrics = jax.jit(Trainer.step)(trainer, key, trainer.init(key))
    >>> bool(state.curriculum.restarted.any())
    True

    Attributes:
        env: The environment, which must be the very one that the loop plays.
        curriculum: What chooses the levels of the true starts.
        gamma: The agent's discount.
        share: The share of the actors that restart, at full need. The need is low where the
            returns from true starts differ, or most of them succeed.
        explore: The scouts' steps for each step of training, at full need.
        rare_share: The share of restarts that are drawn by rarity, and not by regret.
        capacity: The number of trails that are kept by regret, and again by rarity.
        trail_size: The most states on a trail.
        restart_steps: The most steps of a restarted episode, which also ends with the rollout. By
            default an eighth of the time limit, and at least 32.
        random_first: Whether a restarted episode begins with a uniformly random action, if the
            actions are discrete. A policy that has lost its entropy then still tries them all.
        max_megabytes: The most memory for kept states. If they need more, trails get fewer states.

    References:
        Salimans and Chen 2018, Learning Montezuma's Revenge from a Single Demonstration, arXiv
        1812.03381. Ecoffet et al. 2021, First return, then explore, arXiv 2004.12919.
    """

    space: ClassVar[Space] = property(lambda self: self.curriculum.space)  # type: ignore[misc, assignment]
    env: Env = static()
    curriculum: Curriculum
    _: dataclasses.KW_ONLY
    gamma: rules.Fraction = 0.99
    share: rules.Fraction = 0.4
    explore: rules.NonNegative = 0.1
    rare_share: rules.Fraction = 0.25
    capacity: rules.Size = static(default=32)
    trail_size: Annotated[int, rules.size(minimum=_MIN_TRAIL_SIZE)] = static(default=64)
    restart_steps: rules.Size | None = static(default=None)
    max_megabytes: rules.Size = static(default=1024)
    random_first: rules.Flag = static(default=True)

    def __post_init__(self) -> None:
        check_env("env", self.env)
        checks.instance("curriculum", self.curriculum, Curriculum, "Uniform(space) is one")
        refuse_restarting(self.curriculum, "Rewind")
        super().__post_init__()

    def init(self, key: Key, num_actors: int) -> RewindState:
        inner = self.curriculum.init(key, num_actors)
        n = checks.count("under Rewind, num_actors", num_actors, 2)

        def first_state() -> PyTree:
            level = take(self.curriculum.sample(key, inner, 1)[1].levels, 0)
            return strongly_typed(settled_reset(self.env, key, level))

        example = jax.tree.map(jnp.zeros_like, jax.eval_shape(first_state))
        per_slot = (2 * self.capacity + n) * _num_bytes(example) / 2**20
        if (size := min(self.trail_size, int(self.max_megabytes / per_slot))) < _MIN_TRAIL_SIZE:
            raise ValueError(
                f"max_megabytes must be at least {per_slot * _MIN_TRAIL_SIZE + 1:.0f} to keep "
                f"states of {_num_bytes(example):,} bytes for {n:,} actors and a capacity of "
                f"{self.capacity:,}, got {self.max_megabytes}"
            )
        return RewindState.start(
            inner=inner,
            random_steps=Counter.zeros(),
            restarted=jnp.zeros(n, bool),
            archive=Archive.empty(example, self.capacity, n, size),
            starts=Place(*(jnp.zeros((_NUM_STARTS, n), jnp.int32) for _ in Place._fields)),
            is_redrawn=jnp.bool_(False),
            recent=Recent.empty(),
            scout_batches_due=jnp.float32(0),
            changing_keys=jnp.zeros(len(randomness.keys_in(example[1])), bool),
            num_visits=jnp.int32(0),
        )._with_inner(inner)

    def scout(self, key: Key, state: RewindState, play: Play) -> RewindState:
        return _own(state)._with_inner(self.curriculum.scout(key, state.inner, play))

    def sample(
        self, key: Key, state: RewindState, n: int, where: ArrayLike | None = None
    ) -> tuple[RewindState, Ticket]:
        inner, drawn = self.curriculum.sample(key, _own(state).inner, n, where)
        return state._with_inner(inner), drawn

    def update(self, state: RewindState, drawn: Ticket, trajectory: Trajectory) -> RewindState:
        check_rollout(drawn, trajectory, num_actors=len(_own(state).restarted))
        valid = drawn.valid & ~jnp.broadcast_to(state.restarted, drawn.valid.shape)
        drawn = drawn.replace(valid=valid)
        return state._with_inner(self.curriculum.update(state.inner, drawn, trajectory))

    def restarts(self, key: Key, state: RewindState) -> Restarts:
        steps = self.restart_steps or max(self._limit // 8, 32)
        restarts = self._restarts(key, _own(state), state.starts, state.restarted, steps)
        return restarts.replace(lead_in=state.archive.lead_in(take(state.starts, 0)))

    def visit(
        self,
        key: Key,
        state: RewindState,
        trajectory: Trajectory,
        visits: Visits,
        policy: Policy | None = None,
    ) -> RewindState:
        trajectory, n = checked(trajectory), len(_own(state).restarted)
        checks.shape("trajectory (with init's num_actors)", trajectory.reward[0], (n,))
        visits = checked_visits(visits, trajectory.reward.shape, state.archive.states)
        stride = visits.stride(len(trajectory.reward))
        value_key, scout_key, key = jax.random.split(key, 3)
        archive, scorer = state.archive, StateScorer(self.gamma, self._limit)
        if policy is not None and trajectory.value is not None:
            scorer = scorer._replace(value_of=functools.partial(values_along, value_key, policy))

        resumed = archive.resumed(visits.at_start)
        starts = jax.tree.map(
            lambda a, b: jnp.where(state.restarted[None], a, b[None]), state.starts, resumed
        )
        history = follow(trajectory, archive.trails, archive.marks, starts, state.restarted)
        # After a demonstration, the loop may have played restarts that `starts` no longer names.
        valid = checks.mask("trajectory.valid", trajectory.valid, trajectory.reward.shape)
        placed = trajectory.replace(valid=valid & ~(state.restarted & state.is_redrawn)[None])
        changing = _changing_keys(archive, visits, history.first[::stride], state.restarted)
        archive = archive.with_usual(
            history.reward, trajectory.terminated, valid & ~state.restarted[None], self.gamma
        )
        archive = scorer.offer(archive, placed, history, visits, is_training=True)
        ended = trajectory.done & ~state.restarted[None]
        state = state.replace(
            archive=archive,
            recent=state.recent.add(history.total + history.reward, trajectory.success, ended),
            changing_keys=state.changing_keys | changing,
            is_redrawn=jnp.bool_(False),
        )

        need = self._need(state)
        state = self._explore(scout_key, state, scorer, need * float(trajectory.reward.size))
        chances = state.archive.chances(self.gamma, self.rare_share)
        count = jnp.round(n * self.share * need).clip(jnp.sign(self.share), n - 1)
        wanted = jnp.arange(n, dtype=jnp.float32) < count
        # Taking actors from long episodes would leave mostly the short ones to be counted.
        is_free = state.restarted | trajectory.done.any(axis=0) | (state.num_visits == 0)
        return state.replace(
            restarted=wanted & is_free & chances.any(),
            starts=draw(key, chances, (_NUM_STARTS, n)),
            num_visits=state.num_visits + 1,
        )._with_inner(state.inner)

    def add_states(
        self,
        state: RewindState,
        observation: PyTree,
        env_state: PyTree,
        reward: ArrayLike,
        terminated: ArrayLike = True,
    ) -> RewindState:
        """Puts a demonstration into the archive, as one trail.

        Args:
            state: The curriculum's state.
            observation: [T] what was seen before each step of one episode, from its true start.
            env_state: [T] the environment's state before each step.
            reward: [T] the reward of each step.
            terminated: Whether the last step terminated the episode.

        Returns:
            The new state. The demonstration's steps are not counted as scouted.
        """
        length = checks.batch_size("observation", observation)
        checks.shape("reward", reward, (length,))
        is_last, ended = jnp.arange(length) == length - 1, checks.mask("terminated", terminated, ())
        played = Trajectory(jnp.asarray(reward, jnp.float32), is_last & ended, is_last & ~ended)
        return self._demonstrate(state, observation, env_state, played)

    def add_actions(
        self, key: Key, state: RewindState, level: PyTree, actions: PyTree
    ) -> RewindState:
        """Plays a demonstration's actions from a reset, and puts that trail into the archive.

        Args:
            key: A random key, for the reset and the steps.
            state: The curriculum's state.
            level: One level, like those of the curriculum's space.
            actions: [T] the actions. Any after the episode's end, such as padding, are ignored.

        Returns:
            The new state. The demonstration's steps are not counted as scouted.
        """
        checks.batch_size("actions", actions)
        like = jax.eval_shape(lambda: self.curriculum.space.sample_batch(key, 1))
        level = jax.tree.map(lambda x: np.asarray(x) if isinstance(x, int) else x, level)
        levels = repeated(checks.rows_like("level", level, like), 1)
        actions = jax.tree.map(jnp.asarray, actions)
        return self._demonstrate(state, *scouts.replay(key, self.env, levels, actions))

    def metrics(self, state: RewindState) -> Metrics:
        """Summarises the state for a log.

        Args:
            state: The curriculum's state.

        Returns:
            The inner curriculum's metrics, and these: the ``need``; the share of the actors that
            are ``restarted``; the mean ``restart_time``, in steps from the true start; the highest
            ``regret`` and the ``best_return`` of a kept trail; the ``random_steps`` of the scouts;
            and the calls of ``visit``, as ``num_visits``.
        """
        archive = _own(state).archive
        times = archive.marks.time[archive.trails.nodes[state.starts]]
        own = {
            "need": self._need(state),
            "restarted": state.restarted.mean(dtype=jnp.float32),
            "restart_time": times.mean(dtype=jnp.float32),
            "regret": archive.regrets(self.gamma).max(),
            "best_return": jnp.where(archive.promising.present.any(), archive.best_return, 0),
            "random_steps": state.random_steps.as_float(),
            "num_visits": state.num_visits,
        }
        return self.curriculum.metrics(state.inner) | super().metrics(state) | own

    def snapshot(self, state: RewindState) -> dict[str, PyTree]:
        """Shows where on their trails the restarts by regret happen.

        Args:
            state: The curriculum's state.

        Returns:
            The inner curriculum's arrays, and ``restarts_by_part_of_trail``: [16] the chance of a
            restart in each sixteenth of a trail, from the true start to the end.
        """
        chances = _own(state).archive.chances(self.gamma, 0.0)[: self.capacity].sum(axis=0)
        parts = np.arange(len(chances), dtype=np.int32) * _NUM_PARTS // len(chances)
        shares = add_at(jnp.zeros(_NUM_PARTS, jnp.float32), jnp.asarray(parts), chances)
        return arrays_of(self.curriculum, state.inner) | {"restarts_by_part_of_trail": shares}

    def needs(self) -> Needs:
        reason = "it restarts actors from the states of a JAX environment"
        return self.curriculum.needs()._replace(
            restarts_in=self.env, rollouts=reason, gamma=self.gamma
        )

    def diagnose(self, metrics: Numbers) -> Causes:
        scouted = {"scouted_steps": metrics["scouted_steps"] - metrics["random_steps"]}
        causes = causes_of(self.curriculum, {**metrics, **scouted})
        if metrics["num_draws"] and not metrics["num_visits"]:
            causes["visit"] = "visit has not been called, so no actor is restarted"
        return causes

    def scored_levels(self, state: RewindState) -> ScoredLevels | None:
        return self.curriculum.scored_levels(_own(state).inner)

    @property
    def is_fixed(self) -> bool:
        return self.curriculum.is_fixed

    @property
    def _limit(self) -> int:
        return time_limit_of(self.env) or _USUAL_LIMIT

    def _need(self, state: RewindState) -> jax.Array:
        return jnp.clip(2 * state.recent.need(state.archive.best_return), _MIN_NEED, 1)

    def _restarts(
        self, key: Key, state: RewindState, starts: Place, where: jax.Array, max_steps: int
    ) -> Restarts:
        archive = state.archive
        nodes = archive.trails.nodes[starts]
        observation, env_state = take(archive.states, nodes)
        env_state = randomness.rekeyed(key, env_state, state.changing_keys)
        # States are kept twice as densely as the longest trail needs them, and the larger they are
        # beside the two observations that a rollout records for each step, the less often.
        dense = self._limit // (2 * archive.rare.nodes.shape[1])
        cheap = _num_bytes(env_state) // (2 * _num_bytes(observation) + 1024 * nodes.size)
        every = min(max(dense, cheap, 1), _MAX_STRIDE)
        time = archive.marks.time[nodes]
        return Restarts(where, observation, env_state, time, max_steps, every, self.random_first)

    def _explore(
        self, key: Key, state: RewindState, scorer: StateScorer, steps: jax.Array
    ) -> RewindState:
        """Plays the batches of scouts that are due after some steps of training."""
        everyone = jnp.ones(max(len(state.restarted) // 2, 1), bool)
        cost = len(everyone) * _SCOUT_STEPS

        def one_batch(carry: tuple[Key, RewindState]) -> tuple[Key, RewindState]:
            (key, draw_key, start_key, play_key), state = jax.random.split(carry[0], 4), carry[1]
            archive, is_due = state.archive, state.scout_batches_due >= 1  # False only under vmap.
            chances = archive.chances(self.gamma, 1.0)
            starts = draw(draw_key, chances, (_NUM_STARTS, len(everyone)))
            restarts = self._restarts(start_key, state, starts, everyone, _SCOUT_STEPS)
            played, visits = scouts.wander(play_key, self.env, restarts)
            played = played.replace(valid=jnp.full(played.reward.shape, is_due & chances.any()))
            history = follow(played, archive.trails, archive.marks, starts, everyone)
            return key, state.replace(
                archive=scorer.offer(archive, played, history, visits),
                scout_batches_due=state.scout_batches_due - jnp.float32(is_due),
                random_steps=state.random_steps + jnp.uint32(is_due) * cost,
            )

        due = state.scout_batches_due + jnp.float32(self.explore * steps / cost)
        first = key, state.replace(scout_batches_due=due)
        return jax.lax.while_loop(
            lambda carry: in_any_row(carry[1].scout_batches_due >= 1), one_batch, first
        )[1]

    def _demonstrate(
        self, state: RewindState, observation: PyTree, env_state: PyTree, played: Trajectory
    ) -> RewindState:
        """Offers the first episode of [T] steps. The next ``visit`` puts values on its states."""
        archive, length = _own(state).archive, len(played.reward)
        observation = checks.rows_like("observation", observation, archive.states[0], length)
        env_state = checks.rows_like("env_state", env_state, archive.states[1], length)
        played = played.replace(valid=jnp.cumsum(played.done) == jnp.int32(played.done))
        played, *states = jax.tree.map(lambda x: x[:, None], (played, observation, env_state))
        nowhere, no = Place(*-jnp.ones((2, 1, 1), jnp.int32)), jnp.zeros(1, bool)
        history = follow(played, archive.trails, archive.marks, nowhere, no)
        visits = Visits(states[0], states[1], ~no)
        archive = StateScorer(self.gamma, self._limit).offer(
            archive, played, history, visits, must_keep=True
        )
        # The places that were drawn may now be on other trails.
        chances = archive.chances(self.gamma, self.rare_share)
        starts = draw(jax.random.key(archive.next_root), chances, state.starts.trail.shape)
        return state.replace(archive=archive, starts=starts, is_redrawn=jnp.bool_(True))


def _own(state: RewindState) -> RewindState:
    return checks.state(state, RewindState, "Rewind")


def _changing_keys(
    archive: Archive, visits: Visits, first: Int[Array, "S B"], restarted: Bool[Array, "B"]
) -> Bool[Array, "keys"]:
    """Compares each visit with the one before, which for the first ends the actor's kept trail."""
    before = take(archive.states[1], archive.ongoing.nodes[None, :, -1])
    goes_on = archive.ongoing.present & ~visits.at_start & ~restarted
    follows = jnp.concatenate([goes_on[None], first[1:] == first[:-1]])
    return randomness.changing(joined(before, visits.env_state), follows)


def _num_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
