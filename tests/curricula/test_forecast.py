"""Forecast: what its model learns, what it then draws, and what it replays."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plrjax
from plrjax import ACCEL, PLR, Box, Finite, Forecast, Forecaster, Generated, Trajectory
from plrjax._core.arrays import spread_of
from plrjax.curricula.forecast.model import Model, Prediction, Results
from plrjax.envs import Hypercube
from plrjax.host import Stateful
from plrjax.sampling.noise import mix
from tests.helpers import KEY, assert_drawn_from

LINE, N = Box({"x": (0.0, 1.0)}), 32
THIRDS = {"x": jnp.array([1, 3, 5], jnp.float32) / 6}


@functools.partial(jax.jit, static_argnums=(1, 2))
def teach(curriculum, play, num_updates=80):
    """The last state, and the tickets of the second half."""

    def step(state, key):
        scout_key, draw_key, play_key = jax.random.split(key, 3)
        state = curriculum.scout(scout_key, state, play)
        state, drawn = curriculum.sample(draw_key, state, N)
        return curriculum.update(state, drawn, play(play_key, drawn.levels)), drawn

    state, drawn = jax.lax.scan(step, curriculum.init(KEY, N), jax.random.split(KEY, num_updates))
    return state, jax.tree.map(lambda x: x[num_updates // 2 :].reshape(-1, *x.shape[2:]), drawn)


def by_third(levels, *values):
    return jnp.select([levels["x"] < 1 / 3, levels["x"] < 2 / 3], values[:2], values[2])


def easy_hard_hopeless(key, levels):
    won = jax.random.bernoulli(key, by_third(levels, 1.0, 0.3, 0.0))
    return Trajectory.from_episodes(7.0 * won - 10)


def shares(drawn, rows):
    return np.histogram(drawn.levels["x"][rows], 3, (0, 1))[0] / rows.sum()


@pytest.mark.slow
def test_it_learns_success_rates_and_draws_where_they_are_in_doubt():
    forecast = Forecast(LINE)
    state, drawn = teach(forecast, easy_hard_hopeless)
    np.testing.assert_allclose(forecast.predict(state, THIRDS), [1, 0.3, 0], atol=0.12)
    assert shares(drawn, ~drawn.replayed)[1] > 0.8
    assert shares(drawn, drawn.replayed)[1] > 0.8
    assert abs(drawn.replayed.mean() - forecast.replay_prob) < 0.05
    metrics = forecast.metrics(state)
    assert metrics["forecast_skill"] > 0.05 < 0.7 < metrics["forecast_trust"]
    assert metrics["scouted_steps"] == 0


@pytest.mark.slow
def test_uniform_prob_is_the_share_that_comes_straight_from_the_space():
    _, drawn = teach(Forecast(LINE, uniform_prob=1.0), easy_hard_hopeless)
    new = ~drawn.replayed
    assert not drawn.num_edits[new].any()
    assert_drawn_from(np.int32(drawn.levels["x"][new] * 5), np.full(5, 0.2))


@pytest.mark.slow
def test_a_mix_of_easy_and_hopeless_levels_is_not_taken_for_hard_ones():
    """The first two thirds have the same mean, and no feature tells the first one's kinds apart."""

    def play(key, levels):
        mixed = jax.random.bernoulli(key, 0.4, (N,)) * 1.0
        return Trajectory.from_episodes(by_third(levels, mixed, jnp.full(N, 0.4), jnp.ones(N)))

    _, drawn = teach(Forecast(LINE), play)
    mixed, hard, _ = shares(drawn, ~drawn.replayed)
    assert hard > 5 * mixed


@pytest.mark.slow
def test_a_model_that_cannot_predict_is_not_trusted():
    """It learns the noise by heart, and would otherwise keep to a few of the tasks."""

    def noise(level):
        digest = mix(jax.lax.bitcast_convert_type(level["x"], jnp.uint32) + mix(jnp.uint32(1)))
        return mix(digest + jnp.arange(8, dtype=jnp.uint32)) >> 8

    tasks = Finite({"x": np.linspace(0, 1, 50_000, dtype=np.float32)})
    forecast = Forecast(tasks, noise, history_size=256, replay_prob=0.0)
    state, drawn = teach(forecast, easy_hard_hopeless)
    assert np.std(forecast.predict(state, tasks[np.arange(1000)])) > 0.1
    metrics = forecast.metrics(state)
    assert metrics["forecast_skill"] < 0 <= metrics["forecast_trust"] < 0.3
    assert_drawn_from(np.int32(drawn.levels["x"] * 4.999), np.full(5, 0.2))
    assert len(np.unique(drawn.levels["x"])) > 0.8 * len(drawn.serial)


