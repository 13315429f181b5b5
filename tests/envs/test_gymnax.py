import dataclasses
import functools
import types

import chex
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax import wrappers
from gymnax.environments import spaces
from jax.interpreters import partial_eval

from plrjax import rollout, start
from plrjax.envs import Continuous, Discrete, Transformed, from_gymnax
from plrjax.envs.adapters.quirks import is_gymnax_0
from tests.helpers import KEY, constant_policy

NAMES = [name for name in gymnax.registered_envs if "MNIST" not in name]  # MNIST downloads.
WRAPPERS = [wrappers.FlattenObservationWrapper]
if is_gymnax_0():  # `.ci/installs` runs this file on gymnax 0.0.9, whose bandit cannot take a step.
    NAMES.remove("SimpleBandit-bsuite")
else:
    WRAPPERS.append(wrappers.LegacyStepAPIWrapper)


def any_action(env):
    space = env.action_space
    return jnp.int32(space.n - 1) if isinstance(space, Discrete) else jnp.full(space.shape, 0.05)


def play(env, levels, num_steps):
    policy = constant_policy(any_action(env), value=lambda x: x.reshape(len(x), -1).sum(1))
    return rollout(KEY, env, policy, start(KEY, env, policy, levels), num_steps)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_environment_rolls_out_as_gymnax_steps(name):
    env, (raw, params) = from_gymnax(name), gymnax.make(name)
    params = params.replace(max_steps_in_episode=3)
    levels = {"max_steps_in_episode": jnp.array([3]), "seed": jnp.array([7])}

    @jax.jit
    def both():
        _, trajectory, steps = play(env, levels, 4)
        _, state = env.reset(KEY, jax.tree.map(lambda x: x[0], levels))
        first, raw_state = raw.reset(jax.random.key(7), params)
        step = env.step(KEY, state, any_action(env))
        if is_gymnax_0():
            last = raw.step_env(jax.random.split(KEY)[0], raw_state, any_action(env), params)[0]
            outcome, flags = raw.step(KEY, raw_state, any_action(env), params)[2:4], [step.done]
        else:
            _, _, *outcome, info = raw.step(KEY, raw_state, any_action(env), params)
            last, flags = info["final_observation"], step[3:5]
        ours = steps.observation[0, 0], step.observation, step.reward, *flags
        return trajectory, ours, (first, last, *outcome)

    trajectory, ours, theirs = both()
    assert trajectory.done.any()
    chex.assert_tree_all_finite(trajectory)
    chex.assert_trees_all_close(*jax.tree.map(np.float32, (ours, theirs)), atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_every_field_that_is_accepted_reaches_the_dynamics(name):
    env, (_, params) = from_gymnax(name), gymnax.make(name)

    def transition(level):
        observation, state = env.reset(KEY, level)
        step = env.step(KEY, state, any_action(env))
        return observation, step.observation, step.state.inner, *step[2:5]

    def is_accepted(field, value):
        try:
            env._params({field: value})
        except ValueError as error:
            assert "no effect" in str(error)  # noqa: PT017
            return False
        return True

    level = {field: value for field, value in vars(params).items() if is_accepted(field, value)}
    for derived in ("total_mass", "polemass_length", "link_com_pos_1", "link_com_pos_2"):
        level.pop(derived, None)
    jaxpr = jax.make_jaxpr(transition)(level).jaxpr
    _, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    assert dict(zip(sorted(level), used, strict=True)) == dict.fromkeys(level, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("CartPole-v1", ["masscart", "masspole", "length", "gravity", "force_mag", "tau"]),
        ("Acrobot-v1", ["link_length_1", "link_length_2", "link_mass_1", "link_mass_2"]),
        ("MountainCar-v0", ["force", "gravity"]),
    ],
)
def test_changing_any_field_changes_the_trajectory(name, fields):
    defaults = gymnax.make(name)[1]
    factors = 1 + np.eye(len(fields) + 1)[1:] / 2  # Actor 0 has the defaults.
    levels = {f: getattr(defaults, f) * row for f, row in zip(fields, factors, strict=True)}
    _, _, steps = play(from_gymnax(name), levels | {"seed": np.zeros(len(fields) + 1, int)}, 4)
    last = np.asarray(steps.observation[-1])
    assert (np.abs(last[1:] - last[0]).max(axis=1) > 1e-5).all()


