"""Robust PLR in any loop: whole episodes, scouts that are cut off, and loops that never scout."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import Decision, Policy, Trajectory
from plrjax.agents import PPO, ActorCritic
from plrjax.envs import Discrete, EnvStep
from plrjax.host import Stateful
from plrjax.training import Trainer
from tests.helpers import KEY

LINE = plrjax.Box({"x": (0.0, 1.0)})
IDLE = Policy(lambda key, memory, x: (memory, Decision(jnp.zeros(len(x), int))))


@dataclasses.dataclass(frozen=True)
class Late:
    """An episode pays 1 and ends on the step that its level names."""

    max_steps: int | None = 200
    action_space = Discrete(2)

    def reset(self, key, level):
        return jnp.zeros(1), jnp.int32(level)

    def step(self, key, left, action):
        return EnvStep(jnp.zeros(1), left - 1, jnp.float32(left == 1), left == 1, left < 0, {})


@pytest.mark.slow
def test_a_trainers_scouts_play_episodes_that_outlast_its_rollouts():
    curriculum = plrjax.TaskPLR(plrjax.Finite(jnp.full(4, 100)), robust=True, score="max_mc")
    trainer = Trainer(Late(), curriculum, PPO(ActorCritic(Discrete(2), (4,))), 4, num_steps=32)
    state, metrics = jax.jit(trainer.step)(KEY, trainer.init(KEY))
    assert state.curriculum.sampler.best_return.tolist() == [1, 1, 1, 1]
    np.testing.assert_allclose(state.curriculum.sampler.scores, 1, atol=0.01)
    assert metrics["curriculum/scouted_steps"] == 4 * 128  # Not the 224 that the limit allows.
    assert metrics["curriculum/scouts_cut_off"] == 0


@pytest.mark.parametrize(("limit", "most"), [(200, 224), (None, 1024)])
def test_episodes_are_played_until_all_have_ended_or_up_to_the_limit(limit, most):
    def steps(levels):
        return plrjax.play_episodes(KEY, Late(limit), IDLE, levels, 32).valid.sum(axis=0)

    levels = jnp.array([[5, 32], [5, 33], [5, 10**6]])
    assert jax.jit(jax.vmap(steps))(levels).tolist() == [[32, 32], [64, 64], [most, most]]


def test_the_default_limit_allows_for_levels_that_set_their_own_and_bounds_memory():
    def length(env, levels):
        return len(jax.eval_shape(lambda: plrjax.play_episodes(KEY, env, IDLE, levels, 8).reward))

    car = plrjax.envs.from_gymnax("MountainCar-v0")
    assert length(car, {"max_steps_in_episode": jnp.array([600])}) == 1000
    assert length(Late(100_000), jnp.ones(64, int)) == 100_000
    assert length(Late(100_000), jnp.ones(1024, int)) == 2**13


LENGTHS = plrjax.Finite(jnp.array([5, 10, 50, 60]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "curriculum",
    [
        plrjax.TaskPLR(LENGTHS, robust=True, score="learnability"),
        plrjax.PLR(LENGTHS, robust=True, score="learnability", capacity=8),
        plrjax.SFL(LENGTHS, num_candidates=4, capacity=2),
    ],
)
def test_scouts_that_a_users_play_cuts_off_are_counted_and_reported(curriculum):
    too_long = []

    def play(levels):
        too_long.extend(levels > 16)
        ended = np.arange(1, 17)[:, None] % levels == 0
        return Trajectory(np.float32(ended), ended, np.zeros_like(ended))

    host = Stateful(curriculum, curriculum.init(KEY, 4))
    host.scout(play)
    assert host.metrics()["scouts_cut_off"] == sum(too_long) > 0
    causes = host.diagnose()
    assert causes["cut off"].startswith(f"{sum(too_long)} scouts were cut off")


def unscouted_draws(curriculum, num_actors, num_updates):
    def step(state, key):
        state, drawn = curriculum.sample(key, state, num_actors)
        x = drawn.levels["x"]
        state = curriculum.update(state, drawn, Trajectory.from_episodes(x, score=x))
        return state, (x, state.unseen_draws.low)

    first = curriculum.init(KEY, num_actors)
    return jax.lax.scan(step, first, jax.random.split(KEY, num_updates))[1]


MANY = plrjax.Finite(LINE.grid(20_000))


@pytest.mark.slow
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(
    ("kind", "space", "new_share"), [(plrjax.PLR, LINE, 0.2), (plrjax.TaskPLR, MANY, 0.5)]
)
def test_without_scouts_replay_starts_after_a_few_batches_and_new_levels_keep_coming(
    kind, space, new_share, robust
):
    x, unseen = unscouted_draws(kind(space, robust=robust, score="given"), 8, 100)
    assert unseen[3] == 32
    assert (unseen[-1] - unseen[9]) / 720 == pytest.approx(new_share, abs=0.06)
    assert len(np.unique(x)) > 0.9 * unseen[-1]
    assert x[10:].mean() > 0.55  # The replays favour high scores.


@pytest.mark.parametrize(
    "options",
    [
        {"robust": True, "nu": 0.5},
        {"robust": True, "replay_schedule": "fixed"},
        {"replay_schedule": "proportionate", "nu": 0.3},
    ],
)
def test_an_option_that_would_be_ignored_is_refused(options):
    with pytest.raises(ValueError, match=f"{list(options)[-1]} has no effect"):
        plrjax.TaskPLR(LENGTHS, **options)


@pytest.mark.slow
def test_partial_scores_close_after_each_update_as_the_samplers_do():
    plr = plrjax.TaskPLR(LENGTHS, score="given", close_partials=True, alpha=0.5)
    sampler = plrjax.TaskSampler(4, 2, "given", alpha=0.5)
    state, drawn = plr.sample(KEY, plr.init(KEY, 2), 2, jnp.array([True, False]))
    expected, no = sampler.init(), jnp.zeros((3, 2), bool)
    for score in (4.0, 8.0):
        played = Trajectory(jnp.zeros((3, 2)), no, no, score=jnp.full((3, 2), score))
        state = plr.update(state, drawn, played)
        expected = sampler.update_with_rollouts(expected, drawn.task, played, where=drawn.valid)
        expected = sampler.after_update(expected)
    assert state.sampler.scores.tolist() == expected.scores.tolist()
    assert (state.sampler.scores[drawn.task[0]], state.num_rejected) == (5, 0)