def test_weights_by_hand():
    forecast = Prediction(jnp.array([0.5, 0.5, 0.25]), jnp.array([0.5, 1.0, 0.25]))
    worth = np.array([0.5 * 0.5**2, 0.5 * 0.1**2, 0.25 * 0.75**2])
    for trust, expected in ((1.0, worth**2), (0.5, worth), (0.0, np.ones(3))):
        weights = Forecaster()._weights(forecast, trust)
        np.testing.assert_allclose(weights, expected / expected.sum(), rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "has_success", "expected"),
    [
        ({}, False, [0, 0.75, 1]),
        ({}, True, [0, 0.5, 0]),
        ({"outcome": "return"}, True, [0, 0.75, 1]),
        ({"outcome": "success"}, True, [1, 0.5, 0]),
        ({"return_range": (0, 4)}, False, [0, 0.25, 0.5]),
    ],
)
def test_outcomes_by_hand(options, has_success, expected):
    model = Model(history_size=4, **options)
    sums = {"episodes": [1.0, 2.0, 1.0], "returns": [-2.0, 2.0, 2.0], "successes": [1.0, 1.0, 0.0]}
    sums["outcomes"] = [0.0, 1.5, 1.0]
    totals = plrjax.Totals(*jnp.zeros((9, 3))).replace(**{k: jnp.array(x) for k, x in sums.items()})
    for extremes in ([0.0, 1.0], [-2.0, 6.0], [3.0, 3.0], [np.nan] * 2):  # As may have been stored.
        state = first_state().replace(extremes=jnp.array(extremes))
        results = model.results(state, totals, has_success)
        assert model.outcomes(state, results).tolist() == expected


@functools.cache
def first_state():
    return jax.jit(Model(history_size=4).init)(KEY, LINE)


@pytest.mark.slow
def test_equal_returns_say_nothing_and_leave_the_outcome_to_the_flag():
    forecast = Forecast(LINE, history_size=4, capacity=4)
    state, drawn = forecast.sample(KEY, forecast.init(KEY, 2), 2)
    played = Trajectory.from_episodes([-5.0, -5.0], success=[True, False])
    assert forecast.metrics(forecast.update(state, drawn, played))["mean_outcome"] == 0.5


def test_scores_and_the_record_by_hand():
    """An untrained model forecasts 0.5."""
    forecast = Forecast(LINE, return_range=(0, 1), learning_rate=0.0, replay_prob=0.0)
    host = Stateful(forecast, forecast.init(KEY, 3))
    drawn = host.sample(3).replace(levels=jax.device_get(THIRDS))
    host.update(drawn, Trajectory.from_episodes([1.0, 1 / 256, 0.0]))
    means = np.array([1.5, 0.5 + 1 / 256, 0.5]) / 2
    np.testing.assert_allclose(host.state.buffer.scores[:3], [1, 0.5, 0] * (1 - means), rtol=1e-5)
    y, metrics = np.array([1, 1 / 256, 0]), host.metrics()
    np.testing.assert_allclose(metrics["forecast_error"], np.mean((y - 0.5) ** 2), rtol=1e-5)
    np.testing.assert_allclose(
        metrics["forecast_skill"], 1 - np.mean((y - 0.5) ** 2) / y.var(), 1e-4
    )

    # The level that paid once and fails now comes first, where learnability would let it go.
    host.strict, drawn = False, host.sample(3).replace(levels=drawn.levels)
    host.update(drawn, Trajectory.from_episodes([0.0, np.nan, 0.0]))
    np.testing.assert_allclose(host.state.buffer.scores[0], 1 - 0.75 * 1.6 / 2.6, rtol=1e-5)
    assert host.metrics()["num_rejected"] == 1
    assert host.state.proposer.model.size == 5


def test_a_spread_takes_all_rows_or_an_even_share():
    mask = np.arange(40) % 4 == 1
    rows, count = spread_of(mask, 5)
    assert (rows.tolist(), count) == ([1, 9, 17, 25, 33], 5)
    rows, count = spread_of(mask, 99)
    assert (rows[:count].tolist(), len(rows)) == (list(range(1, 40, 4)), 40)


