import collections
import contextlib
import multiprocessing
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import plrjax
from plrjax.host import Stateful
from plrjax.host.gymnasium import CurriculumEnvs, LevelEnv
from tests.helpers import KEY
from tests.host import toy

multiprocessing.set_forkserver_preload(["tests.host.toy"])  # So that JAX is imported once.

LENGTHS = np.arange(1, 6)
CURRICULUM = plrjax.TaskPLR(plrjax.Finite({"length": LENGTHS}), score="learnability")


def make(mode, is_async=False, **options):
    kind, more = (AsyncVectorEnv, {"context": "forkserver"}) if is_async else (SyncVectorEnv, {})
    curriculum = Stateful(CURRICULUM, CURRICULUM.init(KEY, 3))
    envs = kind([toy.make] * 3, autoreset_mode=mode, **more)
    return CurriculumEnvs(envs, curriculum, **options), curriculum


def play(envs, mode, num_steps):
    """Returns the lengths of the episodes that ended, as the observations gave them."""
    shown, _ = envs.reset(seed=0)
    ended = collections.Counter()
    for _ in range(num_steps):
        assert shown.tolist() == envs.levels["length"].tolist()
        after, _, terminated, truncated, _ = envs.step(np.zeros(3, int))
        done = terminated | truncated
        ended.update(shown[done].tolist())
        shown = after
        if mode is AutoresetMode.DISABLED and done.any():
            shown, _ = envs.reset(options={"reset_mask": done})
    return ended, done


def assert_credited(curriculum, ended):
    state = curriculum.state.sampler
    assert state.trials.tolist() == [ended[n] for n in LENGTHS]
    assert state.successes.tolist() == [ended[n] * (n % 2 == 0) for n in LENGTHS]
    assert len(ended) == 5


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_episode_has_its_own_draw_and_is_credited_to_it(mode, is_async):
    envs, curriculum = make(mode, is_async)
    with contextlib.closing(envs):
        ended, done = play(envs, mode, 40)
        resets = sum(envs.unwrapped.get_attr("resets"))
    assert_credited(curriculum, ended)
    assert resets == 3 + ended.total() - done.sum() * (mode is AutoresetMode.NEXT_STEP)
    assert curriculum.metrics()["num_draws"] == resets + 3 * (mode is AutoresetMode.SAME_STEP)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_rollout_has_the_ticket_of_each_step(mode):
    envs, curriculum = make(mode, report=False)
    ended, _ = play(envs, mode, 40)
    drawn, trajectory = envs.take_rollout()
    np.testing.assert_array_equal(trajectory.reward, drawn.levels["length"] * trajectory.valid)
    assert trajectory.valid.all() == (mode is not AutoresetMode.NEXT_STEP)
    assert not curriculum.state.sampler.trials.any()
    curriculum.update(drawn, trajectory)
    assert_credited(curriculum, ended)
    with pytest.raises(ValueError, match="no steps to take"):
        envs.take_rollout()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_reset_forgets_the_return_so_far(mode, monkeypatch):
    envs, curriculum = make(mode)
    reported = []
    monkeypatch.setattr(curriculum, "update", lambda *given: reported.append(given), raising=False)
    for num_steps in (1, 2, 1, 7):
        play(envs, mode, num_steps)
    assert len(reported) > 3
    for drawn, outcomes in reported:
        (done,) = outcomes.valid
        assert outcomes.reward[0, done].tolist() == (drawn.levels["length"][done] ** 2).tolist()


def test_a_reset_ends_the_episodes_of_a_rollout():
    envs, _ = make(AutoresetMode.NEXT_STEP, report=False)
    for _ in range(2):
        play(envs, AutoresetMode.NEXT_STEP, 1)
    drawn, trajectory = envs.take_rollout()
    assert drawn.levels["length"][0].max() > 1
    assert trajectory.done[0].all()


def test_what_a_level_may_be():
    env = LevelEnv(gymnasium.make("CartPole-v1"))
    expected, _ = gymnasium.make("CartPole-v1").reset(seed=7)
    for env.next_level in (7, {"seed": 7, "length": 2.0}):
        np.testing.assert_array_equal(env.reset(seed=1)[0], expected)
    assert env.unwrapped.length == 2.0
    env.next_level = {"lenght": 1}
    with pytest.raises(AttributeError, match="the level has 'lenght'"):
        env.reset()
    own = LevelEnv(env.env, lambda env, level: {"options": {"low": level, "high": level}})
    own.next_level = 0.125
    assert own.reset()[0].tolist() == [0.125] * 4


def test_what_is_refused():
    envs, curriculum = make(AutoresetMode.NEXT_STEP)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros(3, int))
    with pytest.raises(TypeError, match="each sub-environment must be a LevelEnv"):
        CurriculumEnvs(SyncVectorEnv([toy.Counting]), curriculum)
    with pytest.raises(TypeError, match="must be a Stateful of a curriculum"):
        CurriculumEnvs(envs.env, CURRICULUM)
    for config, num_actors, cause in (
        (CURRICULUM, 2, "has 2 actors, and needs 3"),
        (CURRICULUM.replace(score="value_l1"), 3, "cannot learn from returns alone"),
    ):
        with pytest.raises(ValueError, match=cause):
            CurriculumEnvs(envs.env, Stateful(config, config.init(KEY, num_actors)))