@pytest.mark.parametrize("route", ["level", "function", "params", "both", "wrapper"])
def test_derived_parameters_are_recomputed(route):
    raw, defaults = gymnax.make("CartPole-v1")
    env, level = {
        "level": (from_gymnax(raw), {"masspole": 2.0}),
        "function": (from_gymnax(raw, lambda mass: defaults.replace(masspole=mass)), 2.0),
        "params": (from_gymnax(raw, params=defaults.replace(masspole=2.0)), {}),
        "both": (
            from_gymnax(
                raw, params=defaults.replace(masspole=0.5, total_mass=1.5, polemass_length=0.25)
            ),
            {"masspole": 2.0},
        ),
        "wrapper": (from_gymnax(wrappers.LogWrapper(raw)), {"masspole": 2.0}),
    }[route]
    right = defaults.replace(masspole=2.0, total_mass=3.0, polemass_length=1.0)
    expected = raw.step(KEY, raw.reset(KEY, right)[1], 1, right)[0]
    np.testing.assert_allclose(
        env.step(KEY, env.reset(KEY, level)[1], 1).observation, expected, rtol=1e-5
    )


def test_a_fall_at_the_time_limit_is_both_endings():
    env = from_gymnax("CartPole-v1")
    _, free, _ = play(env, {"seed": jnp.array([1])}, 16)
    fall = int(free.terminated.argmax()) + 1
    limits = fall + jnp.arange(-1, 2)
    _, limited, _ = play(env, {"seed": jnp.ones(3, int), "max_steps_in_episode": limits}, fall)
    first = limited.done.argmax(axis=0), np.arange(3)
    assert (first[0] + 1).tolist() == [fall - 1, fall, fall]
    assert limited.terminated[first].tolist() == [False, True, True]
    assert limited.truncated[first].tolist() == [True, True, False]


def test_a_seed_freezes_the_start_and_nothing_else_does():
    env, level = from_gymnax("CartPole-v1"), {"max_steps_in_episode": jnp.array([1.2])}
    for extra, distinct in (({}, 3), ({"seed": jnp.array([5])}, 1)):
        _, trajectory, steps = play(env, level | extra, 3)
        assert trajectory.truncated.all()
        assert len(np.unique(steps.observation[:, 0], axis=0)) == distinct


@pytest.mark.device
@pytest.mark.slow
@pytest.mark.both_platforms
@pytest.mark.parametrize("wrap", WRAPPERS)
def test_wrappers_are_used_and_a_time_out_keeps_its_last_observation(wrap):
    raw, _ = gymnax.make("Catch-bsuite")
    level = {"max_steps_in_episode": 1}
    bare, wrapped = (
        env.step(KEY, env.reset(KEY, level)[1], 0) for env in map(from_gymnax, (raw, wrap(raw)))
    )
    assert (wrapped.terminated, wrapped.truncated) == (False, True)
    assert wrapped.observation.ndim == (1 if wrap is wrappers.FlattenObservationWrapper else 2)
    np.testing.assert_array_equal(wrapped.observation.ravel(), bare.observation.ravel())


class Shifted(wrappers.purerl.GymnaxWrapper):
    """Changes observations as users' wrappers do: without a thought for final_observation."""

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return observation + 100, state

    def step(self, key, state, action, params):
        observation, *rest = self._env.step(key, state, action, params)
        return observation + 100, *rest


class FoldedLimit(gymnax.environments.CartPole):
    """Puts the time limit into step_env's flag, as was usual before gymnax 1.0."""

    def step_env(self, key, state, action, params):
        observation, state, reward, done, info = super().step_env(key, state, action, params)
        return observation, state, reward, done | (state.time >= params.max_steps_in_episode), info


@pytest.mark.slow
@pytest.mark.parametrize(
    ("raw", "shift"), [(Shifted(gymnax.environments.CartPole()), 100), (FoldedLimit(), 0)]
)
def test_users_wrappers_and_subclasses_keep_their_time_outs(raw, shift):
    levels = {"max_steps_in_episode": jnp.array([2]), "seed": jax.random.PRNGKey(1)[None]}
    _, expected, _ = play(from_gymnax("CartPole-v1"), levels, 3)
    _, trajectory, _ = play(from_gymnax(raw), levels, 3)
    assert trajectory.truncated[:, 0].tolist() == [False, True, False]
    assert not trajectory.terminated.any()
    np.testing.assert_allclose(trajectory.next_value, expected.next_value + 4 * shift, atol=1e-3)