@pytest.mark.slow
def test_with_no_range_edits_follow_an_agent_that_improves_beyond_the_space():
    space = Generated(LINE.sample, lambda key, x: {"x": x["x"] + 0.1 * jax.random.normal(key)})
    forecast = Forecast(space)

    def step(state, row):
        key, reach = row
        state, drawn = forecast.sample(key, state, N)
        returns = -100 * (drawn.levels["x"] - reach).clip(0)  # Dense, and never positive.
        return forecast.update(state, drawn, Trajectory.from_episodes(returns)), drawn.levels["x"]

    rows = jax.random.split(KEY, 400), jnp.linspace(0, 2, 400)
    _, x = jax.lax.scan(step, forecast.init(KEY, N), rows)
    assert 1.7 < np.median(x[-20:]) < 3


@pytest.mark.slow
def test_edits_reach_levels_that_the_space_never_draws():
    def mutate(key, level):
        return {"x": level["x"] + 0.1 * jax.random.normal(key)}

    def play(key, levels):
        return Trajectory.from_episodes((1 - levels["x"] / 4).clip(0, 1))

    space = Generated(LINE.sample, mutate)
    curricula = (Forecast(space, num_edits=n, return_range=(0, 1)) for n in (16, 0))
    edited, plain = (teach(x, play)[1].levels["x"] for x in curricula)
    assert plain.max() <= 1 < 1.4 < np.median(edited) < 3.6


class Folded(nn.Module):
    @nn.compact
    def __call__(self, levels):
        return nn.tanh(nn.Dense(8)(8 * levels["x"][:, None] - 4))


@pytest.mark.slow
def test_a_module_is_trained_with_the_model():
    forecast = Forecast(LINE, Folded(), hidden_sizes=(), learning_rate=0.02)
    state, _ = teach(forecast, easy_hard_hopeless)
    np.testing.assert_allclose(forecast.predict(state, THIRDS), [1, 0.3, 0], atol=0.15)
    assert state.proposer.model.params["encoder"]["params"]["Dense_0"]["bias"].all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [functools.partial(PLR, replay_prob=0.5), ACCEL])
def test_the_proposer_learns_in_front_of_others_from_scouted_levels_too(kind):
    curriculum = kind(LINE, score="learnability", capacity=64, proposer=Forecaster())
    state, _ = teach(curriculum, easy_hard_hopeless)
    own = state.proposer.fresh if kind is ACCEL else state.proposer
    _, proposal = Forecaster().propose(KEY, own, LINE, 200)
    assert shares(proposal, np.ones(200, bool))[1] > 0.7


@pytest.mark.slow
def test_it_masters_the_hypercube_among_irrelevant_dimensions():
    cube = Hypercube(num_irrelevant=10)
    forecast = Forecast(cube.space)

    def step(carry, key):
        competence, state = carry
        state, drawn = forecast.sample(key, state, 64)
        competence, returns = cube.play(competence, drawn.levels)
        return (competence, forecast.update(state, drawn, Trajectory.from_episodes(returns))), None

    init_key, key = jax.random.split(KEY)
    first = cube.init(), forecast.init(init_key, 64)
    (competence, _), _ = jax.lax.scan(step, first, jax.random.split(key, 20_000 // 64))
    assert cube.mastered(competence) > 0.9


def test_keys_constants_and_bad_features_do_no_harm():
    def features(level):
        return KEY, 3, jnp.nan, 1 / jnp.floor(2 * level["x"]), 1e20 * level["x"]

    model = Model(features, history_size=4)

    @jax.jit
    def learned(results):
        no = jnp.zeros(3, bool)
        state = model.learn(model.init(KEY, LINE), THIRDS, no, results, jnp.int32(3))
        return model.predict(state, THIRDS, no).mean

    assert (learned(Results(*jnp.ones((3, 3)))) > 0.5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "level"}, "features must be a function"),
        ({"features": Folded}, r"an instance, such as Folded\(\)"),
        ({"outcome": "reward"}, "outcome must be one of"),
        ({"return_range": (1, 1)}, "return_range must go from low to high"),
        ({"hardness": -1}, "hardness"),
        ({"num_candidates": 1}, "num_candidates"),
        ({"replay_prob": 2}, "replay_prob"),
        ({"features": lambda level: jnp.zeros(20_000)}, "the number of features"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(lambda: Forecast(LINE, **options).init(KEY, 2))


def test_other_states_and_levels_are_refused():
    with pytest.raises(TypeError, match=r"Forecast\.init, got that of a PLR"):
        jax.eval_shape(lambda: Forecast(LINE).metrics(PLR(LINE).init(KEY, 2)))
    with pytest.raises((TypeError, ValueError), match="levels"):
        jax.eval_shape(lambda: Forecast(LINE).predict(Forecast(LINE).init(KEY, 2), {"y": [0.0]}))