def test_attributes_that_follow_from_a_levels_are_recomputed():
    env = LevelEnv(gymnasium.make("CartPole-v1"))
    env.next_level = {"masscart": 10, "seed": np.int64(1)}
    env.reset(options={"low": 0, "high": 0})
    assert env.step(1)[0][1] == pytest.approx(0.01995, abs=1e-5)
    env.next_level = {"masscart": 2, "total_mass": 2.1}
    with warnings.catch_warnings(action="error"):
        env.reset()
    env.next_level = {"masscart": 2, "total_mass": 3}
    with pytest.raises(ValueError, match="'masscart' would have no effect, as the level also sets"):
        env.reset()
    env.next_level = {"masspole": 0.2}
    env.reset()
    assert env.unwrapped.total_mass == pytest.approx(2.2)
    acrobot = LevelEnv(gymnasium.make("Acrobot-v1"))
    acrobot.next_level = {"LINK_LENGTH_2": 3.0}
    acrobot.reset()
    assert acrobot.unwrapped.LINK_COM_POS_2 == 1.5


def test_an_attribute_that_only_the_constructor_reads_is_refused():
    class Cached(toy.Counting):
        def __init__(self):
            self.metres = 2
            self.length = 2 * self.metres

    env = LevelEnv(Cached())
    env.next_level = {"length": 3}
    with warnings.catch_warnings(action="error"):
        env.reset()
    env.next_level = {"metres": 3}
    with pytest.raises(ValueError, match="'metres' would have no effect, as Cached reads it only"):
        env.reset()


class FlagsStepTwo(toy.Counting):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"success": self.length - self.left == 2}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("success_at", "lengths"), [("last", [2]), ("any", [2, 3, 4, 5])])
def test_success_may_count_on_any_step(mode, success_at, lengths):
    curriculum = Stateful(CURRICULUM, CURRICULUM.init(KEY, 3))
    envs = SyncVectorEnv([lambda: LevelEnv(FlagsStepTwo())] * 3, autoreset_mode=mode)
    ended, _ = play(CurriculumEnvs(envs, curriculum, success_at=success_at), mode, 40)
    expected = [ended[n] * (n in lengths) for n in LENGTHS]
    assert curriculum.state.sampler.successes.tolist() == expected


@pytest.mark.parametrize(
    ("combine", "reason"),
    [
        (lambda x: plrjax.Mixture([x, plrjax.ACCEL(x.space)]), "ACCEL breeds"),
        (lambda x: plrjax.Stages([x, x], [plrjax.Until(steps=100)]), "counts a rollout's steps"),
    ],
)
def test_what_outcomes_alone_would_defeat_needs_rollouts(combine, reason):
    curriculum = combine(plrjax.Uniform(plrjax.Box({"length": (0.5, 1.0)})))
    envs = gymnasium.vector.SyncVectorEnv([lambda: LevelEnv(gymnasium.make("CartPole-v1"))])
    with pytest.raises(ValueError, match=f"{reason}.*needs report=False"):
        CurriculumEnvs(envs, Stateful(curriculum, curriculum.init(KEY, 1)))


@pytest.mark.slow
def test_forecast_learns_the_same_from_pendulums_negative_returns_as_with_20_added_to_each_step():
    forecast = plrjax.Forecast(plrjax.Box({"g": (2.0, 12.0)}), capacity=8, hidden_sizes=(8,))

    def mean_outcome(bonus):
        def shifted(env):
            return gymnasium.wrappers.TransformReward(env, lambda reward: reward + bonus)

        made = {"wrappers": [shifted, LevelEnv], "max_episode_steps": 5}
        curriculum = Stateful(forecast, forecast.init(KEY, 4))
        envs = CurriculumEnvs(gymnasium.make_vec("Pendulum-v1", 4, "sync", **made), curriculum)
        envs.reset(seed=0)
        for _ in range(48):
            envs.step(np.zeros((4, 1), np.float32))
        return curriculum.metrics()["mean_outcome"]

    assert 0.2 < mean_outcome(0) == pytest.approx(mean_outcome(20), abs=1e-3)


def test_wrappers_that_would_hide_rewards_or_resets_are_refused_by_name():
    envs = gymnasium.wrappers.vector.ClipReward(SyncVectorEnv([toy.make] * 3), 0, 1)
    with pytest.raises(TypeError, match=r"ClipReward .* outside CurriculumEnvs"):
        CurriculumEnvs(envs, Stateful(CURRICULUM, CURRICULUM.init(KEY, 3)))
    with pytest.raises(TypeError, match=r"Autoreset .* no level"):
        LevelEnv(gymnasium.wrappers.Autoreset(gymnasium.make("CartPole-v1")))
