"""Each adapter is stepped beside the real package. A new one joins by adding a line to SUITES."""

import functools
import sys
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import envs
from plrjax.agents import PPO, ActorCritic
from plrjax.envs.base import key_of_seed, return_range_of
from plrjax.runs.suites import SUITES as PRESETS
from tests.helpers import KEY

NUM_ACTORS = 32
SEEDS = {"seed": jnp.arange(NUM_ACTORS, dtype=jnp.uint32)}


class Pair(NamedTuple):
    """An adapter, and the package itself with a time limit that is never reached.

    Attributes:
        reset: ``key -> (observation, state)``.
        step: ``(key, state, action) -> (observation, state, reward, terminated)``.
    """

    adapter: envs.Env
    reset: Callable
    step: Callable
    limit: int
    can_terminate: bool = True


def like_brax(adapter, env, limit, **more):
    def step(key, state, action):
        state = env.step(state, action)
        return state.obs, state, state.reward, state.done > 0

    return Pair(adapter, lambda key: ((state := env.reset(key)).obs, state), step, limit, **more)


def playground():
    from mujoco_playground import registry

    env = registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
    adapter = envs.from_playground("PendulumSwingup", config={"episode_length": 3})
    return like_brax(adapter, env, 3, can_terminate=False)


def brax():
    import brax.envs

    wrapped = brax.envs.create("inverted_pendulum", episode_length=5, batch_size=2)
    return like_brax(envs.from_brax(wrapped), brax.envs.get_environment("inverted_pendulum"), 5)


def xminigrid():
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    env, params = xminigrid.make("MiniGrid-EmptyRandom-5x5", max_steps=12)

    def step(key, before, action):
        after = env.step(params, before, action)
        return after.observation, after, after.reward, after.discount == 0

    adapter = envs.from_xminigrid(GymAutoResetWrapper(env), params=params)
    return Pair(adapter, lambda key: ((x := env.reset(params, key)).observation, x), step, 12)


def jumanji():
    import jumanji
    from jumanji.wrappers import AutoResetWrapper

    env = jumanji.make("Snake-v1", num_rows=4, num_cols=4)

    def reset(key):
        state, first = env.reset(key)
        return first.observation, state

    def step(key, state, action):
        state, after = env.step(state, action)
        return after.observation, state, after.reward, after.last()

    short = jumanji.make("Snake-v1", num_rows=4, num_cols=4, time_limit=3)
    return Pair(envs.from_jumanji(AutoResetWrapper(short)), reset, step, 3)


def craftax():
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=False)
    params = env.default_params

    def step(key, state, action):
        return env.step(key, state, action, params)[:4]

    resetting = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", auto_reset=True)
    adapter = envs.from_craftax(resetting, params=params.replace(max_timesteps=70))
    return Pair(adapter, lambda key: env.reset(key, params), step, 70)


SUITES = {make.__name__: make for make in (playground, brax, xminigrid, jumanji, craftax)}
EXAMPLES = {"playground": "CartpoleBalance", "brax": "hopper", "xminigrid": "MiniGrid-Unlock"}
EXAMPLES |= {"jumanji": "Snake-v1", "craftax": "Craftax-Classic-Symbolic-v1"}


@functools.cache
def pair(name):
    return SUITES[name]()


@pytest.mark.parametrize("name", SUITES)
def test_steps_as_the_package_does_and_tells_endings_apart(name):
    adapter, reset, step, limit, can_terminate = pair(name)
    assert adapter.max_steps == limit
    keys = jax.random.split(KEY, (limit + 1, NUM_ACTORS))
    shown, ours = jax.jit(jax.vmap(adapter.reset))(keys[0], SEEDS)
    expected, theirs = jax.jit(jax.vmap(lambda seed: reset(key_of_seed(seed))))(SEEDS["seed"])
    chex.assert_trees_all_close(shown, expected, atol=1e-5)

    our_step, their_step = jax.jit(jax.vmap(adapter.step)), jax.jit(jax.vmap(step))
    act = jax.jit(jax.vmap(lambda key: envs.random_action(key, adapter.action_space)))
    playing, num_terminated = np.ones(NUM_ACTORS, bool), 0
    for t in range(1, limit + 1):
        action = act(keys[t])
        found = our_step(keys[t], ours, action)
        chex.assert_trees_all_equal_shapes_and_dtypes(found.state, ours)
        # From the same state, so that rounding does not build up.
        observation, _, reward, terminated = their_step(keys[t], ours.inner, action)
        got = found.observation, found.reward, found.terminated, found.truncated & ~terminated
        wanted = observation, reward, terminated, ~terminated & (t == limit)
        rows = jax.tree.map(lambda x, keep=playing: np.float32(x)[keep], (got, wanted))
        chex.assert_trees_all_close(*rows, atol=1e-4)
        num_terminated += np.sum(playing & terminated)
        ours, playing = found.state, playing & ~np.asarray(terminated)
    assert playing.any()  # These timed out.
    assert (num_terminated > 0) == can_terminate
    assert jax.tree.structure(ours.inner) == jax.tree.structure(theirs)


