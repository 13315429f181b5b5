import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from plrjax import Box, Finite, Sequential, TaskPLR, Uniform
from plrjax.agents import PPO, ActorCritic
from plrjax.envs import Discrete, from_gymnax
from plrjax.training import Trainer
from tests.helpers import KEY, Countdown, assert_lowers_for_accelerators, countdowns


class Spy(PPO):
    """Reports the pay of every level that it is given to learn from, and how far it moves."""

    def update(self, key, state, trajectory, steps, progress):
        after, metrics = super().update(key, state, trajectory, steps, progress)
        moved = optax.tree.norm(optax.tree.sub(after.params, state.params))
        return after, metrics | {"pay": steps.level["pay"], "progress": progress, "moved": moved}


AGENT = Spy(ActorCritic(Discrete(2), (4,)), num_epochs=1, num_minibatches=1)


def train(trainer, key, num_updates):
    def step(state, key):
        after, metrics = trainer.step(key, state)
        return after, (after, metrics)

    return jax.lax.scan(step, trainer.init(key), jax.random.split(key, num_updates))[1]


train = jax.jit(train, static_argnums=2)


def all_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@pytest.mark.slow
@pytest.mark.parametrize("robust", [True, False])
def test_in_robust_plr_no_scouted_step_reaches_a_gradient(robust):
    # Half of the levels show and pay NaN. Their scores are rejected, so they stay unseen and are
    # scouted before every update. One step on them in a gradient would make the parameters NaN,
    # as it does in plain PLR.
    space = Finite(countdowns([2] * 8, [1, np.nan] * 4))
    states, metrics = train(
        Trainer(Countdown(), TaskPLR(space, robust=robust), AGENT, 4, 4), KEY, 10
    )
    assert all_finite(states.agent) == all_finite(metrics["agent/pay"]) == robust
    if robust:
        assert (np.diff(metrics["curriculum/num_rejected"]) > 0).all()
        assert (np.diff(metrics["curriculum/scouted_steps"]) == 16).all()
        assert states.agent.num_updates.tolist() == list(range(1, 11))


@pytest.mark.slow
def test_in_robust_plr_no_unseen_task_is_trained_on():
    space = Finite(countdowns([3] * 100, np.arange(100)))  # A level's pay is its task.
    curriculum = TaskPLR(space, robust=True, rho=0.1, num_scouts=2, temperature=9.0)
    states, metrics = train(Trainer(Countdown(), curriculum, AGENT, 8, 4, scout_steps=3), KEY, 10)
    scouted, trained = np.asarray(states.curriculum.scouted), np.int32(metrics["agent/pay"])
    assert scouted.sum(axis=1).tolist() == list(range(10, 30, 2))
    assert metrics["curriculum/scouted_steps"].tolist() == list(range(30, 90, 6))
    for update in range(10):
        assert scouted[update, trained[update]].all()
    assert len(np.unique(trained)) > 10


@pytest.mark.slow
def test_only_actors_that_finished_an_episode_move_on():
    space = Finite(countdowns([10, 3, 3, 3, 3, 3], np.arange(6)))
    _, metrics = train(Trainer(Countdown(), Sequential(space), AGENT, 2, 4), KEY, 4)
    assert metrics["agent/pay"][:, 0].tolist() == [[0, 1], [0, 2], [0, 3], [4, 5]]
    assert metrics["train/episodes"].tolist() == [1, 1, 2, 2]


def test_uniform_takes_a_new_level_at_every_episodes_end():
    space = Finite(countdowns([3] * 1000, np.arange(1000)))
    _, metrics = train(Trainer(Countdown(), Uniform(space), AGENT, 1, 4), KEY, 3)
    pays = np.ravel(metrics["agent/pay"]).reshape(4, 3)
    assert (pays == pays[:, :1]).all()
    assert len(set(pays[:, 0])) == 4


