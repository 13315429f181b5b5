"""Batched rollouts of a policy on levels, including the resets between episodes."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from plrjax._core import checks
from plrjax._core.arrays import gather, gather_rows, pick_short
from plrjax._core.control import repeated, select, strongly_typed, take, when, when_or_masked
from plrjax._core.nodes import Node
from plrjax._core.platforms import by_platform, long_scan
from plrjax._core.types import Key, PyTree
from plrjax.curricula.restarts import Progress, Restarts, Sights, Visits, cuts, next_start
from plrjax.envs.adapters.gymnax import TIME_LIMITS
from plrjax.envs.base import Env, EnvStep, settled_reset, success_of, time_limit_of
from plrjax.sampling import noise
from plrjax.scoring.trajectory import Trajectory

# An actor's memory is recorded at every step, if it has at most this many bytes. The values at
# time-outs can then be worked out after the rollout, and no step has to ask whether there is one.
_MAX_KEPT_MEMORY = 4096
_DEFAULT_LIMIT = 1000  # The most steps to play in an environment that states no time limit.
_MAX_RECORDED = 2**23  # The most steps of all actors together, as memory is set aside for all.
_FORBIDDEN = -1e7  # A logit below this stands for minus infinity.


class Decision(NamedTuple):
    """A policy's output for a batch of B observations. Only the action is required.

    Attributes:
        action: [B, ...] the actions to take.
        log_prob: [B] the log-probability of each action, which PPO needs.
        value: [B] the value of each observation, which scores such as the value loss need.
        logits: [B, actions] the logits of discrete actions, which scores such as the entropy need.
    """

    action: PyTree
    log_prob: Float[Array, "B"] | None = None
    value: Float[Array, "B"] | None = None
    logits: Float[Array, "B actions"] | None = None


class Policy(NamedTuple):
    """A policy as a plain function, closed over its parameters, so that any network library fits.

    Attributes:
        act: A function ``(key, memory, observations) -> (memory, Decision)``, for a batch of
            actors.
        initial_memory: One actor's memory at the start of an episode, without a batch axis.
            ``None`` suits a policy that has no memory.
    """

    act: Callable[[Key, PyTree, PyTree], tuple[PyTree, Decision]]
    initial_memory: PyTree = None


class Actors(Node):
    """A batch of B episodes in progress, one for each actor.

    Attributes:
        levels: [B, ...] the level that each actor is playing.
        env_state: [B, ...] the state of each actor's environment.
        observation: [B, ...] the observation that each actor will act on next.
        memory: [B, ...] the policy's memory, or ``None`` if it has none.
        episode_return: [B] the sum of each episode's rewards so far.
        at_start: [B] whether each episode has had no step yet.
    """

    levels: PyTree
    env_state: PyTree
    observation: PyTree
    memory: PyTree
    episode_return: Float[Array, "B"]
    at_start: Bool[Array, "B"]


class Steps(Node):
    """The part of a rollout that an agent needs besides its ``Trajectory``.

    Attributes:
        observation: [T, B, ...] the observation that each step acted on.
        action: [T, B, ...] the action of each step.
        log_prob: [T, B] the log-probability of each action, if the policy gives one.
        level: [T, B, ...] the level that each step was played on.
        episode_return: [T, B] the episode's return up to and including each step, with its rewards
            from earlier rollouts.
        info: The environment's ``info`` for each step, as [T, B, ...] arrays by name.
        first_memory: [B, ...] the policy's memory before step 0.
        next_observation: [T, B, ...] the observation after each step, before any reset.
        at_start: [B] whether step 0 began an episode, and so does not follow on from the last
            rollout.
        visits: The states that the actors were in, if the rollout was given ``restarts``.
    """

    observation: PyTree
    action: PyTree
    log_prob: Float[Array, "T B"] | None
    level: PyTree
    episode_return: Float[Array, "T B"]
    info: dict[str, PyTree]
    first_memory: PyTree
    next_observation: PyTree = None
    at_start: Bool[Array, "B"] | None = None
    visits: Visits | None = None


class _Spares(NamedTuple):
    """Each actor's next episode, which is started ahead of time and used once.

    With many actors, some episode ends on nearly every step. Thanks to the spares, a whole batch of
    resets is computed only when an actor that has used its spare needs another.
    """

    actors: Actors
    ready: Bool[Array, "B"]


_Carry: TypeAlias = tuple[Actors, _Spares, Any]  # The last is a `Progress`, if actors restart.


def start(key: Key, env: Env, policy: Policy, levels: PyTree) -> Actors:
    """Starts one actor on each of a batch of levels.

    Args:
        key: A random key for the resets.
        env: The environment.
        policy: The policy, for its initial memory.
        levels: [B, ...] a level for each actor.

    Returns:
        B actors just after a reset, each with the policy's initial memory.
    """
    checks.instance("policy", policy, Policy, "Policy(act) makes one of a function")
    n = checks.batch_size("levels", levels)
    reset = functools.partial(settled_reset, env)
    observation, env_state = jax.vmap(reset)(jax.random.split(key, n), levels)
    memory = repeated(policy.initial_memory, n)
    total, at_start = jnp.zeros(n, jnp.float32), jnp.ones(n, bool)
    return strongly_typed(Actors(levels, env_state, observation, memory, total, at_start))


def restart(
    key: Key,
    env: Env,
    policy: Policy,
    actors: Actors,
    levels: PyTree,
    where: ArrayLike | None = None,
) -> Actors:
    """Starts some actors afresh on other levels, and abandons their episodes in progress.

    Args:
        key: A random key for the resets.
        env: The environment.
        policy: The policy, for its initial memory.
        actors: [B] the actors as they are now.
        levels: [B, ...] a level for every actor. Only the restarted actors' levels are used.
        where: [B] a mask of the actors to restart. ``None`` restarts all.

    Returns:
        All B actors, of which those outside the mask are unchanged.
    """
    fresh = start(key, env, policy, levels)
    checks.shape("the batch of levels", fresh.episode_return, actors.episode_return.shape)
    return select(checks.mask("where", where, actors.episode_return.shape), fresh, actors)


def rollout(
    key: Key,
    env: Env,
    policy: Policy,
    actors: Actors,
    num_steps: int,
    next_level: Callable[[Key], PyTree] | None = None,
    restarts: Restarts | None = None,
) -> tuple[Actors, Trajectory, Steps]:
    """Plays every actor for ``num_steps`` steps.

    When an episode ends, its actor's memory is reset, and the actor plays the same level again with
    a fresh key, or ``next_level(key)`` if that is given. At a time-out, the trajectory's
    ``next_value`` is the value of the episode's last observation. At a termination it is 0.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> env, levels = plrjax.envs.BitFlipping(3), plrjax.envs.RandomBits(3).sample_batch(key, 8)
    >>> policy = Policy(lambda key, memory, observations: (memory, Decision(jnp.zeros(8, int))))
    >>> actors, trajectory, steps = rollout(key, env, policy, start(key, env, policy, levels), 5)
    >>> trajectory.reward.shape
    (5, 8)

    Args:
        key: A random key for the policy, the environment's steps and the resets.
        env: The environment.
        policy: The policy that all actors follow.
        actors: [B] actors from ``start``, or from the last rollout, whose episodes then go on.
        num_steps: The number T of steps, which must be static under ``jit``.
        next_level: A function ``key -> level``, which draws one actor's level after its episode
            ends. ``None`` keeps each actor on its level.
        restarts: What ``curriculum.restarts`` gave. The actors that it names play from visited
            states, and end the rollout at a true start. Their first episode begins with a memory of
            ``restarts.lead_in``, and any later one with the initial memory.

    Returns:
        The actors after the last step, the [T, B] ``Trajectory`` that a curriculum learns from, and
        the [T, B] ``Steps`` that an agent also needs.
    """
    num_steps = checks.count("num_steps", num_steps)
    n = len(actors.episode_return)
    fixed_start = None
    if next_level is None and not _reset_reads_key(key, env, actors.levels):
        fixed_start = start(key, env, policy, actors.levels)

    act = jax.jit(lambda *given: policy.act(*given))  # Traced once, and anew in each call.
    memory_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(actors.memory))
    keeps_memory = memory_bytes <= n * _MAX_KEPT_MEMORY

    def value_of(memory: PyTree, observation: PyTree) -> jax.Array:
        return jnp.asarray(act(value_key, memory, observation)[1].value, jnp.float32)

    def prepare(key: Key, levels: PyTree) -> _Spares:
        level_key, key = jax.random.split(key)
        if next_level is not None:
            levels = jax.vmap(next_level)(jax.random.split(level_key, n))
        return _Spares(start(key, env, policy, levels), ready=jnp.ones(n, bool))

    def one_step(
        carry: _Carry, row: tuple[jax.Array, jax.Array, jax.Array]
    ) -> tuple[_Carry, tuple[Trajectory, Steps, PyTree]]:
        actors, spares, progress = carry
        (act_key, reset_key), env_keys, is_last = row
        memory, decision = act(act_key, actors.memory, actors.observation)
        if not isinstance(decision, Decision):
            got = type(decision).__name__
            raise TypeError(f"policy.act must return (memory, plrjax.Decision), got (_, {got})")
        if restarts is not None and restarts.random_first:
            decision = _at_random(reset_key, decision, restarts.where & (progress.steps == 0))
        step = EnvStep(*jax.vmap(env.step)(env_keys, actors.env_state, decision.action))
        record = _record(decision, step, n)
        if restarts is not None:
            record = record.replace(truncated=record.truncated | cuts(restarts, progress, is_last))
        total = actors.episode_return + record.reward
        steps = Steps(
            actors.observation,
            decision.action,
            decision.log_prob,
            actors.levels,
            total,
            step.info,
            first_memory=None,
            next_observation=step.observation,
        )
        after = step.state, step.observation, memory, total, jnp.zeros(n, bool)
        actors = strongly_typed(Actors(actors.levels, *after))
        done, kept = record.done, None
        if record.value is not None and keeps_memory:
            kept = actors.memory
        elif record.value is not None:
            next_value = when(
                _needs_next_value(record, is_last).any(),
                lambda _: value_of(actors.memory, step.observation),
                jnp.zeros(n, jnp.float32),
            )
            record = record.replace(next_value=next_value)

        if restarts is not None:
            progress = progress.after(done)
            goes_back = done & restarts.where & ~is_last
            actors = _rewound(actors, policy, restarts, progress, goes_back)
            done &= ~goes_back
        if fixed_start is not None:
            fresh = fixed_start
        else:
            needed = jnp.any(done & ~spares.ready)
            spares = when_or_masked(needed, lambda _: prepare(reset_key, actors.levels), spares)
            fresh, spares = spares.actors, spares._replace(ready=spares.ready & ~done)
        restarted = select(done, fresh, actors)
        if next_level is None:
            restarted = restarted.replace(levels=actors.levels)
        return (restarted, spares, progress), (record, steps, kept)

    # All keys at once: on CPU a split inside the loop costs as much as a small environment's step.
    # The environments' keys have their own split, so that XLA drops it if no step reads a key.
    own_key, env_key = jax.random.split(key)
    keys = jax.random.split(own_key, (num_steps, 2)), jax.random.split(env_key, (num_steps, n))
    value_key, is_last = keys[0][-1, 0], jnp.arange(num_steps) == num_steps - 1
    spares, rows = _Spares(actors, ready=jnp.zeros(n, bool)), (*keys, is_last)
    if restarts is None:
        (last, *_), (trajectory, steps, memories) = long_scan(
            one_step, (actors, spares, None), rows
        )
    else:
        checks.shape("restarts.where", restarts.where, (n,))
        progress, stride = Progress.start(n), restarts.stride(num_steps)
        actors = _rewound(actors, policy, restarts, progress, restarts.where)
        if restarts.lead_in is not None and policy.initial_memory is not None:
            memory = recall(value_key, policy._replace(act=act), restarts.lead_in)[0]
            actors = actors.replace(memory=select(restarts.where, memory, actors.memory))
        (last, *_), (trajectory, steps, memories), states = _scan_keeping_states(
            one_step, (actors, spares, progress), rows, stride
        )
        seen = take(steps.observation, slice(None, None, stride))
        steps = steps.replace(visits=Visits(seen, states, actors.at_start))
    trajectory = with_next_values(trajectory, value_of, (memories, steps.next_observation))
    return last, trajectory, steps.replace(first_memory=actors.memory, at_start=actors.at_start)


def play_episodes(
    key: Key,
    env: Env,
    policy: Policy,
    levels: PyTree,
    num_steps: int = 128,
    max_steps: int | None = None,
) -> Trajectory:
    """Plays levels from a reset until the first episode on each has ended, as scouting needs.

    The steps are played in chunks of ``num_steps``. An actor that has finished plays its level
    again while it waits for the others.

    >>> import jax, plrjax
    >>> key = jax.random.key(0)
    >>> env, levels = plrjax.envs.BitFlipping(3), plrjax.envs.RandomBits(3).sample_batch(key, 8)
    >>> policy = Policy(lambda key, memory, observations: (memory, Decision(jnp.zeros(8, int))))
    >>> trajectory = play_episodes(key, env, policy, levels, num_steps=2)
    >>> bool(trajectory.done.any(axis=0).all())
    True

    Args:
        key: A random key for the policy, the environment's steps and the resets.
        env: The environment.
        policy: The policy that all actors follow.
        levels: [B, ...] a level for each actor.
        num_steps: The number of steps between two checks of whether every episode has ended.
        max_steps: Play stops after this many steps. ``None`` is the environment's time limit; or
            1,000 if the environment states none; or at least 1,000 if the levels set their own. A
            default above 1,000 is cut to 2**23 / B, which bounds the trajectory's memory.

    Returns:
        A [T, B] trajectory, where T is ``max_steps`` rounded up to a multiple of ``num_steps``. The
        chunks that were not needed are not played, and their steps are not ``valid``.
    """
    num_steps = checks.count("num_steps", num_steps)
    limit = _default_max_steps(env, levels) if max_steps is None else max_steps
    num_chunks = math.ceil(checks.count("max_steps", limit) / num_steps)
    start_key, key = jax.random.split(key)
    actors = start(start_key, env, policy, levels)
    if num_chunks == 1:
        return rollout(key, env, policy, actors, num_steps)[1]

    @jax.jit  # So that it is traced once, for its shapes and for the loop.
    def play(key: Key, actors: Actors) -> tuple[Actors, Trajectory]:
        actors, trajectory, _ = rollout(key, env, policy, actors, num_steps)
        return actors, trajectory.replace(valid=jnp.ones_like(trajectory.terminated))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(play, key, actors)[1])

    def chunk(carry: tuple[Actors, jax.Array], key: Key) -> tuple[tuple, Trajectory]:
        actors, has_ended = carry
        actors, trajectory = when(~has_ended.all(), lambda old: play(key, old[0]), (actors, blank))
        return (actors, has_ended | trajectory.done.any(axis=0)), trajectory

    first = actors, jnp.zeros_like(actors.at_start)
    chunks = jax.lax.scan(chunk, first, jax.random.split(key, num_chunks))[1]
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), chunks)


def with_next_values(
    trajectory: Trajectory, value_of: Callable[..., jax.Array], after: tuple[PyTree, ...]
) -> Trajectory:
    """Completes ``next_value``, if there are values.

    At time-outs and the last step it is ``value_of`` the [T, B] inputs ``after`` each step, unless
    the trajectory has it already.
    """
    if trajectory.value is None:
        return trajectory
    is_last = jnp.arange(len(trajectory.value)) == len(trajectory.value) - 1
    needed, next_value = _needs_next_value(trajectory, is_last[:, None]), trajectory.next_value
    if next_value is None:
        next_value = _where_needed(value_of, after, needed)
    next_value = jnp.where(needed, next_value, jnp.roll(trajectory.value, -1, axis=0))
    return trajectory.replace(next_value=jnp.where(trajectory.terminated, 0, next_value))


def recall(key: Key, policy: Policy, sights: Sights) -> tuple[PyTree, Decision]:
    """Shows a policy [L, B] observations. Returns its last memory, and its [L, B] decisions."""

    def look(memory: PyTree, sight: Sights) -> tuple[PyTree, Decision]:
        after, decision = policy.act(key, memory, sight.observation)
        return strongly_typed(select(sight.is_new, after, memory)), decision

    first = strongly_typed(repeated(policy.initial_memory, sights.is_new.shape[1]))
    return jax.lax.scan(look, first, sights)


def _rewound(
    actors: Actors, policy: Policy, restarts: Restarts, progress: Progress, where: jax.Array
) -> Actors:
    """Puts some actors on the visited states from which their next episodes start."""
    states, n = next_start(restarts, progress), len(where)
    own = actors.observation, actors.env_state
    observation, env_state = checks.rows_like("restarts", states, own, n)
    memory, total = repeated(policy.initial_memory, n), jnp.zeros(n, jnp.float32)
    moved = Actors(None, env_state, observation, memory, total, where)
    return select(where, moved, actors.replace(levels=None)).replace(levels=actors.levels)


def _at_random(key: Key, decision: Decision, where: Bool[Array, "B"]) -> Decision:
    """Replaces some discrete actions by uniform draws from those that the logits allow.

    The recorded probability is that of the uniform draw, kept between the policy's own and twice
    that. So PPO's ratio starts at 1/2 for an action that the policy has all but ruled out: a good
    one is taken up quickly, and a bad one is clipped, and not pushed further down without end.
    """
    logits, old = decision.logits, decision.action
    if logits is None or getattr(old, "shape", None) != where.shape:
        return decision
    ranks = jnp.where(logits > _FORBIDDEN, noise.uniform(key, logits.shape), -1)
    action = jnp.where(where, ranks.argmax(axis=1), old).astype(old.dtype)
    if decision.log_prob is None:
        return decision._replace(action=action)
    own = pick_short(jax.nn.log_softmax(logits), jnp.int32(action))
    uniform = -jnp.log((logits > _FORBIDDEN).sum(axis=1, dtype=own.dtype))
    log_prob = uniform.clip(own, own + math.log(2))
    return decision._replace(action=action, log_prob=jnp.where(where, log_prob, decision.log_prob))


def _scan_keeping_states(
    step: Callable, first: _Carry, rows: PyTree, stride: int
) -> tuple[_Carry, PyTree, PyTree]:
    """Scans the steps, and also returns the environments' states before every stride-th."""

    def chunk(carry: _Carry, rows: PyTree) -> tuple[_Carry, PyTree]:
        after, records = step(carry, rows) if stride == 1 else long_scan(step, carry, rows)
        return after, (records, carry[0].env_state)

    if stride > 1:
        rows = jax.tree.map(lambda x: x.reshape(-1, stride, *x.shape[1:]), rows)
    last, (records, states) = long_scan(chunk, first, rows)
    if stride > 1:
        records = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), records)
    return last, records, states