@pytest.mark.parametrize("name", SUITES)
def test_rewind_takes_its_states(name):
    adapter = pair(name).adapter
    driven = envs.Driven(adapter, plrjax.Rewind(adapter, plrjax.Uniform(plrjax.Seeds())))
    state = jax.eval_shape(lambda: driven.reset(KEY, 4)[1])
    actions = jax.vmap(envs.random_action, (0, None))(
        jax.random.split(KEY, 4), adapter.action_space
    )
    after = jax.eval_shape(driven.step, KEY, state, actions).state
    chex.assert_trees_all_equal_shapes_and_dtypes(after, state)


@pytest.mark.parametrize("name", SUITES)
def test_a_seed_fixes_the_reset_and_other_fields_are_refused(name):
    adapter = pair(name).adapter
    traced = jax.make_jaxpr(adapter.reset)(KEY, {"seed": 7}).jaxpr
    assert not any(traced.invars[0] is x for equation in traced.eqns for x in equation.invars)
    with pytest.raises(ValueError, match=r"a level's field must be one of .*did you mean 'seed'"):
        jax.eval_shape(adapter.reset, KEY, {"sed": 7})
    with pytest.raises(TypeError, match="a level must be a dict"):
        adapter.reset(KEY, 7)


@pytest.mark.parametrize("name", SUITES)
def test_errors_name_the_extra_the_nearest_name_and_the_type(name, monkeypatch):
    adapt, example = getattr(envs, f"from_{name}"), EXAMPLES[name]
    with pytest.raises(ValueError, match="must be one of .*" + example):
        adapt(example[:-1])
    with pytest.raises(TypeError, match="or its name, got a int"):
        adapt(3)
    package = {"playground": "mujoco_playground", "craftax": "craftax.craftax_env"}.get(name, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'plrjax\[{name}\]'"):
        adapt(example)


def test_a_reset_under_a_wrapper_of_the_users_is_refused():
    import brax.envs

    class Own(brax.envs.Wrapper):
        pass

    with pytest.raises(ValueError, match="AutoResetWrapper inside its Own"):
        envs.from_brax(Own(brax.envs.create("fast")))


def test_a_randomization_fn_is_refused():
    from brax.envs import training
    from mujoco_playground import wrapper

    def weightless(model):
        return model.tree_replace({"opt.gravity": jnp.zeros(3)}), None

    for wrap, name in ((training.wrap, "brax"), (wrapper.wrap_for_brax_training, "playground")):
        adapt, own = getattr(envs, f"from_{name}"), pair(name).adapter.env
        plain = adapt(wrap(own, episode_length=12, action_repeat=3))
        assert (plain.env, plain.max_steps, plain.action_repeat) == (own, 4, 3)
        with pytest.raises(ValueError, match="RandomizationVmapWrapper, whose randomization_fn"):
            adapt(wrap(own, randomization_fn=weightless))


def test_wrappers_and_options_that_are_not_understood_are_refused_by_name():
    import brax.envs
    from jumanji.wrappers import AutoResetWrapper

    class Scaled(AutoResetWrapper):
        pass

    class NoisyVmap(brax.envs.Wrapper):
        pass

    class Rewarding(type(pair("craftax").adapter.env)):
        def step(self, *arguments):
            raise AssertionError

    fast = brax.envs.get_environment("fast")
    for adapt, env, cause in (
        (
            envs.from_brax,
            brax.envs.training.EvalWrapper(fast),
            "EvalWrapper, which plrjax does not",
        ),
        (envs.from_brax, NoisyVmap(fast), "NoisyVmap, which by its name"),
        (envs.from_jumanji, Scaled(pair("jumanji").adapter.env), "Scaled, which by its name or"),
        (envs.from_craftax, Rewarding(), "Rewarding has a step of its own"),
        (functools.partial(envs.from_brax, action_repeat=4), "fast", "action_repeat is an option"),
    ):
        with pytest.raises((ValueError, TypeError), match=cause):
            adapt(env)


def test_each_repeat_of_actions_is_counted_once():
    import brax.envs

    class Repeating(brax.envs.Wrapper):  # It would do its own repeating.
        action_repeat = 5

    assert envs.from_brax(Repeating(brax.envs.get_environment("fast"))).action_repeat == 1
    inner = brax.envs.create("fast", episode_length=12, action_repeat=2)
    twice = envs.from_brax(brax.envs.training.wrap(inner, action_repeat=3))
    assert (twice.action_repeat, twice.max_steps) == (6, 2)


@pytest.mark.parametrize(("ends", "rewards"), [(True, [1 + 2]), (False, [10, 5 + 6 + 7 + 8])])
def test_repeated_actions_keep_a_success_and_stop_at_an_ending(ends, rewards):
    import brax.envs

    class Reaching(brax.envs.Wrapper):
        """Step t pays t, and step 2 is a success."""

        def reset(self, key):
            return self.env.reset(key).replace(metrics={"success": 0.0}, info={"time": 0})

        def step(self, state, action):
            state.info["time"] += 1  # In place, as the suites do.
            time = state.info["time"]
            state.metrics["success"] = jnp.float32(time == 2)
            return state.replace(reward=jnp.float32(time), done=state.metrics["success"] * ends)

    own = Reaching(brax.envs.get_environment("fast"))
    env = envs.from_brax(brax.envs.training.wrap(own, action_repeat=4))
    step = env.step(KEY, env.reset(KEY, {})[1], jnp.ones(1))
    assert (step.info["success"], step.reward, step.terminated) == (1, rewards[0], ends)
    assert step.state.inner.info["time"] == (2 if ends else 4)
    if not ends:
        step = env.step(KEY, step.state, jnp.ones(1))
        assert (step.info["success"], step.reward) == (0, rewards[1])


@pytest.mark.parametrize("name", ["playground", "brax"])
def test_a_simulation_multiplies_matrices_at_full_precision(name):
    env = pair(name).adapter

    def products(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "dot_general":
                yield equation.params["precision"]
            for value in jax.tree.leaves(equation.params):
                if hasattr(value, "eqns"):
                    yield from products(value)

    traced = jax.make_jaxpr(lambda: env.step(KEY, env.reset(KEY, {})[1], jnp.zeros(1)))()
    assert set(products(traced.jaxpr)) == {(jax.lax.Precision.HIGHEST,) * 2}


def test_actions_are_repeated_as_brax_repeats_them():
    import brax.envs

    own = brax.envs.create("fast", episode_length=5, action_repeat=3)
    env, push = envs.from_brax(own), jnp.ones(1)
    found, wanted = env.step(KEY, env.reset(KEY, {})[1], push), own.step(own.reset(KEY), push)
    chex.assert_trees_all_close((found.observation, found.reward), (wanted.obs, wanted.reward))
    assert env.max_steps == 2


def test_a_diverged_simulation_ends_its_episode_and_spares_the_run():
    import brax.envs

    class Diverging(brax.envs.Wrapper):
        def step(self, state, action):
            return self.env.step(state, action).replace(reward=jnp.log(action[0]))

    env = envs.from_brax(Diverging(brax.envs.get_environment("fast")))
    _, state = env.reset(KEY, {})
    bad, good = (env.step(KEY, state, jnp.array([x])) for x in (-1.0, 1.0))
    assert (bad.reward, bad.terminated, bad.info["diverged"]) == (0, True, True)
    assert not (good.done | good.info["diverged"])


def jumanji_names():
    import jumanji

    return sorted(jumanji.registered_environments() - {"Sokoban-v0"})  # Its levels are downloaded.


def test_every_jumanji_environment_can_be_played_with_its_mask():
    for name in jumanji_names():
        env = envs.from_jumanji(name)
        agent = PPO(ActorCritic(env.action_space, ()))

        def play(env=env, agent=agent):
            observation, state = env.reset(KEY, {"seed": 0})
            policy = agent.policy(agent.init(KEY, observation).params)
            _, decision = policy.act(KEY, None, jax.tree.map(lambda x: x[None], observation))
            return (observation, state), env.step(KEY, state, decision.action[0])

        first, step = jax.eval_shape(play)
        chex.assert_trees_all_equal_shapes_and_dtypes(first, step[:2], custom_message=name)
        assert step.reward.shape == (), name


def test_a_mask_of_combinations_becomes_one_choice():
    import jumanji

    own = jumanji.make("Minesweeper-v0")
    env = envs.from_jumanji(own)
    assert env.action_space == envs.Discrete(100)
    step = env.step(KEY, env.reset(KEY, {"seed": 0})[1], 37)
    assert np.argwhere(step.state.inner.board >= 0).tolist() == [[3, 7]]
    assert np.flatnonzero(~step.observation.action_mask).tolist() == [37]


def test_a_generated_state_is_a_jumanji_level():
    from jumanji.environments import Maze
    from jumanji.environments.routing.maze.generator import RandomGenerator, ToyGenerator

    env, given = envs.from_jumanji(Maze(RandomGenerator(5, 5))), ToyGenerator()(KEY)
    observation, _ = env.reset(KEY, {"state": given})
    np.testing.assert_array_equal(observation.walls, given.walls)
    assert not np.array_equal(env.reset(KEY, {})[0].walls, given.walls)


def test_xland_takes_a_ruleset_and_without_one_has_a_goal():
    from xminigrid.core.goals import AgentNearGoal

    env = envs.from_xminigrid("XLand-MiniGrid-R1-9x9")
    policy = plrjax.Policy(
        lambda key, memory, x: (memory, plrjax.Decision(jax.random.randint(key, (len(x),), 0, 4)))
    )

    @jax.jit
    def play(levels):
        actors = plrjax.start(KEY, env, policy, levels)
        return actors.env_state.settings, plrjax.rollout(KEY, env, policy, actors, 200)[1]

    settings, played = play(SEEDS)
    assert played.success.any()
    assert len(np.unique(settings["ruleset"].goal, axis=0)) > 10
    ruleset = jax.tree.map(lambda x: x[0], settings["ruleset"])
    ruleset = ruleset.replace(goal=AgentNearGoal(tile=ruleset.init_tiles[0]).encode())
    _, state = env.reset(KEY, {"ruleset": ruleset, "seed": 1})
    np.testing.assert_array_equal(state.inner.state.goal_encoding, ruleset.goal)


def test_every_goal_of_xland_has_features_of_its_own():
    import xminigrid
    from xminigrid.wrappers import RulesAndGoalsObservationWrapper

    own, params = xminigrid.make("XLand-MiniGrid-R1-9x9")
    env = envs.from_xminigrid(RulesAndGoalsObservationWrapper(own), params=params)
    shown, _ = jax.eval_shape(env.reset, KEY, {})
    rows = jax.tree.map(lambda x: np.zeros((15, *x.shape), x.dtype), shown)
    rows["goal_encoding"][:, 0] = np.arange(15)
    features, _ = jax.jit(PRESETS["xminigrid"].encoder.init_with_output)(KEY, rows)
    assert len(np.unique(features, axis=0)) == 15


def test_success_in_xland_is_the_goal_whatever_a_wrapper_pays():
    import xminigrid
    from xminigrid.wrappers import Wrapper

    class Costly(Wrapper):
        def step(self, params, before, action):
            after = super().step(params, before, action)
            return after.replace(reward=after.reward - 5)

    own, params = xminigrid.make("MiniGrid-Empty-5x5")
    env = envs.from_xminigrid(Costly(own), params=params)
    state, flags = env.reset(KEY, {})[1], []
    for action in (0, 0, 1, 0, 0):  # Along two walls, to the far corner.
        _, state, *_, info = env.step(KEY, state, action)
        flags.append(info["success"])
    assert flags == [False] * 4 + [True]
    assert env.return_range is None


def test_a_range_of_returns_is_stated_only_where_it_is_known():
    import brax.envs

    class Own(brax.envs.Wrapper):
        pass

    known = {name: return_range_of(pair(name).adapter) for name in SUITES}
    unknown = dict.fromkeys(["jumanji", "craftax"])
    assert known == {"playground": (0, 3), "brax": (0, 5), "xminigrid": (0, 1)} | unknown
    repeated = envs.from_playground("PendulumSwingup", max_steps=10, config={"action_repeat": 4})
    assert repeated.return_range == (0, 40)
    assert envs.from_brax("fast").return_range is None
    assert envs.from_brax(Own(pair("brax").adapter.env)).return_range is None