class WalkParams(struct.PyTreeNode):
    goal: int = 9
    max_steps_in_episode: int = 3
    size: int = struct.field(pytree_node=False, default=1)


class OldWalk:
    """A five-value step that resets itself, with the time limit folded into ``done``."""

    default_params = WalkParams()

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        return jnp.zeros(1), 0

    def step(self, key, position, action, params):
        position += 1
        done = (position >= params.goal) | (position >= params.max_steps_in_episode)
        position = jnp.where(done, 0, position)
        return position[None].astype(float), position, 1.0, done, {}


def test_a_five_value_step_is_split_into_its_two_endings():
    _, trajectory, _ = play(from_gymnax(OldWalk()), {"goal": jnp.array([2, 3, 9])}, 6)
    assert trajectory.terminated.T.tolist() == [[0, 1] * 3, [0, 0, 1] * 2, [0] * 6]
    assert trajectory.truncated.T.tolist() == [[0] * 6, [0, 0, 1] * 2, [0, 0, 1] * 2]
    assert trajectory.next_value[:, 2].tolist() == [1, 2, 3] * 2


def test_a_five_value_step_with_an_unknown_time_limit_is_refused():
    walk = OldWalk()
    walk.default_params = types.SimpleNamespace(goal=1, max_steps_in_episode=9)
    env = from_gymnax(walk)
    with pytest.raises(ValueError, match=r"time limit is unknown.*time_limit=False"):
        env.step(KEY, env.reset(KEY, {})[1], 0)
    env = from_gymnax(walk, time_limit=False)
    assert env.step(KEY, env.reset(KEY, {})[1], 0).terminated
    assert env.max_steps is None


def test_a_wrapper_of_gymnax_that_is_not_understood_is_refused_by_name():
    from gymnax.wrappers.dm_env import GymnaxToDmEnvWrapper

    with pytest.raises(ValueError, match=r"GymnaxToDmEnvWrapper, which .* takes Flatten"):
        from_gymnax(wrappers.LogWrapper(GymnaxToDmEnvWrapper(gymnax.environments.CartPole())))


def test_continuous_actions_are_clipped_to_the_space():
    env = from_gymnax("Reacher-misc")
    assert env.action_space == Continuous((2,), -1, 1)
    state = env.reset(KEY, {})[1]
    chex.assert_trees_all_equal(*(env.step(KEY, state, jnp.full(2, size)) for size in (1.0, 50.0)))


def test_transformed():
    env = Transformed(
        from_gymnax(OldWalk()),
        observation=lambda x: x + 10,
        reward=lambda step: 5 * step.terminated,
        success=lambda step: step.truncated,
    )
    _, trajectory, steps = play(env, {"goal": jnp.array([2, 9])}, 3)
    assert steps.observation[:, 1, 0].tolist() == [10, 11, 12]
    assert trajectory.reward.T.tolist() == [[0, 5, 0], [0, 0, 0]]
    assert trajectory.success.T.tolist() == [[0, 0, 0], [0, 0, 1]]
    with pytest.raises(TypeError, match="reward must be a function"):
        dataclasses.replace(env, reward=1.0)


@pytest.mark.parametrize(
    ("env", "level", "error", "message"),
    [
        ("CartPole-v1", {"lenght": 1.0}, ValueError, "got 'lenght'.*did you mean 'length'"),
        (
            "CartPole-v1",
            {"length": np.ones(2)},
            ValueError,
            r"level\['length'\] must have shape \(\)",
        ),
        ("CartPole-v1", {"masscart": 2.0, "total_mass": 3.0}, ValueError, "also sets 'total_mass'"),
        ("CartPole-v1", {"seed": 0.5}, TypeError, "must be an integer"),
        ("CartPole-v1", 3, TypeError, "a level must be a dict"),
        ("Asterix-MinAtar", {"shot_cool_down": 1}, ValueError, "gymnax never reads it"),
        ("Cartpole-v1", {}, ValueError, "did you mean 'CartPole-v1'"),
        (OldWalk(), {"size": 2}, ValueError, "'size' is static"),
        ((OldWalk(), WalkParams()), {}, TypeError, "got a tuple without 'reset'"),
    ],
)
def test_bad_arguments(env, level, error, message):
    with pytest.raises(error, match=message):
        from_gymnax(env).reset(KEY, level)


