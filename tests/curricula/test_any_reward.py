"""Draws must be as useful whatever the rewards' units, offset or freak values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

import plrjax
from plrjax import Trajectory
from tests.helpers import KEY

LINE = plrjax.Box({"x": (0.0, 1.0)})
TASKS = plrjax.Finite(LINE.grid(200))
NUM_ACTORS, NUM_STEPS, NUM_UPDATES = 16, 12, 120

# An episode's return, from whether it was won, its level x, a random u from 0 to 1, and whether it
# is the one episode of the first update, or of a later one, that may have a freak value.
REWARDS = {
    "as they are": lambda won, x, u, first, later: won,
    "scaled up": lambda won, x, u, first, later: 500 * won,
    "scaled down": lambda won, x, u, first, later: 1e-4 * won,
    "shifted up": lambda won, x, u, first, later: won + 1000,
    "all negative": lambda won, x, u, first, later: 3 * won - 20,
    "a low freak": lambda won, x, u, first, later: jnp.where(later, -10, won),
    "a high freak": lambda won, x, u, first, later: jnp.where(later, 1e6, won),
    "a low freak at once": lambda won, x, u, first, later: jnp.where(first, -1e6, won),
    "a high freak at once": lambda won, x, u, first, later: jnp.where(first, 50, won),
    "a little noise": lambda won, x, u, first, later: won + 0.03 * u,
}
# These change what there is to learn, so draws need only stay well above uniform ones.
OTHER_REWARDS = {
    "slower when harder": lambda won, x, u, first, later: won * (1 - 2 * x),
    "a cost for each step": lambda won, x, u, first, later: jnp.where(won, -20 - 300 * x, -200),
    "some crashes": lambda won, x, u, first, later: jnp.where(u < 0.05, -10, won),
    "some jackpots": lambda won, x, u, first, later: jnp.where(u < 0.005, 100, won),
    "a heavy tail": lambda won, x, u, first, later: won / (u + 1e-6),
}


def is_useful(x):
    """Levels below these are always solved, and those above never. Uniform draws give 0.1."""
    return (x >= 0.3) & (x < 0.4)


def chance(x):
    return jnp.where(is_useful(x), 0.5, x < 0.3)


def played(key, x, kind, update):
    """Episodes of 1, 2, 3 or 4 steps, by the level, which pay on their last."""
    length = 1 + jnp.int32(x * 1000) % 4
    ended = jnp.arange(1, NUM_STEPS + 1)[:, None] % length == 0
    luck, u = jax.random.uniform(key, (2, *ended.shape))
    won, one = jnp.float32(luck < chance(x)), jnp.zeros_like(ended).at[-1, 0].set(True)
    given = won, x, u, one & (update == 0), one & (update == 20)
    returns = jnp.stack([pay(*given) for pay in (REWARDS | OTHER_REWARDS).values()])[kind]
    return Trajectory(jnp.where(ended, returns, 0), ended, jnp.zeros_like(ended))


def useful_share(curriculum, key, kind):
    def step(state, row):
        (scout_key, draw_key, play_key), update = row

        def play(key, levels):
            return played(key, levels["x"], kind, update)

        state = curriculum.scout(scout_key, state, play)
        state, drawn = curriculum.sample(draw_key, state, NUM_ACTORS)
        return curriculum.update(state, drawn, play(play_key, drawn.levels)), drawn.levels["x"]

    rows = jax.random.split(key, (NUM_UPDATES, 3)), jnp.arange(NUM_UPDATES)
    _, x = jax.lax.scan(step, curriculum.init(key, NUM_ACTORS), rows)
    return is_useful(x[NUM_UPDATES // 2 :]).mean()


def long(*case):
    return pytest.param(*case, marks=pytest.mark.default_compiler)


SMALL = {"history_size": 512, "hidden_sizes": (32,)}
CURRICULA = {
    "plr": plrjax.PLR(LINE, score="learnability", capacity=64),
    "robust-accel": plrjax.ACCEL(LINE, score="learnability", capacity=64, num_edits=1),
    "spread": plrjax.PLR(LINE, score=plrjax.Spread(), capacity=64),
    "sfl": plrjax.SFL(LINE, num_candidates=128, capacity=8, search_every=10),
    "task-plr": plrjax.TaskPLR(TASKS, score="learnability"),
    "forecast": plrjax.Forecast(LINE, capacity=64, num_edits=0, **SMALL),
    "task-forecast": plrjax.TaskForecast(TASKS, novelty=0.0, **SMALL),
    "mopps": plrjax.MoPPS(TASKS),
    "progress": plrjax.LearningProgress(TASKS),
    "alp-gmm": plrjax.ALPGMM(LINE, fit_rate=64, max_components=4),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [x if x in ("plr", "mopps") else long(x) for x in CURRICULA])
def test_draws_are_as_useful_after_returns_are_scaled_shifted_or_given_a_freak(name):
    run = jax.jit(useful_share)
    keys = jax.random.split(KEY, 3)
    shares = {
        change: float(np.mean([run(CURRICULA[name], key, kind) for key in keys]))
        for kind, change in enumerate(REWARDS | OTHER_REWARDS)
    }
    usual = shares["as they are"]
    assert usual > 0.25, shares
    assert min(shares[change] for change in REWARDS) > 0.85 * usual, shares
    if name in ("spread", "mopps", "alp-gmm"):  # They seek returns that vary, as all wins do then.
        del shares["a heavy tail"]
    if name == "alp-gmm":  # Crashes on every level look like progress there.
        del shares["some crashes"]
    assert min(shares.values()) > 0.2, shares


def groups_of_8(curriculum, reward, num_updates=30):
    """The last state and the drawn x, where `reward(key, x, update)` gives [8, 16] returns."""

    def step(state, row):
        draw_key, key = jax.random.split(row[0])
        state, drawn = curriculum.sample(draw_key, state, 16)
        returns = reward(key, drawn.levels["x"], row[1])
        return curriculum.update(state, drawn, Trajectory.from_episodes(returns)), drawn.levels["x"]

    rows = jax.random.split(KEY, num_updates), jnp.arange(num_updates)
    return jax.lax.scan(step, curriculum.init(KEY, 16), rows)


def is_right(key, x):
    return jnp.float32(jax.random.uniform(key, (8, len(x))) < chance(x))


@pytest.mark.slow
def test_one_reward_of_minus_10_among_3840_leaves_task_forecast_as_it_was():
    forecast = plrjax.TaskForecast(plrjax.Finite(LINE.grid(5000)))

    @jax.jit
    def run(penalty):
        def reward(key, x, update):
            return is_right(key, x).at[0, 0].add(jnp.where(update == 3, penalty, 0))

        state, x = groups_of_8(forecast, reward)
        return is_useful(x[15:]).mean(), forecast.predict(state, jnp.arange(3000, 5000)).mean()

    (usual, _), (share, hopeless) = run(0.0), run(-10.0)
    assert usual > 0.4
    assert share > usual - 0.05
    assert hopeless < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"return_range": (0, 2)}])
def test_a_reward_for_the_format_does_not_draw_mopps_to_hopeless_tasks(options):
    @jax.jit
    def share(format_rate):
        def reward(key, x, update):
            format_key, key = jax.random.split(key)
            rate = jnp.where(update == 0, 0.5, format_rate)
            return is_right(key, x) + (jax.random.uniform(format_key, (8, 16)) < rate)

        return is_useful(groups_of_8(plrjax.MoPPS(TASKS, **options), reward, 100)[1][50:]).mean()

    assert share(1.0) > 0.4
    assert share(0.9) > 0.25


@pytest.mark.default_compiler
def test_nan_in_an_idle_column_does_not_spread_through_a_module():
    class Features(nn.Module):
        @nn.compact
        def __call__(self, levels):
            return nn.Dense(8)(jnp.stack([levels["x"], levels["idle"]], axis=1))

    @jax.jit
    def share(missing):
        idle = jax.random.uniform(KEY, (2000,))
        tasks = LINE.grid(2000) | {"idle": jnp.where(idle < missing, jnp.nan, idle)}
        forecast = plrjax.TaskForecast(plrjax.Finite(tasks), Features(), novelty=0.0)
        return is_useful(groups_of_8(forecast, lambda k, x, _: is_right(k, x), 60)[1][30:]).mean()

    assert share(0.01) > share(0.0) - 0.1 > 0.3


def test_too_many_features_are_refused_before_any_level_is_made():
    made = []

    def sample(key):
        jax.debug.callback(lambda: made.append(1))
        return jax.random.uniform(key, (10**6,))

    with pytest.raises(ValueError, match=r"number of features .* at most 16,?384"):
        plrjax.Forecast(plrjax.Generated(sample)).init(KEY, 4)
    assert not made


TEACHERS = {
    "adr": (plrjax.ADR(LINE, step_size=0.25), "openness"),
    "doraemon": (plrjax.DORAEMON(LINE, round_size=64, max_kl=0.5), "std/x"),
}


@pytest.mark.parametrize("name", ["adr", long("doraemon")])
def test_a_teacher_without_a_range_widens_by_the_flags_and_not_by_the_returns(name):
    teacher, width = TEACHERS[name]

    @jax.jit
    def widths(episode_return, flag):
        def step(state, key):
            state, drawn = teacher.sample(key, state, 64)
            played = Trajectory.from_episodes(jnp.full(64, episode_return), jnp.full(64, flag))
            return teacher.update(state, drawn, played), teacher.metrics(state)[width]

        return jax.lax.scan(step, teacher.init(KEY, 64), jax.random.split(KEY, 10))[1]

    assert widths(10.0, False).max() < 0.05
    assert widths(-300.0, True)[-1] > 0.2


@pytest.mark.parametrize(
    ("curriculum", "advice"),
    [
        (plrjax.ADR(LINE), r"ADR needs .* pass return_range"),
        (plrjax.DORAEMON(LINE), r"DORAEMON needs .* pass return_range"),
        (plrjax.MoPPS(TASKS, outcome="success"), "outcome='return'"),
        (plrjax.Forecast(LINE, outcome="success", **SMALL), "outcome='return'"),
        (plrjax.Stages([plrjax.Uniform(LINE)] * 2, plrjax.Until(success=0.5)), "mean_return"),
    ],
)
def test_a_method_that_needs_a_flag_refuses_returns_alone(curriculum, advice):
    def once():
        state, drawn = curriculum.sample(KEY, curriculum.init(KEY, 4), 4)
        return curriculum.update(state, drawn, Trajectory.from_episodes(jnp.ones(4)))

    with pytest.raises(ValueError, match=advice):
        jax.eval_shape(once)


def test_thresholds_outside_0_to_1_are_compared_with_raw_returns():
    teacher = plrjax.ADR(LINE, low_threshold=-400.0, high_threshold=-200.0, step_size=0.25)
    state, drawn = teacher.sample(KEY, teacher.init(KEY, 64), 64)
    for episode_return, bounds in ((-150.0, [0.25, 0.75]), (-250.0, [0.5, 0.5])):
        after = teacher.update(state, drawn, Trajectory.from_episodes(jnp.full(64, episode_return)))
        assert after.bounds[:, 0].tolist() == bounds


def test_a_raw_threshold_means_the_same_when_it_is_traced():
    @jax.jit
    def success(threshold):
        teacher = plrjax.DORAEMON(LINE, success_return=threshold, round_size=8)
        state, drawn = teacher.sample(KEY, teacher.init(KEY, 4), 4)
        played = Trajectory.from_episodes(jnp.full(4, 300.0), success=jnp.zeros(4, bool))
        return teacher.update(state, drawn, played).played.success[:4]

    assert [success(x).mean() for x in (200.0, 400.0, 0.0, 0.5)] == [1, 0, 1, 0]


def test_mna_finds_a_level_possible_by_its_outcome_when_all_returns_are_negative():
    sampler = plrjax.TaskSampler(2, 2, plrjax.MNA())
    played = Trajectory.from_episodes([-9.0, -2.0]).replace(td_error=jnp.full((1, 2), -3.0))
    assert sampler.update_with_rollouts(sampler.init(), [0, 1], played).scores.tolist() == [0, 3]