def _default_max_steps(env: Env, levels: PyTree) -> int:
    limit = time_limit_of(env) or _DEFAULT_LIMIT
    if isinstance(levels, Mapping) and levels.keys() & {*TIME_LIMITS}:
        limit = max(limit, _DEFAULT_LIMIT)
    return min(limit, max(_MAX_RECORDED // checks.batch_size("levels", levels), _DEFAULT_LIMIT))


def _needs_next_value(trajectory: Trajectory, is_last: jax.Array) -> jax.Array:
    """Returns where a step's next value needs its own pass through the policy.

    Every other next value is 0, or is the value of the following step.
    """
    return (trajectory.truncated | is_last) & ~trajectory.terminated


def _where_needed(
    value_of: Callable[..., jax.Array], inputs: tuple[PyTree, ...], needed: Bool[Array, "T B"]
) -> Float[Array, "T B"]:
    """Applies ``value_of`` to [T, B] inputs where needed. Pass k takes each actor's k-th such step.

    A ``while_loop`` cannot pick the number of passes, since no gradient could flow back through it.
    """
    num_steps, n = needed.shape
    so_far = jnp.cumsum(needed, axis=0, dtype=jnp.int32)
    num_passes = so_far[-1].max()

    @jax.jit
    def one_pass(k: jax.Array) -> jax.Array:
        step = jnp.sum(so_far <= k, axis=0, dtype=jnp.int32)
        return value_of(*jax.vmap(gather_rows, (1, 0))(inputs, step))

    def each_if_needed(passes: jax.Array) -> jax.Array:
        zeros = jnp.zeros(n, jnp.float32)
        return jax.lax.map(lambda k: when(k < num_passes, lambda _: one_pass(k), zeros), passes)

    def few_or_all(passes: jax.Array) -> jax.Array:
        few = min(2 + num_steps // 64, num_steps)
        values = jnp.pad(jax.lax.map(one_pass, passes[:few]), ((0, num_steps - few), (0, 0)))
        return when(num_passes > few, lambda _: jax.lax.map(one_pass, passes), values)

    values = by_platform(each_if_needed, few_or_all, jnp.arange(num_steps, dtype=jnp.int32))
    return jax.vmap(gather, 1, 1)(values, so_far - 1)


def _reset_reads_key(key: Key, env: Env, levels: PyTree) -> bool:
    """Returns whether the reset is random. If not, one reset serves every episode on a level."""
    jaxpr = jax.make_jaxpr(env.reset)(key, take(levels, 0)).jaxpr
    read = itertools.chain(jaxpr.outvars, *(equation.invars for equation in jaxpr.eqns))
    return any(variable is jaxpr.invars[0] for variable in read)


def _record(decision: Decision, step: EnvStep, n: int) -> Trajectory:
    """Checks one step's shapes, and returns its row of the trajectory."""
    for name in ("reward", "terminated", "truncated"):
        checks.shape(f"the batched {name} from env.step", getattr(step, name), (n,))
    for name in ("value", "log_prob"):
        if getattr(decision, name) is not None:
            checks.shape(f"the policy's {name}", getattr(decision, name), (n,))
    return Trajectory(
        reward=step.reward.astype(jnp.float32),
        terminated=step.terminated.astype(bool),
        truncated=step.truncated.astype(bool),
        value=None if decision.value is None else decision.value.astype(jnp.float32),
        logits=decision.logits,
        success=success_of(step.info),
    )