class Totals(wrappers.purerl.GymnaxWrapper):
    """Starts its sums from a bare 0, as logging wrappers do. The second lags the first."""

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return observation, (state, 0, 0)

    def step(self, key, state, action, params):
        inner, total, _ = state
        observation, inner, reward, *flags, _ = self._env.step(key, inner, action, params)
        return (
            observation,
            (inner, total + reward, total),
            reward,
            *flags,
            {"total": total + reward},
        )


def test_a_bare_zero_in_a_reset_may_become_a_float():
    env, levels = from_gymnax(Totals(gymnax.environments.Pendulum())), {"max_steps_in_episode": [3]}
    _, trajectory, steps = play(env, {name: jnp.array(x) for name, x in levels.items()}, 7)
    assert (np.flatnonzero(trajectory.truncated) + 1).tolist() == [3, 6]
    np.testing.assert_allclose(steps.info["total"], steps.episode_return, rtol=1e-6)


class Repeated(wrappers.purerl.GymnaxWrapper):
    """Takes each action twice, unless the episode ends, and has a five-value step."""

    def step(self, key, state, action, params):
        def once(state):
            observation, state, reward, *flags, _ = self._env.step(key, state, action, params)
            return observation, state, reward, flags[0] | flags[-1]

        first = once(state)
        return *jax.tree.map(lambda a, b: jnp.where(first[3], a, b), first, once(first[1])), {}


@pytest.mark.slow
@pytest.mark.both_platforms
def test_a_time_out_under_repeated_actions_bootstraps():
    levels = {"max_steps_in_episode": jnp.array([6, 2]), "seed": jnp.array([1, 1])}
    _, plain, _ = play(from_gymnax("Pendulum-v1"), levels, 6)
    _, repeated, _ = play(from_gymnax(Repeated(gymnax.environments.Pendulum())), levels, 4)
    assert repeated.truncated.T.tolist() == [[0, 0, 1, 0], [1, 1, 1, 1]]
    assert not repeated.terminated.any()
    np.testing.assert_allclose(repeated.next_value[2], plain.next_value[5], rtol=1e-5)

    _, falls, _ = play(
        from_gymnax(Repeated(gymnax.environments.CartPole())), {"seed": levels["seed"]}, 8
    )
    assert falls.terminated.any()
    assert not falls.truncated.any()


class RepeatedAndShifted(Shifted):
    """Takes each action four times, unless the episode ends, and has a six-value step."""

    def step(self, key, state, action, params):
        last = super().step(key, state, action, params)
        for _ in range(3):
            following = super().step(key, last[1], action, params)
            last = jax.tree.map(functools.partial(jnp.where, last[-2]), last, following)
        return last


@pytest.mark.slow
def test_a_wrapper_that_repeats_actions_shows_its_own_last_observation():
    env = from_gymnax(RepeatedAndShifted(gymnax.environments.Pendulum()))
    _, trajectory, steps = play(env, {"max_steps_in_episode": jnp.array([6])}, 2)
    assert trajectory.truncated[:, 0].tolist() == [False, True]
    assert steps.next_observation.min() > 90


@pytest.mark.parametrize("name", ["TimeLimit.truncated", "truncation"])
def test_a_five_value_step_may_flag_a_time_limit_of_its_own(name):
    class Impatient(OldWalk):
        def step(self, key, position, action, params):
            *outcome, done, _ = super().step(key, position, action, params)
            return *outcome, done | (position == 1), {name: position == 1}

    _, trajectory, _ = play(from_gymnax(Impatient()), {"goal": jnp.array([1, 9])}, 2)
    assert trajectory.terminated.T.tolist() == [[1, 1], [0, 0]]
    assert trajectory.truncated.T.tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize(("kind", "name"), [("Discrete", "n"), ("MultiDiscrete", "nvec")])
def test_actions_whose_number_depends_on_the_level_are_refused(kind, name):
    walk = OldWalk()
    walk.action_space = lambda params: type(kind, (), {name: params.goal, "dtype": None})()
    with pytest.raises(ValueError, match=r"number of actions depends on the level.*action_mask"):
        play(from_gymnax(walk), {"goal": jnp.array([2])}, 1)