@pytest.mark.slow
def test_a_pool_gives_levels_equal_episodes_and_credits_each_with_its_own():
    space = Finite(countdowns([1, 9], [1, 2]))
    curriculum = TaskPLR(space, score=lambda t: t.reward, score_transform="constant")
    states, metrics = train(Trainer(Countdown(), curriculum, AGENT, 16, 6, pool_size=32), KEY, 40)
    pays = np.reshape(metrics["agent/pay"], (-1, 16))
    assert (pays == 2).mean() == pytest.approx(0.9, abs=0.02)  # One draw an actor gives 2 in 3.
    for column in pays.T:  # No long episode is cut short, at a rollout's end or anywhere else.
        assert (np.diff(np.flatnonzero(column == 1)) % 9 == 1).all()
    np.testing.assert_allclose(states.curriculum.sampler.scores[-1], [1, 2 / 9])
    assert metrics["curriculum/num_draws"][-1] == 40 * 32


@pytest.mark.slow
def test_without_any_reward_ppo_keeps_exploring():
    trainer = Trainer(Countdown(), Uniform(Finite(countdowns([3], [0]))), AGENT, 4, 4)
    _, metrics = train(trainer.replace(agent=AGENT.replace(entropy_coef=0.0)), KEY, 3)
    assert not metrics["agent/moved"].any()


@pytest.mark.default_compiler
def test_a_sweep_under_vmap_equals_separate_runs():
    def run(key, rate):
        curriculum = TaskPLR(Finite(countdowns([2, 3, 7], [1, 2, 3])), robust=True)
        trainer = Trainer(Countdown(True), curriculum, AGENT.replace(learning_rate=rate), 2, 4)
        states, _ = train(trainer, key, 3)
        return states.agent.params, states.curriculum.sampler.scores

    keys, rates = jax.random.split(KEY, 2), jnp.array([1e-3, 1e-2])
    together = jax.jit(jax.vmap(run))(keys, rates)
    for i in range(2):
        separate = run(keys[i], rates[i])
        chex.assert_trees_all_close(
            jax.tree.map(lambda x, i=i: x[i], together), separate, atol=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(("name", "cell"), [("CartPole-v1", "gru"), ("Pendulum-v1", None)])
def test_a_step_on_gymnax_keeps_its_types_and_lowers(name, cell, x64):
    with jax.enable_x64(x64):
        env = from_gymnax(name)
        space = Finite(Box({"max_steps_in_episode": (2, 9)}).grid(4))
        trainer = Trainer(
            env, TaskPLR(space, robust=True), PPO(ActorCritic(env.action_space, cell=cell)), 4, 4
        )
        before = jax.eval_shape(trainer.init, KEY)
        assert jax.eval_shape(trainer.step, KEY, before)[0] == before  # Weak types too.
        if not x64:
            assert_lowers_for_accelerators(lambda key: trainer.step(key, trainer.init(key)))


def test_bad_arguments():
    curriculum = Sequential(Finite(jnp.arange(2)))
    with pytest.raises(TypeError, match="curriculum must be a plrjax Curriculum, got Spy"):
        Trainer(Countdown(), AGENT, curriculum)
    with pytest.raises(ValueError, match="num_minibatches must divide"):
        Trainer(Countdown(), curriculum, AGENT.replace(num_minibatches=7))


@pytest.mark.slow
def test_the_rate_decays_over_all_steps_scouted_ones_included():
    curriculum = TaskPLR(Finite(countdowns([2] * 8, [1] * 8)), robust=True)
    trainer = Trainer(Countdown(), curriculum, AGENT, 4, 4, decay_steps=64.0)
    _, metrics = train(trainer, KEY, 10)
    assert metrics["agent/progress"][:4].tolist() == [0.5, 0.75, 1, 1.25]
    assert (np.diff(metrics["agent/moved"][:4]) < 0).tolist() == [True, True, False]
    assert metrics["agent/moved"][2] == 0


@pytest.mark.slow
@pytest.mark.parametrize("pool_size", [None, 3])
def test_an_empty_subclass_of_uniform_trains_as_uniform_does(pool_size):
    class Empty(Uniform):
        pass

    space = Finite(countdowns([1, 2, 3], [1, 2, 3]))
    trainers = (
        Trainer(Countdown(), x(space), AGENT, 2, 4, pool_size=pool_size) for x in (Uniform, Empty)
    )
    programs = [str(jax.make_jaxpr(x.step)(KEY, jax.eval_shape(x.init, KEY))) for x in trainers]
    assert programs[0] == programs[1]
